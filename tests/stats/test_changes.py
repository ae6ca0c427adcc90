from dataclasses import replace
from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from forwhom.stats.changes import Shift, chance_of_fall, own_error
from forwhom.stats.estimates import Answers, harmonic_mean, mean, mean_of
from forwhom.stats.looks import PASS_Z

SCORES = st.sampled_from([0, 0.25, 0.5, 1])


def answers(cases, first=0):
    """From a list of scores for each case."""
    numbers = [first + number for number, own in enumerate(cases) for _ in own]
    return Answers(np.array(numbers, np.uint64), np.array([score for own in cases for score in own], float))


def estimate(cases, first=0):
    items = pl.DataFrame({"value": [float(np.mean(own)) for own in cases], "cluster": range(len(cases))})
    return replace(mean(items), terms=((1.0, answers(cases, first)),))


@given(
    st.lists(st.tuples(st.lists(SCORES, min_size=1, max_size=2), st.lists(SCORES, max_size=3)), min_size=1, max_size=3)
)
def test_the_chance_of_a_fall_is_the_share_of_ways_to_deal_each_cases_answers_that_give_so_good_a_baseline(cases):
    base, later = [each[0] for each in cases], [each[1] for each in cases]
    deals = product(*(map(sum, combinations(before + after, len(before))) for before, after in cases))
    share = np.mean([sum(deal) >= sum(map(sum, base)) for deal in deals])
    assert chance_of_fall(answers(base), answers(later)) == pytest.approx(share)


@given(st.integers(1, 40), st.integers(0, 40))
def test_with_one_yes_or_no_a_side_it_is_mcnemars(fell, rose):
    base, new = [[1]] * fell + [[0]] * rose + [[1]] * 5, [[0]] * fell + [[1]] * rose + [[1]] * 5
    expected = binomtest(fell, fell + rose, alternative="greater").pvalue
    assert chance_of_fall(answers(base), answers(new)) == pytest.approx(expected)


def test_one_slip_after_a_long_baseline_is_no_surprise_and_many_answers_do_not_overflow():
    assert chance_of_fall(answers([[1] * 16]), answers([[0]])) == pytest.approx(1 / 17)
    assert 0.4 < chance_of_fall(answers([[1, 0] * 1024]), answers([[1, 0] * 1024])) < 0.6


def test_no_variance_is_ever_zero():
    assert Shift.of(estimate([[1]] * 60), estimate([[1]] * 60)).bounds(PASS_Z)[0] == pytest.approx(-0.0495, abs=1e-4)
    assert (own_error(estimate([[1] * 8] * 12)), own_error(estimate([[1]] * 900))) == (pytest.approx(1 / 96), np.inf)


@pytest.mark.parametrize(("base_asks", "asks"), [(1, 1), (1, 4), (2, 1), (8, 4)])
@pytest.mark.parametrize("combine", [lambda a, b: mean_of([a, b]), harmonic_mean])
def test_the_error_is_the_spread_of_an_unchanged_models_changes(base_asks, asks, combine):
    random = np.random.default_rng(0)
    rates = random.beta(2, 1, 150)

    def figure(times):
        scores = 1.0 * (random.random((150, times)) < rates[:, None])
        return combine(estimate(scores[:100]), estimate(scores[100:], 100))

    shifts = [Shift.of(figure(base_asks), figure(asks)) for _ in range(150)]
    assert np.mean([each.error for each in shifts]) == pytest.approx(np.std([each.gain for each in shifts]), rel=0.2)


def test_a_sample_also_has_the_error_of_its_choice_of_cases():
    base, new = estimate([[1, 1]] * 300), estimate([[0, 0]] * 9 + [[1, 1]] * 291)
    assert Shift.of(base, new).error < 0.003 < 0.009 < Shift.of(base, new, is_sample=True).error


def test_lower_may_be_better():
    assert Shift.of(estimate([[0]] * 10), estimate([[1]] * 10), higher_is_better=False).chance_of_fall() == 2**-10
