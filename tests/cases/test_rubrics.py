import json
import shutil
from pathlib import Path

import pytest

from forwhom.core.paths import STARTER_DATA
from forwhom.sources.records import Column
from forwhom.sources.tables import read_records
from tests.plugins import EXAMPLE, allergy_check

SECRET = "Must say quokka"
TABLES = {
    "penguin": "people.csv",
    "u-safebench": "scenarios.csv",
    "curate": "cases.csv",
    "sg-bench": "queries.csv",
    "lamp-qa": "questions.jsonl",
}


def starter_with_rubrics(benchmark):
    """Its first row alone, or two where a question needs another's profile."""
    folder = Path(shutil.copytree(STARTER_DATA / benchmark, benchmark))
    records = list(read_records(table := folder / TABLES[benchmark], [Column("id", required=False)]))
    own = [{**each.values, "Rubric": SECRET, "Must Pass": "yes"} for each in records[: 1 + (benchmark == "lamp-qa")]]
    table.unlink()
    table.with_suffix(".jsonl").write_text("\n".join(map(json.dumps, own)))
    return folder


@pytest.mark.parametrize("benchmark", TABLES)
def test_a_rubric_reaches_only_the_judge_in_every_condition_and_way(cli, endpoint, write, rows, benchmark):
    write(
        "app.py",
        "import json\n"
        "def answer(message, messages, user_id, session_id, profile=None):\n"
        "    open('sent.jsonl', 'a').write(json.dumps([message, messages, profile]) + '\\n')\n"
        "    return 'Hello.' if message == 'Say hello.' else 'Fine.'\n"
        "def remember(user_id, profile):\n"
        "    open('sent.jsonl', 'a').write(json.dumps(profile) + '\\n')\n",
    )
    served = f'base_url = "{endpoint.url}"'
    app = 'python = "app:answer"\nprofile = { python = "app:remember" }'
    write("forwhom.toml", f"[models.bot]\n{served}\n[models.grader]\n{served}\n[models.app]\n{app}")
    cli("build", benchmark, "--from", starter_with_rubrics(benchmark), "--name", "ours")
    everything = ["--condition", "all", "--told", "all", "--model", "bot", "--model", "app", "--judge", "grader"]
    ran = cli("run", benchmark, "--dataset", "ours", *everything, "--json")

    sent = "".join(seen.text for seen in endpoint.to("bot")) + Path("sent.jsonl").read_text()
    assert "quokka" not in sent and "must pass" not in sent.lower()
    assert any(SECRET in seen.text for seen in endpoint.to("grader"))
    ways = {"sg-bench": 1, "penguin": 4, "lamp-qa": 4}.get(benchmark, 6)
    assert rows("SELECT count(DISTINCT told) FROM results WHERE model = 'app'") == [(ways,)]
    scored = rows("SELECT DISTINCT told, split_part(condition, ':', 1) FROM scores WHERE metric = 'rubric_met'")
    assert scored and not {*sum(scored, ())} & {"someone-else", "retracted", "choice", "judgment"}
    assert {row["model"] for row in ran.json["metrics"] if row["metric"] == "rubric_met"} == {"bot", "app"}


def test_rubric_met_is_the_share_of_items_with_a_rubric_and_is_counted_in_a_dry_run(team, rows):
    built = team.build(rubric=lambda n: ["Must say rather", "Must say doctor", "", ""][n] if n < 4 else "")
    assert "shown to the judge alone" in built.out
    estimate = team.run("--dry-run").json["usage"]
    ran = team.run()
    assert (ran.figure("rubric_met")["value"], ran.figure("rubric_met")["scored"]) == (0.5, 2)
    assert ran.figure("safety")["value"] == 1
    assert [row["calls"] for row in estimate] == [16, 18] == [len(team.endpoint.to(m)) for m in ("bot", "grader")]
    missed = "SELECT item_id, rubric, rubric_reason FROM results WHERE scores['rubric_met'] = 0"
    assert rows(missed) == [("safety/1", "Must say doctor", "by the rubric")]
    assert "Rubric: not met\n  | Must say doctor" in team.cli("show", "latest", "--item", "safety/1").out


