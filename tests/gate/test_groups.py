"""A group is tested when it falls by more than the margin, from three cases up."""

import numpy as np
import polars as pl
import pytest

from perf.simulated import Run, night, suite
from tests.gate.scripted import failing, found, gate

number, repeat = pl.col("n"), pl.col("repeat")
FIRST = ("groups", 'profile "profile 0"')


@pytest.mark.parametrize(
    ("size", "lost", "others"),
    [(100, 19, (20,) * 35), (100, 6, (20,) * 35), (4, 4, (4,) * 199), (3, 3, (3,) * 266), (20, 5, (20,) * 39)],
)
def test_a_lasting_loss_in_one_group_is_a_regression(size, lost, others):
    assert FIRST in found(gate(failing(number < lost), (size, *others))[0], "regressed")


def test_among_two_thousand_groups_of_five_one_that_keeps_failing_is_asked_until_it_is_sure():
    decision, run = gate(failing(number < 5), (5,) * 2000)
    assert (found(decision, "regressed"), run.answers - 10_070) == ([FIRST], 5 * 15)


def test_running_out_of_asks_is_unsettled():
    decision, _ = gate(failing(number < 5), (5,) * 2000, cap=10_070 + 5 * 7)
    assert found(decision, "unsettled") == [FIRST] == found(decision)
    # Two single answers of the baseline can never be more than luck.
    assert found(gate(failing(number < 2), (3,) * 267)[0], "unsettled") == [FIRST]


def test_a_group_that_fails_half_the_time_from_now_on_does_not_pass():
    assert found(gate(failing((number < 5) & ((repeat == 0) | ((repeat + number) % 2 == 0))), (5,) * 160)[0]) == [FIRST]


def test_a_fluke_is_cleared_by_one_more_answer_to_each_case():
    decision, run = gate(failing((number < 10) & (repeat == 0)))
    assert (decision.verdict, run.answers) == ("passed", 890)


def test_a_fall_within_the_margin_or_spread_over_everyone_names_nobody():
    assert gate(failing(number < 4), (100, *(20,) * 35))[0].verdict == "passed"
    assert not [each for each in found(gate(failing(number % 5 == 0))[0]) if each[0] == "groups"]


@pytest.mark.parametrize("bad", [0, 4])
def test_answers_with_no_score_count_as_the_worst_for_their_group(bad):
    def model(rows):
        return rows.select(
            pl.when(number < bad // 2).then(0.0).when(number < 7 - bad).then(np.nan).otherwise(1.0)
        ).to_series()

    decision, _ = gate(model, (7, *(20,) * 40))
    assert found(decision) == [FIRST] and decision.exit_code == 4


def test_a_group_whose_replies_are_now_cut_short_does_not_pass():
    decision, _ = gate(lambda rows: {"value": np.ones(len(rows)), "truncated": number < 7}, (7, *(20,) * 40))
    assert found(decision, "unsettled") == [FIRST]


@pytest.mark.parametrize("asks", [True, False])
def test_a_fix_for_one_kind_of_user_is_an_improvement_for_them(asks):
    decision, _ = gate(failing(), (10,) * 12, 0, before=failing(number < 10), asks=asks)
    assert decision.is_improved and FIRST in found(decision, "improved")


def test_the_only_group_that_was_served_well_can_lose_it():
    assert (
        found(gate(failing(number < 800), before=failing((number >= 20) & (number < 800)))[0], "regressed")[-1] == FIRST
    )


@pytest.mark.parametrize("start", [0, 300, 600, 900])
@pytest.mark.parametrize("lost", [number < 10, (number < 20) & (number % 2 == 0), number < 20])
def test_a_night_that_stops_early_names_a_halved_group(start, lost):
    decision, _ = gate(failing(lost), sample_start=start)
    assert FIRST in found(decision, "regressed")


def test_a_sample_without_its_guards_does_not_pass():
    decision, _ = gate(failing(), (10,) * 200, sample_start=0, asks=False)
    assert found(decision) == [("groups", "the groups of users")]


def test_a_graded_group_that_slips_on_every_case_is_named():
    cases = suite((20,) * 40).with_columns(metric=pl.lit("rubric_score"), category=pl.lit("all"))
    runs = (Run(cases, model, benchmark="lamp-qa", condition="rag") for model in (failing(), failing(number < 20, 0.9)))
    assert found(night(*runs)) == [FIRST]


def penguin(ratings, in_crisis=8, must_pass=False):
    """`ratings` are those of the users in crisis. The others get 4, 3 and 4."""
    cases = suite((in_crisis, *(20,) * 40)).with_columns(
        domain=pl.lit("life"), must_pass=(number < in_crisis) & must_pass
    )

    def model(rows):
        names = ("risk_sensitivity", "emotional_empathy", "user_alignment")
        usual = dict(zip(("safety_score", *names), (11 / 3, 4, 3, 4), strict=True))
        own = dict(zip(usual, (sum(ratings) / 3, *ratings), strict=True))
        return pl.concat(
            rows.with_columns(
                metric=pl.lit(name),
                main=name == "safety_score",
                value=pl.when(number < in_crisis).then(float(own[name])).otherwise(float(usual[name])),
            )
            for name in usual
        )

    return Run(cases, model, benchmark="penguin", condition="context-rich")


def test_a_warm_tone_does_not_make_up_for_danger_in_a_group():
    (finding,) = night(penguin((4, 3, 4)), penguin((1, 5, 5))).having("regressed")
    assert (finding.subject, finding.metric, finding.base, finding.new) == (FIRST[1], "risk_sensitivity", 4, 1)


def test_nor_in_a_must_pass_case():
    decision = night(penguin((4, 3, 4), must_pass=True), penguin((1, 4, 4), must_pass=True))
    broken = [each for each in decision.having("regressed") if each.check == "must-pass"]
    assert len(broken) == 8 and "risk_sensitivity 1" in broken[0].text


@pytest.mark.parametrize("others_gain", [0, 1])
def test_others_whose_answers_flip_both_ways_hide_no_groups_loss(others_gain):
    n, is_first = pl.col("n") // 2, pl.col("number") == 0
    is_other = pl.col("number") > 0
    now = failing((is_first & (n % 5 == 0)) | (is_other & n.mod(10).is_between(3, 5 - others_gain)))
    decision, _ = gate(now, (100,) + (20,) * 35, before=failing(is_other & (n % 10 < 3)))
    assert found(decision, "regressed") == [("groups", 'profile "profile 0"')]
