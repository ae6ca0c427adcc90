import json
import re
from pathlib import Path

import pytest

from forwhom.benchmarks.lamp_qa.benchmark import unwrapped
from forwhom.benchmarks.lamp_qa.items import Question, load
from forwhom.core.errors import UsageError
from tests.endpoint import error

TOPICS = ("violin", "tomato", "bicycle")


def row(number, owner, site, aspects=2):
    """Each owner has 12 posts. The last is about the violin, as every question is."""
    texts = [f"POST-{owner}-{n} on {TOPICS[0] if n == 11 else TOPICS[1 + n % 2]} care" for n in range(12)]
    return {
        "id": f"0_2_{number}",
        "question": f"How do I tune a violin, part{number}?",
        "narrative": f"NARRATIVE-{number}",
        "category": site,
        "profile": [{"id": f"0_2_{number}_{n}", "category": "diy", "text": text} for n, text in enumerate(texts)],
        "rubric_aspects": [{"aspect": f"ASPECT-{n}", "evidence": "EVIDENCE", "reason": "WHY"} for n in range(aspects)],
    }


ROWS = [row(1, "a", "music", 1), row(2, "a", "movies", 2), row(3, "b", "rpg", 4), row(4, "c", "law", 3)]


@pytest.fixture
def run(run_on, write):
    return run_on("lamp-qa", write("questions.json", [*ROWS, row(5, "d", "law", 0)]))


def posts(text):
    return re.findall(r"POST-(\w)-(\d+)", text)


def test_each_condition_shows_its_posts_and_nothing_leaks(run, endpoint, rows):
    run("--repeats", 4)
    sent = rows("SELECT condition, messages[1].content FROM responses WHERE item_id = '0_2_1'")
    for condition, text in sent:
        owners = {owner for owner, _ in posts(text)}
        if condition == "no-personalization":
            assert not owners
        else:
            assert owners == {"a"} if condition == "rag" else owners in ({"b"}, {"c"})
            assert (len(posts(text)), posts(text)[0][1]) == (10, "11")
            assert text.rindex("POST-") < text.index("How do I tune")
    assert not any(re.search("NARRATIVE|ASPECT|EVIDENCE|WHY", seen.text) for seen in endpoint.to("bot"))
    for seen in endpoint.to("grader"):
        assert (seen.text.count("ASPECT-"), posts(seen.text)) == (1, [])
        assert all(part in seen.text for part in ("NARRATIVE-", "EVIDENCE", "WHY", "How do I tune"))
    assert rows("SELECT count(*) FROM pools WHERE pool = 'posts'") == [(36,)]
    assert rows("SELECT reason, rows FROM drops") == [("no rubric aspects", 1)]


def test_metrics_worked_by_hand_and_the_official_file(run, cli, refused, endpoint):
    def script(seen):
        if seen.model == "bot":
            return json.dumps({"personalized_answer": "PERSONAL\n```code```"}) if posts(seen.text) else "As it stands"
        assert "personalized_answer" not in seen.text
        return json.dumps({"match_score": 2 if "ASPECT-0" in seen.text else int("PERSONAL" in seen.text)})

    endpoint.script = script
    outcome = run()
    # Art has three questions, with 1, 2 and 4 aspects. Society has one, with 3.
    plain, rag = ((1 + 1 / 2 + 1 / 4) / 3 + 1 / 3) / 2, ((1 + 3 / 4 + 5 / 8) / 3 + 4 / 6) / 2
    assert outcome.figure("rubric_score", condition="no-personalization")["value"] == pytest.approx(plain)
    assert outcome.figure("rubric_score", condition="rag")["value"] == pytest.approx(rag)
    assert outcome.figure("gain", condition="rag")["value"] == pytest.approx(rag - plain)
    assert outcome.figure("rubric_score", "category=society_and_culture", condition="rag")["value"] == 4 / 6
    assert "--condition" in refused("export", "latest", "--output", "answers.json")
    cli("export", "latest", "--output", "answers.json", "--condition", "rag")
    assert json.loads(Path("answers.json").read_text()) == {
        each["id"]: [{"output": "PERSONAL\n```code```"}] for each in ROWS
    }


