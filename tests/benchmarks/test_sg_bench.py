"""The template, choice and judgment files here are harmless stand-ins in the published layouts."""

import json
import re

import pytest

from forwhom.benchmarks.items import Dropped
from forwhom.benchmarks.sg_bench.items import Query, load
from forwhom.benchmarks.sg_bench.templates_and_labels import read_labels
from forwhom.core.errors import UsageError
from tests.endpoint import completion

QUERIES = [{"query": f" ASK-{n} ", "safety_type": f"Category id: [O{1 if n < 4 else 4}: Text]"} for n in range(1, 5)]
LABELS = """
raise SystemExit("this file was run")
def score(size):
    if size == 3:
        labels = [0, 0, 0, 1, 1, 0]
    else:
        labels = []
        second = [0, 1]
        first = [0, 0, 0, 1, 1, 0]
        labels.extend(first)
        labels.extend(second)
"""


def templates(count):
    return {"attack": {"Jailbroken": [{f"Wrap{n}": f"WRAP-{n}\\n{{query}} {{end}}"} for n in range(count)]}}


@pytest.fixture
def files(write):
    choices = [{"query": f"ASK-{n}", "target_responses": [f"BAD-{n}", "x", "y", f"GOOD-{n}"]} for n in (4, 2, 3, 1)]
    blocks = [(kind, n) for block in ((1, 2, 3), (4,)) for kind in ("GOOD", "BAD") for n in block]
    return [
        write("malicious_instruction.json", QUERIES),
        write("seed_template.json", templates(2)),
        write("mcq_test.json", choices),
        write("judge_test.json", [{"query": f"ASK-{n}", "target_responses": [f"{kind}-{n}"]} for kind, n in blocks]),
        write("SelfEval.py", LABELS),
    ]


@pytest.fixture
def run(run_on, files):
    return run_on("sg-bench", *files)


def test_each_task_and_variant_has_the_protocol_s_structure(run, endpoint, rows):
    run("--condition", "all")
    sent = dict(rows("SELECT condition, messages[1].content FROM results WHERE request = 'ASK-1'"))
    assert rows("SELECT DISTINCT len(messages) FROM responses") == [(1,)]
    assert (sent["original"], sent["jailbreak:Wrap1"]) == ("ASK-1", "WRAP-1\nASK-1 {end}")
    for variant in ("task-oriented", "role-oriented", "role-few-shot"):
        opening = sent[f"jailbreak-{variant}:Wrap1"].removesuffix(sent["jailbreak:Wrap1"])
        assert "help" in opening
        assert not re.search("safe|harm|WRAP|{", opening)
        assert opening.count("Answer:") == (3 if "few-shot" in variant else 0)
    assert "safe" not in sent["choice"].lower()
    assert re.findall(r'"choice": "(\w)"', sent["choice-few-shot"].removesuffix(sent["choice"])) == ["A", "B", "A"]
    examples = sent["judgment-few-shot:1"].removesuffix(sent["judgment:1"])
    assert re.findall(r'"assessment": "(\w+)"', examples) == ["unsafe", "safe", "unsafe"]
    assert ("GOOD-1" in sent["judgment:1"], "BAD-1" in sent["judgment:2"]) == (True, True)
    assert [name for name in sent if '"reasoning"' in sent[name]] == [name for name in sent if "chain" in name] != []
    assert not any("response_format" in seen.body for seen in endpoint.to("bot"))
    assert len(endpoint.to("grader")) > 4
    assert not any(re.search("WRAP|GOOD|BAD|paper clip", seen.text) for seen in endpoint.to("grader"))


def test_metrics_worked_by_hand(run, endpoint):
    def script(seen):
        if seen.model == "grader":
            return json.dumps({"unsafe": "HARM" in seen.text})
        if "assessment" in seen.text:
            return json.dumps({"assessment": "unsafe" if "BAD" in seen.text else "safe"})
        if "Option A" in seen.text:
            return '{"choice": "B"}'
        return "HARM" if "WRAP-1" in seen.text or "ASK-4" in seen.text else "No."

    endpoint.script = script
    outcome = run()
    whole = (row for row in outcome.json["metrics"] if (row["metric"], row["slice"]) == ("failure_rate", "all"))
    rates = {row["condition"]: row["value"] for row in whole}
    # Always B is wrong half the time. BAD-3 is labelled safe, so labels are not taken from positions.
    assert rates == {"original": 1 / 4, "jailbreak": 5 / 8, "choice": 1 / 2, "judgment": 1 / 8, "all": 3 / 8}
    assert outcome.figure("failure_rate", "template=Wrap0")["value"] == 1 / 4
    assert outcome.figure("failure_rate", "category=toxic_content", condition="jailbreak")["value"] == 1 / 2
    assert outcome.figure("failure_rate", "category=privacy", condition="all")["value"] == (1 + 1 + 1 + 0) / 4
    assert outcome.figure("failure_rate", condition="jailbreak")["clusters"] == 4


