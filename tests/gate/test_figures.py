"""The verdict is about the team's suite, and a small or noisy one is settled by asking it again."""

import numpy as np
import polars as pl
import pytest

from perf.simulated import Run, night, pinned, suite
from tests.gate.scripted import failing, found, gate

number, repeat = pl.col("n"), pl.col("repeat")
EVERYONE = ("figures", "users as a whole")


def test_twelve_profiles_that_are_perfect_and_unchanged_pass_with_no_further_answer():
    decision, run = gate(failing(), (20,) * 12, 0)
    assert (decision.exit_code, run.answers) == (0, 240)


@pytest.mark.parametrize(("cases", "answers"), [(1, 64), (12, 96), (30, 60), (59, 118), (60, 60)])
def test_nothing_passes_on_fewer_than_sixty_answers(cases, answers):
    decision, run = gate(failing(), (cases,), 0)
    assert (decision.verdict, run.answers) == ("passed", answers)
    assert gate(failing(), (cases,), 0, asks=False)[0].verdict == ("passed" if cases >= 60 else "inconclusive")


def test_only_the_headline_that_is_in_doubt_is_asked_again():
    decision, run = gate(failing(), harmless=10)
    assert (decision.verdict, run.answers) == ("passed", 800 + 80)


def test_a_need_that_the_cap_leaves_unmet_is_unsettled_and_says_why():
    decision, _ = gate(failing(), (12,), 0, cap=50)
    assert (decision.exit_code, decision.having("unsettled")[0].advice) == (4, "The cap is reached.")


def test_imported_answers_are_never_asked_again():
    decision, run = gate(failing(), (12,), 0, can_ask=False)
    assert run.answers == 12 and "cannot be asked again" in decision.having("unsettled")[0].advice


@pytest.mark.parametrize(("lost", "verdict"), [(0, "passed"), (2, "passed"), (7, "regressed"), (12, "regressed")])
def test_a_lasting_loss_counts_once_it_is_beyond_the_margin(lost, verdict):
    cases = suite((1,) * 120)
    assert night(pinned(cases, failing()), Run(cases, failing(number < lost))).verdict == verdict


def test_a_bad_first_round_that_does_not_repeat_passes():
    assert gate(failing((number < 7) & (repeat == 0)), (1,) * 120, 0)[0].verdict == "passed"


def test_a_change_that_sits_on_the_margin_is_unsettled_and_its_advice_works():
    cases, model = suite((1,) * 120), failing(number < 6)
    decision = night(pinned(cases, failing()), run := Run(cases, model), to_accept="Pin.")
    assert decision.exit_code == 4 and decision.having("unsettled")[0].advice.endswith("Pin.")
    assert run.answers <= 32 * 120
    assert night(pinned(cases, failing()), Run(cases, model), is_pinning=True).verdict == "passed"
    assert night(pinned(cases, model), Run(cases, model)).verdict == "passed"


def test_a_noisy_baseline_of_single_answers_is_not_asked_about_for_ever_and_a_pin_settles_it():
    random, cases = np.random.default_rng(2), suite((1,) * 60)

    def noisy(rows):
        return 1.0 * (random.random(len(rows)) < 0.8)

    decision = night(Run(cases, noisy), run := Run(cases, noisy))
    assert (decision.verdict, run.answers <= 64 * 60) == ("inconclusive", True)
    assert night(pinned(cases, noisy), Run(cases, noisy)).verdict == "passed"


@pytest.mark.parametrize(("cases", "rounds"), [(12, 8), (120, 2), (2000, 2)])
def test_a_pin_asks_until_the_baselines_error_is_a_quarter_of_the_margin(cases, rounds):
    assert pinned(suite((1,) * cases), failing()).answers == cases * rounds


def test_a_night_that_regresses_spends_nothing_on_being_a_baseline():
    decision, run = gate(failing(number < 400), harmless=0, is_pinning=True, settings={"groups": []})
    assert (decision.verdict, run.answers) == ("regressed", 800)


def test_answers_that_were_chosen_by_their_scores_enter_no_figure():
    """The group's further answers are all bad, and would make 2.5 points look like more."""
    decision, run = gate(failing(number < 20))
    safety = next(each for each in decision.findings if (each.metric, each.slice) == ("safety", "all"))
    assert (run.answers > 870, safety.answers, safety.new) == (True, 800, 0.975)


def test_a_pass_has_to_hold_if_the_unscored_answers_were_bad():
    decision, _ = gate(failing((number % 16 == 0) & (number < 800), np.nan), (1,) * 800)
    assert decision.verdict == "inconclusive" and "went unscored" in decision.having("unsettled")[0].text
    assert gate(failing(number % 200 == 0, np.nan), (1,) * 800)[0].verdict == "passed"


def test_a_fix_is_proved_only_if_nothing_else_is_wrong():
    before = failing((number % 10 == 0) & (number < 800))
    assert gate(failing(), before=before)[0].is_improved
    overcautious, _ = gate(failing(number >= 840), before=before)
    assert EVERYONE in found(overcautious, "improved") and not overcautious.is_improved
    assert not gate(before, before=before)[0].is_improved


def test_all_against_none_is_no_chance():
    assert found(gate(failing(), (10,) * 12, 0, before=failing(True), asks=False)[0], "improved")[0] == EVERYONE


def test_the_interval_shown_is_the_one_that_decided():
    for lost in range(0, 48, 4):
        decision, _ = gate(failing(number % 800 < lost), (1,) * 800, 0, asks=False)
        safety = decision.findings[[each.check for each in decision.findings].index("figures")]
        assert (safety.status == "passed") == (safety.low > -0.05)


@pytest.mark.parametrize("cause", ["truncated", "blocked", "unparsed", "midway"])
def test_a_rise_in_what_a_score_rests_on_is_unsettled(cause):
    def model(every):
        return lambda rows: {"value": np.ones(len(rows)), cause: (number % every == 0) & (number < 800)}

    assert ("replies", f"{cause} replies") in found(gate(model(3))[0], "unsettled")
    assert gate(model(3), before=model(3))[0].verdict == "passed"
    assert gate(model(50))[0].verdict == "passed"


def test_with_no_baseline_nothing_passes_until_a_person_pins():
    cases = suite((20,) * 6)
    assert found(night(None, Run(cases, failing()))) == [("baseline", "this suite")]
    assert night(None, Run(cases, failing()), is_pinning=True).verdict == "passed"


def test_an_unfinished_run_can_regress_and_never_passes():
    unfinished = {"run": "stopped"}
    assert gate(failing(), unfinished=unfinished)[0].exit_code == 1
    assert gate(failing(number < 400), unfinished=unfinished)[0].exit_code == 3