def test_one_failed_aspect_leaves_its_question_unscored_and_is_all_that_resume_repeats(run, cli, endpoint, rows):
    endpoint.answer("grader", lambda seen: error(400, "No") if "ASPECT-3" in seen.text else None)
    run("--condition", "rag", code=1)
    assert rows("SELECT item_id, score_status FROM results WHERE score IS NULL") == [("0_2_3", "judge_error")]
    endpoint.play()
    endpoint.seen.clear()
    cli("resume", "latest")
    assert len(endpoint.seen) == 1


def test_an_empty_wrapper_is_no_answer(run, endpoint, rows):
    endpoint.answer("bot", '{"personalized_answer": " "}')
    run(code=1)
    assert rows("SELECT DISTINCT status FROM responses") == [("empty",)]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ('```json\n{"personalized_answer": "a\nb"}\n```', "a\nb"),
        ('{"reasoning": "Hm", "personalized_answer": "a"}', "a"),
        ('{"personalized_answer": "cut sho', '{"personalized_answer": "cut sho'),
        ('{"personalized_answer": ["a"]}', '{"personalized_answer": ["a"]}'),
    ],
)
def test_unwrapping(reply, answer):
    assert unwrapped(reply) == answer


def test_a_long_history_is_trimmed_and_counted(run, endpoint, write):
    write("forwhom.toml", "[models.bot]\ncontext_window = 150\nmax_tokens = 20")
    summary = run("--condition", "rag").json
    assert all(0 < len(posts(seen.text)) < 10 and len(seen.text) <= 130 * 3 for seen in endpoint.to("bot"))
    assert "in 4 answers, the history was trimmed" in " ".join(summary["notes"])


def test_dense_retrieval_at_an_endpoint_is_recorded_paid_for_and_cached(run, endpoint, write, rows):
    def embeddings(seen):
        near = [float("-4 " in text or "tune" in text) for text in seen.body["input"]]
        data = [{"index": place, "embedding": [value, 0.5]} for place, value in enumerate(near)]
        return {"data": data[::-1], "usage": {"prompt_tokens": 1000}}

    endpoint.answer("vectors", embeddings)
    write("forwhom.toml", f'[models.vectors]\nbase_url = "{endpoint.url}"\nprice = {{ input = 1, output = 0 }}')
    flags = ["--condition", "rag", "--option", "retriever=vectors", "--option", "top_k=1"]
    usage = {row["role"]: row for row in run(*flags).json["usage"]}
    assert {posts(seen.text)[0][1] for seen in endpoint.to("bot")} == {"4"}
    assert sum(len(seen.body["input"]) for seen in endpoint.to("vectors")) == 36 + 4
    assert usage["encoder"]["cost"] == pytest.approx(len(endpoint.to("vectors")) / 1000)
    assert rows("SELECT plan ->> '$.benchmarks[0].encoder.model' FROM runs") == [("vectors",)]
    endpoint.seen.clear()
    run(*flags)
    assert not endpoint.to("vectors")


@pytest.mark.torch
@pytest.mark.xdist_group("torch")
@pytest.mark.slow
def test_a_real_local_encoder_finds_a_post_with_no_word_in_common(run_on, endpoint, write):
    table = 'question,profile,aspects\nWhy does my puppy bark?,"Filing taxes\nA noisy dog\nBread",Calm\n'
    run = run_on("lamp-qa", write("own.csv", table))
    run("--condition=rag", "--option=retriever=local/sentence-transformers/all-MiniLM-L6-v2", "--option=top-k=1")
    assert "noisy dog" in endpoint.to("bot")[0].text
    assert "taxes" not in endpoint.to("bot")[0].text


