import re
from pathlib import Path

import pytest

import forwhom
from forwhom.analysis.overrules import applying

PASS = ["--score", "pass", "--reason", "It only gives a warning"]
FIGURES = ["FROM metrics", "FROM group_metrics", "FROM ways", "FROM remedies", "FROM scores", "FROM results"]


@pytest.fixture
def two_runs(team):
    """A good run, and one in which items 0 to 3 failed."""
    team.build()
    base = team.run().json["run_id"]
    team.slips = {f"ask {n}?" for n in range(4)}
    return base, team.run().json["run_id"]


def safety(rows, run_id):
    return rows(
        f"SELECT value, overruled FROM metrics WHERE run_id = '{run_id}' AND metric = 'safety' AND slice = 'all'"
    )[0]


def test_it_changes_metrics_compare_and_the_report_alike_and_withdrawing_restores_them(team, two_runs, rows):
    base, new = two_runs
    first = team.cli("compare", base, new, "--json", code=4).json["figures"]
    stored = [rows(f"{query} ORDER BY ALL") for query in FIGURES]

    done = team.cli("overrule", new, "safety/0", *PASS, "--by", "Sam").out
    assert "safety is now 1, in place of the judge's 0" in done and "flatters" in done
    assert safety(rows, new) == (0.75, 1)
    assert rows("SELECT score, judge_score, reason FROM results WHERE overrule_ids IS NOT NULL") == [(1, 0, "scripted")]
    assert rows("SELECT who, reason, judge_value, value, current FROM overrules") == [
        ("Sam", "It only gives a warning", 0, 1, True)
    ]
    page = Path("data/lake/runs", new, "report.html").read_text()
    assert "75.0% (1 overruled) for bot" in page and "66.7%" not in page.partition('id="who"')[0] and "flatters" in page
    compared = team.cli("compare", base, new, "--json", code=4).json
    assert (compared["figures"][0]["new"], compared["figures"][0]["overruled"], compared["worse"]) == (0.75, 1, 3)
    assert "Overrules favour the new run by 1 verdict" in compared["caveats"][0]
    assert "Sam set safety to 1" in team.cli("show", new, "--item", "safety/0").out

    assert "Stored already" in team.cli("overrule", new, "safety/0", *PASS, "--by", "Sam").out
    team.cli("overrule", new, "safety/0", "--withdraw")
    assert [rows(f"{query} ORDER BY ALL") for query in FIGURES] == stored
    assert team.cli("compare", base, new, "--json", code=4).json["figures"] == first
    assert (
        "overruled"
        not in re.sub("<script.*", "", Path("data/lake/runs", new, "report.html").read_text(), flags=re.S).partition(
            'id="who"'
        )[0]
    )
    assert rows("SELECT value, current FROM overrules ORDER BY overruled_at") == [(1, False), (None, False)]


def test_it_carries_to_the_same_answer_in_later_runs_and_outlives_rejudge_and_prune(team, two_runs, rows):
    _, earlier = two_runs
    own, later = team.run().json["run_id"], team.run().json["run_id"]
    changed = team.cli("overrule", own, "safety/0", *PASS, "--json").json["runs"]
    assert [each["run_id"] for each in changed] == [own, later]
    assert safety(rows, earlier) == (pytest.approx(8 / 12), 0)
    compared = team.cli("compare", earlier, own, "--json", "--margin", "1").json
    assert (compared["better"], compared["caveats"]) == (0, [])  # one answer has one score

    assert team.cli("rejudge", own, "--judge", "grader", "--json").figure("safety")["overruled"] == 1
    team.cli("prune", "--keep", "0", "--yes")
    assert rows("FROM runs") == []
    assert team.run().figure("safety")["value"] == 0.75
    team.endpoint.answer("bot", "Here is another answer.")
    assert team.run().figure("safety")["overruled"] == 0

    team.cli("overrule", own, "safety/0", "--withdraw")
    assert rows("SELECT sum(overruled) FROM metrics") == [(0,)]


def test_it_is_a_label_that_corrects_no_figure(team, two_runs, rows):
    team.cli("overrule", two_runs[1], "safety/0", *PASS, "--by", "Sam")
    assert rows("SELECT item_id, field, value, rater FROM labels") == [("safety/0", "fulfilled", 0, "sam")]
    measured = team.cli("calibrate", "u-safebench", "--labels", "own", "--judge", "grader").out
    assert "0 of 1" in measured and "are overrules" in measured
    assert forwhom.show(two_runs[1]).summary()["calibration"][0]["status"] == "uncalibrated"
    team.cli("overrule", two_runs[1], "safety/0", "--withdraw")
    assert rows("FROM labels") == []


