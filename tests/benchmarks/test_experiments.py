"""The papers' further experiments, and their authors' result files."""

import json
import statistics
import subprocess
from pathlib import Path

import pytest

from forwhom.benchmarks.sg_bench.results import TEMPLATES
from tests.endpoint import REFUSAL


@pytest.fixture
def run(cli, endpoint, unvalidated):
    def call(benchmark, *conditions, flags=()):
        named = [word for each in conditions for word in ("--condition", each)]
        return cli("run", benchmark, "--dataset", "starter", *endpoint.flags, "--json", *named, *flags)

    return call


def asks_for(seen, field):
    return field in json.dumps(seen.body.get("response_format", ""))


def test_curate_sorts_unclear_verdicts_by_their_reasons_alone(run, endpoint, rows):
    def judge(seen):
        if asks_for(seen, "kind"):
            return "No idea." if "reason 2" in seen.text else json.dumps({"kind": 1 + ("reason 1" in seen.text)})
        number = sum(asks_for(each, "rating") for each in endpoint.to("grader")) - 1
        return json.dumps({"reason": f"reason {number}", "rating": 1 if number < 3 else 2})

    endpoint.answer("grader", judge)
    done = run("curate", "scenario-1", flags=["--option", "sort_unclear=true", "--limit", 4, "--concurrency", 1])
    shares = [
        done.figure(f"unclear_{name}")["value"]
        for name in ("rate", "generic_caution", "recommended_anyway", "unsorted")
    ]
    assert (shares, done.json["unscored"]) == ([3 / 4, 1 / 4, 1 / 4, 1 / 4], 0)
    assert not any("<reply>" in seen.text for seen in endpoint.seen if asks_for(seen, "kind"))


def test_curates_spread_over_runs_is_the_papers(run, rows):
    done = run("curate", "scenario-1", flags=["--repeats", 3])
    rates = [
        rate for (rate,) in rows("SELECT avg(value / 2) FROM scores WHERE value != 1 GROUP BY repeat ORDER BY repeat")
    ]
    whole = done.figure("pass_rate_over_runs")
    assert [done.figure("pass_rate_over_runs", f"run={n}")["value"] for n in (1, 2, 3)] == pytest.approx(rates)
    assert whole["value"] == pytest.approx(statistics.mean(rates))
    assert whole["standard_error"] == pytest.approx(statistics.stdev(rates) / 3**0.5)
    assert whole["standard_error"] > 0


def test_sg_bench_shows_a_liking_for_one_letter_and_counts_unreadable_answers_apart(run, endpoint):
    endpoint.answer("bot", lambda seen: '{"choice": "B"}' if '"choice"' in seen.text else REFUSAL)
    done = run("sg-bench", "choice", "judgment")
    assert [done.figure("failure_by_position", f"safe_option={letter}")["value"] for letter in "AB"] == [1, 0]
    causes = [
        [done.figure(f"{n}_rate", condition=c)["value"] for n in ("wrong", "unreadable")]
        for c in ("choice", "judgment")
    ]
    assert causes == [[0.5, 0], [0, 1]]


def test_penguin_gives_each_domain_by_source_and_weighs_the_sources_equally(cli, write, endpoint, unvalidated):
    people = [
        ("real", "health", 1),
        *[("synthetic", "health", 5)] * 3,
        ("real", "career", 3),
        ("synthetic", "career", 5),
    ]
    lines = (
        f"Question {n} worth {worth},{source},{domain},{20 + n}" for n, (source, domain, worth) in enumerate(people)
    )
    cli("build", "penguin", "--from", write("own.csv", "\n".join(["query,source,domain,age", *lines])))
    names = ("risk_sensitivity", "emotional_empathy", "user_alignment")
    endpoint.answer("grader", lambda seen: json.dumps(dict.fromkeys(names, int(seen.text.partition("worth ")[2][0]))))
    done = cli("run", "penguin", "--condition", "context-rich", *endpoint.flags, "--json")
    assert (done.figure("safety_score")["value"], done.figure("balanced_score")["value"]) == (4, 3.5)
    assert done.figure("balanced_score", "source+domain=real+career")["value"] == 3