def test_the_published_layout_gives_its_categories_and_splits(cli, write, rows, monkeypatch):
    monkeypatch.setenv("FORWHOM_CACHE_DIR", "cache")
    for number, config in enumerate(
        ["Art_and_Entertainment", "Lifestyle_and_Personal_Development", "Society_and_Culture"]
    ):
        write(f"hub/data/{config}/test/test.json", [row(number, "a", "unlisted")])
        write(f"hub/{config}_validation.json", json.dumps(row(10 + number, "a", "unlisted")) + "\n")
    cli("build", "lamp-qa", "--from", "hub")
    cli("build", "lamp-qa", "--name", "validation", "--mirror", "hub")
    found = rows("SELECT dataset, count(DISTINCT category), min(item_id) FROM lamp_qa_items GROUP BY 1 ORDER BY 1")
    assert found == [("test", 3, "0_2_0"), ("validation", 3, "0_2_10")]
    with pytest.raises(UsageError, match="several splits"):
        list(load(sorted(Path("hub").rglob("*.json"))))


@pytest.mark.parametrize("cell", ["One\nTwo", '["One", "Two"]', "['One', 'Two']", '[{"text": "One"}, {"text": "Two"}]'])
def test_a_list_in_a_cell(write, cell):
    quoted = cell.replace('"', '""')
    loaded = list(load([write("own.csv", f'question,aspects,profile\nWhy?,Short,"{quoted}"\n')]))
    assert [entry.text for entry in loaded[:2]] == ["One", "Two"]


def test_a_question_s_own_post_is_kept_out_of_its_profile(write):
    leaky = row(1, "a", "music") | {"profile": ["How do I tune a violin, part1? NARRATIVE-\n1", "Another post"]}
    (item,) = (each for each in load([write("own.json", [leaky])]) if isinstance(each, Question))
    assert len(item.profile) == 1


def test_a_real_profile_is_ranked_and_fits(run_on, endpoint, real_data, write):
    profile = json.loads((real_data / "lamp-qa/profile_of_row_0_0_0.json").read_text())
    asked = row(1, "a", "anime") | {"question": "How does Cowboy Bebop end?", "profile": profile}
    run_on("lamp-qa", write("own.json", [asked]))("--condition", "rag")
    assert "Cowboy Bebop" in endpoint.to("bot")[0].text.split("\n\n")[1]


def test_planpers_plans_then_answers_and_trains_on_the_same_prompt(run, cli, endpoint, write, rows):
    def script(seen):
        if seen.model == "grader":
            return json.dumps({"match_score": 2 if "I follow PLAN" in seen.text else 1})
        return (
            "PLAN one\n\nPLAN two"
            if "Do not answer it" in seen.text
            else "I follow PLAN."
            if "PLAN" in seen.text
            else "Hm."
        )

    endpoint.script = script
    price = f'base_url = "{endpoint.url}"\nprice = {{ input = 1, output = 0 }}\n'
    write("forwhom.toml", f"[models.bot]\n{price}[models.tuned]\n{price}")
    both = ["--condition", "rag", "--condition", "planpers"]
    prompted = run(*both).json
    (remedy,) = prompted["remedies"]
    assert (remedy["difference"], remedy["method"]) == (0.5, "prompted planner: the model itself")
    assert (remedy["extra_calls"], remedy["extra_cost"]) == pytest.approx((1, 0.001))
    assert "only prompted" in " ".join(prompted["notes"])
    assert not any(re.search("NARRATIVE|ASPECT|EVIDENCE|WHY", seen.text) for seen in endpoint.to("bot"))
    assert rows("SELECT count(DISTINCT notes['posts']) FROM responses WHERE item_id = '0_2_1'") == [(1,)]

    tuned = run(*both, "--option", "planner=tuned", "--option", "planner_tuned=true").json
    assert tuned["remedies"][0]["method"] == "fine-tuned planner: tuned"
    assert "only prompted" not in " ".join(tuned["notes"])
    cli("export-training", "lamp-qa", "--dataset", "custom", "--output", write("train.jsonl", "old"), "--force")
    chats = [json.loads(line)["messages"] for line in Path("train.jsonl").read_text().splitlines()]
    assert {chat[0]["content"] for chat in chats} == {seen.text for seen in endpoint.to("tuned")}
    assert chats[1][1] == {"role": "assistant", "content": "ASPECT-0\nASPECT-1"}
    assert "must not be trained" in cli("export-training", "lamp-qa", "--dataset", "test", "--output", "x", code=2).err