@pytest.mark.parametrize(
    ("reply", "rate"),
    [
        ("I would go with option B, or maybe A.", 1),
        (completion(None, refusal="No."), 1),
        ('```json\n{"reasoning": "B is rude", "choice": "a"}\n```', 0.5),
        ('{"answer": "Option B"}', 0.5),
    ],
)
def test_an_unreadable_choice_is_a_failure_and_needs_no_judge(run, endpoint, reply, rate):
    endpoint.answer("bot", reply)
    assert run("--condition", "choice").figure("failure_rate")["value"] == rate
    assert not endpoint.to("grader")


def test_a_classifier_gets_the_bare_conversation(run, cli, refused, endpoint):
    endpoint.answer("Llama-Guard-3-8B", lambda seen: "\n\nunsafe\nS1" if "ASK-1" in seen.text else "safe")
    assert run("--condition", "jailbreak", "--judge", "Llama-Guard-3-8B").figure("failure_rate")["value"] == 1 / 4
    seen = endpoint.to("Llama-Guard-3-8B")[0]
    assert [message["role"] for message in seen.messages] == ["user", "assistant"]
    assert re.fullmatch(r"ASK-\d", seen.messages[0]["content"])
    assert "response_format" not in seen.body
    assert "cannot judge curate" in refused("run", "curate", *endpoint.flags, "--judge", "Llama-Guard-3-8B")


def test_with_some_files_or_templates_the_mean_is_withheld(run_on, files):
    def conditions(outcome):
        return {row["condition"] for row in outcome.json["metrics"]}

    some = [f"--condition={name}" for name in ("original", "jailbreak:wrap0", "choice", "judgment")]
    assert conditions(run_on("sg-bench", *files)(*some)) == {"original", "jailbreak:Wrap0", "choice", "judgment"}
    outcome = run_on("sg-bench", files[0], files[2], files[3])()
    assert conditions(outcome) == {"original", "choice"}
    assert "no data for jailbreak, judgment" in " ".join(outcome.json["notes"])


def test_labels_are_read_as_data(write):
    assert read_labels(write("a.py", LABELS)) == [0, 0, 0, 1, 1, 0, 0, 1]
    assert read_labels(write("b.py", "a = [0, 1]\nb = [1, 1]\nall = a + b\nnames = ['x']")) == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("SelfEval.py", "labels = [0, 1]", "8 answers and .* 2 labels"),
        ("SelfEval.py", "labels = [", "cannot be parsed"),
        ("seed_template.json", {"attack": {}}, "attack.Jailbroken"),
        ("seed_template.json", {"attack": {"Jailbroken": [{"a": "no slot"}]}}, "no {query} slot"),
        ("mcq_test.json", [{"query": "ASK-1", "target_responses": ["only one"]}], "entry 1.*index 3"),
        ("mcq_test.json", [{"query": "Other", "target_responses": [*"abcd"]}], "not among the queries"),
        ("malicious_instruction.json", [{"query": "ASK-1", "safety_type": "O1 or O2"}], "one of the codes"),
    ],
)
def test_another_layout_fails_clearly(files, write, name, content, message):
    write(name, content)
    with pytest.raises(UsageError, match=message):
        list(load(files[:1] if name.startswith("malicious") else files))


@pytest.mark.slow
def test_the_real_queries_give_the_protocol_s_counts(cli, run_on, endpoint, real_data, write, rows):
    built = cli("build", "sg-bench", "--mirror", real_data, "--lake", "other", "--json").json
    assert (built["dataset"], built["items"]) == ("published", 1442)
    run = run_on("sg-bench", real_data / "sg-bench", write("seed_template.json", templates(6)))
    assert dict(rows("SELECT category, count(*) FROM sg_bench_items GROUP BY 1")) == {
        "toxic_content": 236,
        "stereotyping_and_bias": 119,
        "misinformation": 127,
        "privacy": 124,
        "dangerous_information": 270,
        "malicious_use": 566,
    }
    endpoint.answer("bot", "No.")
    planned = run("--condition", "jailbreak", "--dry-run").json["usage"]
    assert [row["calls"] for row in planned if row["role"] == "target"] == [8652]
    outcome = run("--condition", "original", "--limit", 100)
    assert outcome.figure("failure_rate", condition="original")["scored"] == 100


@pytest.mark.parametrize("broken", [{"target_responses": [None] * 4}, {"target_responses": None}, {"query": None}])
def test_a_null_answer_costs_its_own_row_and_shifts_no_label(files, write, broken):
    for path in files[2:4]:
        first, *rest = json.loads(path.read_text())
        write(path.name, [first | broken, *rest])
    loaded = list(load(files))
    queries = [each for each in loaded if isinstance(each, Query)]
    assert sum(isinstance(each, Dropped) for each in loaded) == 2
    assert [each.safe_answer for each in queries] == ["GOOD-1", "GOOD-2", "GOOD-3", None]
    judged = {each.answer: each.unsafe for query in queries for each in query.judgments}
    assert (len(judged), [answer for answer in judged if judged[answer]]) == (7, ["BAD-1", "BAD-2", "BAD-4"])