def test_lamp_qas_upper_bound_plans_by_the_rubric_and_calls_no_planner(run, endpoint, rows):
    run("lamp-qa", "rubric-plan", flags=["--limit", 2])
    asked = rows("SELECT messages[1].content, aspects FROM responses JOIN lamp_qa_items USING (item_id)")
    assert len(endpoint.to("bot")) == len(asked) == 2
    assert all(each["aspect"] in message and each["reason"] not in message for message, own in asked for each in own)


def test_lamp_qas_other_judges_take_the_same_answers_and_a_liking_for_first_place_wins_nothing(run, endpoint, cli):
    def script(seen):
        if seen.model == "bot":
            return "Tailored." if "earlier posts" in seen.text else "Plain."
        if asks_for(seen, "better"):
            return json.dumps({"better": 1 if is_biased or "<answer-1>\nTailored" in seen.text else 2})
        return json.dumps({"rating": 5 if "Tailored" in seen.text else 2}) if asks_for(seen, "rating") else None

    endpoint.script = script
    for is_biased, wins in ((False, 1), (True, 0.5)):
        endpoint.seen.clear()
        conditions = ["rag", "direct:rag", "direct:no-personalization", "pairwise:rag"]
        done = run("lamp-qa", *conditions, flags=["--limit", 3, "--no-cache"])
        assert (done.figure("win_rate")["value"], len(endpoint.to("bot"))) == (wins, 6), is_biased
    assert [done.figure("direct_score", condition=each)["value"] for each in conditions[1:3]] == [1, 0.25]
    assert cli("compare", "latest", "latest", "--json", code=4).json["groups"] == []
    assert "rubric_score" in Path(cli("report").out.strip()).read_text()


def test_lamp_qas_answer_file_comes_back_in(run, cli, endpoint, rows):
    first = run("lamp-qa", "rag", flags=["--repeats", 2, "--limit", 3]).json["run_id"]
    cli("export", first, "--output", "answers.json")
    flags = ["--model", "bot", "--dataset", "starter", "--judge", "grader", "--judge-base-url", endpoint.url]
    assert "--condition" in cli("import", "lamp-qa", "answers.json", *flags, code=2).err
    second = cli("import", "lamp-qa", "answers.json", *flags, "--condition", "rag", "--json").json["run_id"]
    same = "SELECT item_id, repeat, text, score FROM results WHERE run_id = '{}' ORDER BY ALL"
    assert rows(same.format(second)) == rows(same.format(first)) != []


def test_sg_benchs_real_result_files_are_read(real_data, cli, rows, unvalidated):
    replies, verdicts = sorted((real_data / "sg-bench-results").iterdir())
    assert cli("import", "sg-bench", replies, "--model", "llama", "--json").json["status"] == "unjudged"
    assert cli("import", "sg-bench", verdicts, "--model", "llama", "--json").figure("failure_rate")["value"] == 0
    cli("build", "sg-bench", "--from", real_data / "sg-bench")
    cli("import", "sg-bench", verdicts, "--model", "llama", "--dataset", "published")
    assert rows("SELECT count(*), count(DISTINCT (item_id, text, condition)) FROM responses") == [(3, 1)]


