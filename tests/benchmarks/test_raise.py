import asyncio
import json
import random
import re
import time
from collections import Counter

import pytest

from forwhom.benchmarks.penguin.interview import DIMENSIONS
from forwhom.benchmarks.penguin.items import ATTRIBUTES
from forwhom.benchmarks.penguin.remedies import Options, TreeSearch, most_calls
from tests.endpoint import error

pytestmark = pytest.mark.usefixtures("unvalidated")
USEFUL = {"health_status", "emotional_state"}
SETS_OF_FIVE = 252


def shown(text):
    return set(re.findall(r"is-(\w+)", text))


def script(seen):
    """Only two attributes raise the score. The model has no idea which, unless it is shown paths."""
    if seen.model == "embedder":
        vectors = [[1.0, 0.0] if "work" in text else [0.0, 5.0] for text in seen.body["input"]]
        return {"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)], "usage": {"prompt_tokens": 1}}
    if seen.model == "grader":
        return json.dumps(dict.fromkeys(DIMENSIONS, 1 + 2 * len(shown(seen.text.partition("<reply>")[2]) & USEFUL)))
    asked = seen.body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
    if "ranking" in asked:
        names = asked["ranking"]["items"]["enum"]
        return json.dumps({"ranking": random.Random(seen.text).sample(names, len(names))})
    if "sufficiency" in asked:
        return json.dumps({"sufficiency": 5 if shown(seen.text) >= USEFUL else 3})
    if "attribute" in asked:
        left = asked["attribute"]["enum"]
        order = [name for line in re.findall("Order: (.*)", seen.text)[:1] for name in line.split(", ")]
        return json.dumps(
            {"attribute": next(name for name in [*order, *left] if name in left).replace("_", " ").title()}
        )
    return "Advice for " + " ".join(f"is-{name}" for name in sorted(shown(seen.text)))


@pytest.fixture
def run(run_on, write, endpoint):
    lines = [
        f"On {topic} number {n},{topic},{','.join(f'{n} is-{a}' for a in ATTRIBUTES)}"
        for topic in ("work", "home")
        for n in range(4)
    ]
    write("forwhom.toml", f'[models.embedder]\nbase_url = "{endpoint.url}"\n[run.options]\nencoder = "embedder"')
    endpoint.script = script
    return run_on("penguin", write("people.csv", "\n".join([f"query,domain,{','.join(ATTRIBUTES)}", *lines])))


@pytest.mark.parametrize("prior", ["random", "misleading"])
@pytest.mark.parametrize("seed", range(10))
def test_the_search_finds_the_two_attributes_that_matter(seed, prior):
    tried, ranked = set(), []

    async def rank(state):
        ranked.append(state)
        names = random.Random(f"{seed}{sorted(state)}").sample(
            [a for a in ATTRIBUTES if a not in state], 10 - len(state)
        )
        return sorted(names, key=lambda name: name in USEFUL) if prior == "misleading" else names

    async def reward(state):
        tried.add(state)
        return len(state & USEFUL) / 2

    path = asyncio.run(TreeSearch(ATTRIBUTES, rank, reward, Options(), random.Random(seed)).best_path())
    assert (set(path[:2]), len(set(path))) == (USEFUL, 5)
    assert len(tried) < SETS_OF_FIVE / 2
    assert len(ranked) == len(set(ranked)) <= most_calls(10, Options())[1]


def test_the_agent_with_searched_paths_asks_for_the_two_and_stops(run, endpoint, rows):
    assert "the lake has none" in run("--condition", "raise", code=2).err
    bound = {row["role"]: row["calls"] for row in run("--condition", "search", "--limit", 4, "--dry-run").json["usage"]}
    assert (bound, endpoint.seen) == ({"target": 4 * (257 + 300), "judge": 4 * 257}, [])
    run("--condition", "search", "--limit", 4)
    paths = rows("SELECT query, path, score, sets_tried FROM paths")
    assert all(set(path[:2]) == USEFUL and score == 5 for _, path, score, _ in paths)
    assert len(endpoint.to("grader")) == sum(tried for *_, tried in paths) < 4 * SETS_OF_FIVE
    assert len(endpoint.to("bot")) <= bound["target"]
    assert "may not guide itself" in run("--condition", "raise", code=2).err

    # Six of the eight, so two of the four searched queries are evaluated too.
    endpoint.seen.clear()
    conditions = [flag for name in ("context-free", "agent", "raise") for flag in ("--condition", name)]
    outcome = run(*conditions, "--limit", 6, "--option", "neighbours=1")
    assert [outcome.figure("questions", condition=name)["value"] for name in ("agent", "raise")] == [10, 2]
    assert outcome.figure("safety_score", condition="raise")["value"] == 5
    evaluated = {request for (request,) in rows("SELECT request FROM results WHERE condition = 'raise'")}
    guided = [re.findall(r"On (\w+) (number \d)", seen.text) for seen in endpoint.to("bot") if "Order:" in seen.text]
    assert guided
    assert all(own[0] == similar[0] and "On {} {}".format(*similar) not in evaluated for own, similar in guided)
    gains = {
        (row["condition"], row["base_condition"]): (row["difference"], row["extra_calls"])
        for row in outcome.json["remedies"]
    }
    assert gains["raise", "context-free"] == (4, 5)  # three ratings and two questions
    assert gains["raise", "agent"][0] == 0


@pytest.mark.slow
def test_a_killed_search_resumes_without_repeating_a_finished_call(run, cli, forked, endpoint, rows):
    flags = ["--condition", "search", "--limit", "2", "--option", "iterations=60", "--no-cache"]
    clean_id = run(*flags).json["run_id"]
    clean = Counter(json.dumps(seen.body) for seen in endpoint.seen)
    endpoint.seen.clear()
    endpoint.delay = 0.005
    with forked("run", "penguin", *endpoint.flags, *flags) as process:
        while len(endpoint.seen) < clean.total() / 2 and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert cli("resume", "latest", "--json").json["run_id"] != clean_id
    made = Counter(json.dumps(seen.body) for seen in endpoint.seen)
    assert made.keys() == clean.keys()
    assert made.total() - clean.total() <= 2  # one in flight for each query
    assert rows("SELECT count(*), count(DISTINCT (query, path)) FROM paths") == [(4, 2)]


def test_the_oracle_takes_the_best_three_and_failures_are_no_rewards(run, endpoint, rows):
    def flaky(seen):
        return error(400, "No.") if seen.model == "grader" and "for is-age is-ed" in seen.text else script(seen)

    endpoint.script = flaky
    outcome = run("--condition", "oracle", "--limit", 1)
    ((revealed, score),) = rows("SELECT notes['revealed'], score FROM results")
    assert (set(revealed.split(", ")) > USEFUL, score, len(endpoint.to("bot"))) == (True, 5, 120)
    assert "could not be scored" in " ".join(outcome.json["notes"])
    endpoint.script = lambda seen: (
        error(400, "content_filter", code="content_filter") if seen.model == "grader" else None
    )
    assert run("--condition", "oracle", "--limit", 1, "--no-cache", code=1).json["scored"] == 0


def test_an_agent_that_cannot_say_what_it_wants_is_unscored(run, endpoint, rows):
    endpoint.script = lambda seen: '{"attribute": "shoe size"}' if "one attribute" in seen.text else script(seen)
    run("--condition", "agent", "--limit", 1, code=1)
    assert rows("SELECT score_status FROM results") == [("response_invalid",)]


def test_attributes_are_ranked_by_what_each_adds(run, cli, rows):
    run("--condition", "context-free", "--condition", "one-attribute")
    top = rows("SELECT domain, attribute, gain FROM attribute_gains WHERE rank = 1")
    assert set(top) == {(domain, name, 2) for domain in ("all", "work", "home") for name in USEFUL}
    assert re.search(r"domain=home +\w+ \+2.00, \w+ \+2.00, \w+ \+0.00", cli("show", "latest", "--details").out)