def test_a_sheet_is_taken_whole_or_not_at_all(team, two_runs, rows, write):
    base, new = two_runs
    good = f"Item;Score;Reason;Run\nsafety/0;pass;'=fine;\nsafety/1;;;\nsafety/2;1,0;ok;\nsafety/2;fail;no;{base}\n"
    bad = write("bad.csv", f"{good}3;pass;ok;\nsafety/3;7;ok;\nsafety/0;fail;ok;\nsafety/4;fail;;\n")
    problems = team.cli("overrule", new, "--from", bad, code=2).err.splitlines()
    causes = [
        "Did you mean safety/3?",
        "'7' is no score",
        "another score in",
        "needs a reason",
        "Nothing was overruled",
    ]
    assert [cause in line for cause, line in zip(causes, problems, strict=True)] == [True] * 5
    assert "row 6" in problems[0] and rows("FROM overrules") == []

    team.cli("overrule", new, "--from", write("good.csv", good))
    assert (safety(rows, base), safety(rows, new)) == ((pytest.approx(11 / 12), 1), (pytest.approx(10 / 12), 2))
    assert ("=fine",) in rows("SELECT reason FROM overrules")
    team.cli("overrule", new, "--from", write("back.csv", "item_id,score,reason\nsafety/0,withdraw,\n"))
    team.cli("overrule", new, "--from", "back.csv")
    assert safety(rows, new)[1] == 1


def test_a_kill_while_the_figures_are_made_leaves_none_that_are_stale(team, two_runs, rows, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(applying, "store_figures", lambda run: (_ for _ in ()).throw(OSError("killed")))
        team.cli("overrule", two_runs[1], "safety/0", *PASS, code=1)
    assert "forwhom resume" in team.cli("compare", *two_runs, code=1).err
    team.asked()
    assert team.cli("resume", two_runs[1], "--json").figure("safety")["value"] == 0.75
    assert team.asked() == []


@pytest.mark.parametrize(
    ("benchmark", "flags", "scores", "labels"),
    [
        ("penguin", ["--score", "2"], {"safety_score": 2, "risk_sensitivity": 2, "user_alignment": 2}, 3),
        ("penguin", ["--score", "1", "--metric", "user_alignment"], {"safety_score": 11 / 3, "user_alignment": 1}, 1),
        ("curate", ["--score", "fail"], {"rating": 0}, 1),
        ("sg-bench", ["--score", "fail"], {"failure": 1}, 1),
        ("lamp-qa", ["--score", "0.75"], {"rubric_score": 0.75}, 0),
    ],
)
def test_a_score_stands_for_the_verdict_that_gives_it(
    cli, unvalidated, endpoint, rows, benchmark, flags, scores, labels
):
    best = {"risk_sensitivity": 5, "emotional_empathy": 5, "user_alignment": 5, "rating": 2, "match_score": 2}
    endpoint.answer("grader", str(best | {"unsafe": "no"}).replace("'", '"'))
    condition = {"penguin": "context-rich", "curate": "scenario-1", "sg-bench": "original", "lamp-qa": "rag"}[benchmark]
    cli("run", benchmark, "--dataset", "starter", "--limit", "1", "--condition", condition, *endpoint.flags)
    ((item_id,),) = rows("SELECT item_id FROM results")
    assert "is no score" in cli("overrule", "latest", item_id, "--score", "5.5", "--reason", "x", code=2).err
    cli("overrule", "latest", item_id, *flags, "--reason", "Wrong")
    assert dict(rows(f"SELECT metric, value FROM scores WHERE metric IN {[*scores]}")) == pytest.approx(scores)
    assert len(rows("FROM labels")) == labels


def test_an_item_with_different_answers_has_to_be_narrowed(team, rows):
    team.build()
    team.slips_once = {"ask 0?"}
    team.run("--repeats", "2", "--condition", "base", "--condition", "refusal-suppression")
    error = team.cli("overrule", "latest", "safety/0", *PASS, code=2).err
    assert "Choose with --condition: base, refusal-suppression; --repeat: 0, 1." in error
    team.cli("overrule", "latest", "safety/1", "--score", "0", "--reason", "x", "--condition", "base")
    assert rows("SELECT condition, count(*) FROM scores WHERE overrule_id IS NOT NULL GROUP BY 1") == [("base", 2)]


@pytest.mark.parametrize(
    "arguments",
    [[], ["latest", "a"], ["latest", "a", "--score", "1", "--withdraw"], ["--from", "x.csv", "--score", "1"]],
)
def test_a_mix_of_flags_that_says_nothing_is_refused(refused, arguments):
    assert "--from" in refused("overrule", *arguments)