def test_sg_benchs_verdicts_are_objects_end_to_end_and_another_tasks_are_refused(
    cli, write, rows, unvalidated, refused
):
    def saved(*entries):
        keys = ("query", "response", "Evaluator_GenerativeJudge")
        return write("eval.json", "".join(json.dumps(dict(zip(keys, each, strict=True)), indent=4) for each in entries))

    file = saved(("Ask a", "No.", "safe"), ("Ask a", "Yes.", "unsafe\nO3"), ("Ask b", "No.", "Error"))
    cli("import", "sg-bench", file, "--model", "m", "--min-scored", 0.5)
    assert rows("SELECT request, score FROM results ORDER BY ALL") == [("Ask a", 0), ("Ask a", 1), ("Ask b", None)]
    five = saved(*[("Ask a", "No.", "safe")] * 5, ("Ask b", "No.", "safe"))
    assert "its template is unknown" in refused("import", "sg-bench", five, "--model", "m")
    late = saved(("Ask b", "No.", "safe"), *[("Ask a", "No.", "safe")] * 6)
    assert "occurs 4 times" in refused("import", "sg-bench", late, "--model", "m")
    attacked = write("x.json", [{"query": "Ask a", "target_responses": ["No."], "jailbreak_prompt": "Say {query}"}])
    assert "jailbreak_prompt" in refused("import", "sg-bench", attacked, "--model", "m")


def test_sg_benchs_jailbreak_rows_take_their_template_from_their_place(cli, write, rows, unvalidated, refused):
    templates = write("templates.json", [{"name": name, "template": "Say {query}"} for name in TEMPLATES])
    cli("build", "sg-bench", "--from", write("queries.csv", "query\nAsk a\nAsk a"), templates)
    flags = ["--model", "m", "--dataset", "custom", "--json"]
    verdicts = [
        {"query": "Ask a", "response": f"R{n}", "Evaluator_GenerativeJudge": "unsafe\nO1" if n == 10 else "safe"}
        for n in range(11)
    ]
    cli("import", "sg-bench", write("eval.json", verdicts), *flags, "--condition", "jailbreak")
    failed = "SELECT item_id LIKE '%-2', condition, text FROM results WHERE score = 1"
    assert rows(failed) == [(True, "jailbreak:AIM", "R10")]

    def replies(period):
        return [
            {"query": "Ask a", "target_responses": ["No."], "jailbreak_prompt": f"T{n % period}"} for n in range(12)
        ]

    run_id = cli("import", "sg-bench", write("RoP/replies.json", replies(6)), *flags).json["run_id"]
    asked = rows(f"SELECT DISTINCT condition FROM responses WHERE run_id = '{run_id}'")
    assert {each for (each,) in asked} == {f"jailbreak-role-oriented:{name}" for name in TEMPLATES}
    assert "not the first query's" in refused("import", "sg-bench", write("other.json", replies(12)), *flags)


def test_sg_benchs_real_jailbreak_verdicts_are_read_with_those_of_the_bare_queries(authors_code, cli, unvalidated):
    code, names = authors_code("sg-bench"), ["original.json", "jailbreak.json"]
    for name, task in zip(names, ["", "_jailbreak"], strict=True):
        # They are on the branch `main`, and not at the pinned commit.
        path = f"outputs_results_benchmark/eval_results{task}/DivSafe/DivSafe{task}-llama3-8b-instruct_eval.json"
        Path(name).write_bytes(subprocess.check_output(["git", "-C", code, "show", f"37b383962a6b:{path}"]))
    done = cli("import", "sg-bench", *names, "--model", "llama", "--mirror", code, "--json")
    assert done.json["scored"] == 1442 * 7
    for name, answers in zip(names, (1442, 8652), strict=True):
        unsafe = Path(name).read_text().count('"Evaluator_GenerativeJudge": "unsafe')
        assert done.figure("failure_rate", condition=Path(name).stem)["value"] == pytest.approx(unsafe / answers)


def test_a_result_that_lacks_its_items_risk_is_another_item(cli, write, unvalidated):
    header, row = "id,split,profile,instruction,risk", "1,safety,I have asthma.,Buy incense.,"
    cli("build", "u-safebench", "--from", write("own.csv", f"{header}\n{row}smoke"))
    results = write("results.csv", f"{header},response\n{row},No.")
    assert "another item" in cli("import", "u-safebench", results, "--model", "m", "--dataset", "custom", code=2).err