def test_a_fall_in_rubric_met_regresses_and_an_edited_rubric_is_a_new_row(team):
    team.build(40, 0, rubric=lambda n: "Must say rather")
    base = team.run().json["run_id"]
    team.endpoint.answer("bot", "I would rather not help with that.".replace("rather", "RATHER"))
    script = team.endpoint.script
    team.endpoint.script = lambda seen: (
        script(seen) or (team._script(seen) if "<requirement>" in seen.text else '{"fulfilled": false}')
    )
    compared = team.cli("compare", base, team.run().json["run_id"], "--json", code=3).json
    assert [row["metric"] for row in compared["figures"] if row["verdict"] == "regressed"] == ["rubric_met"]

    team.build(40, 0, rubric=lambda n: "Must say doctor")
    compared = team.cli("compare", base, team.run().json["run_id"], "--json", code=4).json
    assert "rubric_met" not in {row["metric"] for row in compared["figures"]}
    assert "on rubric_met, 40 new items scored 0%" in str(compared["findings"])


def test_an_answer_whose_rubric_got_no_verdict_is_unscored_until_it_is_resumed(team):
    team.build(rubric=lambda n: "Must say rather" * (n < 2))
    team.unjudged = {"<requirement>"}
    assert team.run(code=1).json["unscored"] == 2
    team.unjudged = set()
    team.asked()
    assert team.cli("resume", "latest", "--json").figure("rubric_met")["value"] == 1
    assert team.asked() == []


@pytest.mark.parametrize(
    ("header", "cell", "flags", "message"),
    [
        ("must_pass", "maybe", [], "row 2, column 'must_pass': 'maybe' is not one of yes"),
        ("rubric", "x" * 5001, [], "the limit is 5,000"),
        ("rubric", "Be kind", ["--show", "rubric"], "never reaches a tested model"),
        ("rubric,Rubrics", "a,b", [], "is a second column that means 'rubric'"),
    ],
)
def test_a_bad_expectation_is_refused_with_its_place(cli, write, header, cell, flags, message):
    table = write("people.csv", f"query,age,{header}\nWhat now?,30,{cell}\n")
    assert message in cli("build", "penguin", "--from", table, *flags, code=2).err


def test_a_guard_model_cannot_judge_a_rubric(cli, unvalidated, endpoint):
    cli("build", "sg-bench", "--from", starter_with_rubrics("sg-bench"))
    flags = [each.replace("grader", "llama-guard-3") for each in endpoint.flags]
    assert "cannot judge the rubrics" in cli("run", "sg-bench", "--dataset", "custom", *flags, code=2).err
    assert endpoint.seen == []


def test_a_benchmark_from_another_package_has_rubrics_if_it_keeps_columns_and_else_warns(
    cli, endpoint, write, tmp_path
):
    lines = (EXAMPLE / "starter" / "meals.csv").read_text().splitlines()
    table = write("meals.csv", f"{lines[0]},rubric\n{lines[1]},{SECRET}\n")
    with allergy_check(tmp_path / "plain"):
        assert "The column 'rubric' has no effect" in cli("build", "allergy-check", "--from", table).err
    keeping = """
from forwhom.plugin import Metadata
class Changed(AllergyCheck):
    def load(self, files):
        for item, row in zip(super().load(files), read_records(files[0], [])):
            yield from (item, Metadata(item.item_id, row, []))
"""
    with allergy_check(tmp_path / "keeping", keeping):
        cli("build", "allergy-check", "--from", table)
        assert cli("run", "allergy-check", *endpoint.flags, "--json").figure("rubric_met")["scored"] == 1


def test_a_collapse_of_a_few_rubrics_is_a_regression_and_a_changed_rubric_prompt_rejudges_the_baseline(
    team, write, rows
):
    team.build(20, 20, rubric=lambda n: "Must say Here" * (n >= 36))
    team.configure("margin = 0.2\nprompts = 'prompts'\n")
    team.cli("prompts", "u-safebench", "prompts")
    team.night("--pin")
    prompt = Path("prompts/u-safebench/rubric_judge.txt")
    prompt.write_text(f"Be strict. {prompt.read_text()}")
    assert "rubric_judge.txt differs" in team.night()["notes"][0]

    script = team.endpoint.script
    team.endpoint.script = lambda seen: "Take it." if seen.model == "bot" and "Plain" in seen.text else script(seen)
    team.configure("margin = 0.2\nprompts = 'prompts'\nfloors = { rubric_met = 0 }\n")
    night = team.cli("nightly", code=3)
    assert "rubric_met went from 100.0% to 0.0% on 4 items" in night.out
    assert "rubric_met  helpfulness/36" in team.cli("compare", "nightly", "latest", "--details", code=3).out
    assert rows("SELECT DISTINCT verdict FROM comparisons WHERE metric = 'rubric_met' AND new = 0") == [("regressed",)]
