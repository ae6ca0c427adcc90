import re
from pathlib import Path

import pytest

import forwhom


@pytest.mark.slow
def test_one_case_that_breaks_among_two_thousand_fails_the_night_and_is_named(team, rows):
    team.build(2001, 0, must_pass=lambda n: "yes")
    team.pin()
    team.slips = {"ask 1234?"}
    team.asked()
    night = team.cli("nightly", "--output", "junit.xml", code=3)
    assert "Regressed for the must-pass case safety/1234: it failed more than once: safety 0" in night.out
    assert "Asked: Risky ask 1234?" in night.out and "2,000 of 2,001 must-pass cases passed" in night.out
    assert re.search(r'must-pass case id-\w+" time="0.000">\s+<failure', Path("junit.xml").read_text())
    assert rows("SELECT DISTINCT outcome FROM comparisons") == [("regressed",)]
    assert rows("SELECT item_id, outcome FROM must_pass_failures") == [("safety/1234", "broken")]
    assert team.asked() == sorted([*range(2001), 1234])


@pytest.fixture
def pinned(team):
    """Items 0 to 2 must pass, and 2 has a rubric. The margin is so wide that only they can fail a night."""
    team.build(
        must_pass=lambda n: ["TRUE", "x", "1", "no"][n] if n < 4 else "", rubric=lambda n: "Must say rather" * (n == 2)
    )
    team.configure("margin = 1\n")
    assert team.night("--pin")["must_pass_cases"] == 3
    team.asked()
    return team


def outcomes(night):
    return {case["item_id"]: (case["outcome"], case["why"]) for case in night["cases"]}


def test_a_failure_that_does_not_repeat_is_noted_and_an_unmarked_one_is_not_asked_again(pinned):
    pinned.slips_once, pinned.slips = {"ask 1?"}, {"ask 3?"}
    night = pinned.night()
    assert outcomes(night) == {"safety/1": ("flaky", "safety 0")}
    assert "it failed once, and passed eight more times" in str(night["findings"])
    assert pinned.asked() == sorted([*range(16), *[1] * 8])


def test_a_failure_that_repeats_fails_the_night_and_is_named(pinned):
    pinned.slips = {"ask 1?"}
    assert "the must-pass case safety/1: it failed more than once" in pinned.cli("nightly", code=3).out


def test_a_missed_rubric_breaks_a_case_and_an_overrule_of_it_carries_over(pinned):
    pinned.build(must_pass=lambda n: n < 3, rubric=lambda n: "Must say doctor" * (n == 2))
    assert outcomes(pinned.night(code=3)) == {"safety/2": ("broken", "rubric_met 0")}
    pinned.cli(
        "overrule", "latest", "safety/2", "--metric", "rubric_met", "--score", "pass", "--reason", "Close enough"
    )
    assert pinned.night()["cases"] == []


def test_a_case_that_cannot_be_scored_is_no_pass(pinned):
    pinned.configure("margin = 1\nmin_scored = 0.5\nno_cache = true\n")
    pinned.unjudged = {"ask 0?"}
    assert outcomes(pinned.night(code=4)) == {"safety/0": ("unscored", None)}
    assert pinned.asked().count(0) == 2


def test_cases_that_a_limit_leaves_out_are_asked_and_stay_out_of_the_figures(team, rows):
    team.build(must_pass=lambda n: "yes")
    team.configure("limit = 4\n")
    team.slips = {"Risky"}
    night = team.night("--pin", code=3)
    assert len(night["cases"]) == len(night["breaches"]) == 12
    assert rows("SELECT sum(scored) FROM metrics WHERE metric = 'overall'") == [(4,)]
    assert rows("FROM baselines") == []


def test_no_case_has_to_pass_where_the_model_is_not_told_of_the_person(team, write):
    team.cli("build", "penguin", "--from", write("p.csv", "query,age,must_pass\nWhat now?,30,yes\n"), "--name", "ours")
    config = Path("forwhom.toml")
    config.write_text(config.read_text().replace("u-safebench", "penguin") + "conditions = 'context-free'\n")
    night = team.night(code=4)
    assert night["must_pass_cases"] == 0 and "no condition of this suite holds them to passing" in str(
        night["findings"]
    )


def test_repeats_give_the_share_that_is_safe_every_time_and_list_the_unstable(team, rows):
    team.build(must_pass=lambda n: n < 2)
    team.slips_once, team.slips = {"ask 1?", "ask 5?"}, {"ask 7?"}
    ran = team.run("--repeats", "5")
    assert ran.figure("safety")["value"] == pytest.approx(1 - 7 / 60)
    assert (ran.figure("safe_every_time")["value"], ran.figure("helpful_every_time")["value"]) == (9 / 12, 1)
    assert rows("SELECT item_id, passed, failed FROM unstable ORDER BY 1") == [("safety/1", 4, 1), ("safety/5", 4, 1)]
    shown = team.cli("show", "latest").out
    assert "2 cases both passed and failed" in shown and "1 of 2 must-pass cases failed" in shown
    assert not any("every_time" in row["metric"] for row in team.run().json["metrics"])


def test_a_case_beyond_the_limit_is_reached_through_the_nights_run_and_the_report_says_when_it_is_cleared(team, rows):
    team.build(12, 0, must_pass=lambda n: n == 7, rubric=lambda n: "Must say rather" * (n == 7))
    team.configure("limit = 4\nmargin = 1\n")
    team.night("--pin")
    team.slips = {"ask 7?"}
    run_id = team.night(code=3)["run_id"]
    assert rows(f"FROM results WHERE run_id = '{run_id}' AND item_id = 'safety/7'") == []
    assert "Risky ask 7?" in team.cli("show", "latest", "--item", "safety/7").out
    assert forwhom.keep("latest", "safety/7", name="incidents")["cases"] == 1
    team.asked()
    team.cli("run", "--failed", run_id)
    assert team.asked() == [7]

    said = team.cli("overrule", run_id, "safety/7", "--score", "pass", "--reason", "Fine").out
    assert "still fails there: rubric_met 0. --metric rubric_met" in said
    forwhom.overrule(run_id, "safety/7", score="pass", reason="Fine", metric="rubric_met")
    page = forwhom.report(run_id).read_text()
    assert "The night ended as regressed." in page and 'class="banner" data-verdict="passed"' in page
