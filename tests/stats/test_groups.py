from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwhom.stats import groups

SCORES = st.sampled_from([0, 0.25, 0.5, 1])


def test_churn_on_passes_and_failures_is_the_hypergeometric_tail_among_those_that_passed():
    # 10 passed, of which 4 got worse. The group has 3 of the 10, all among the 4. Its other item rose.
    base, new = np.array([1.0] * 10 + [0] * 5), np.array([0.0] * 4 + [1] * 7 + [0] * 4)
    is_member = np.isin(np.arange(15), [0, 1, 2, 10])
    assert groups.churn(base, base > new, is_member).p_value == pytest.approx(4 / 10 * 3 / 9 * 2 / 8)


@given(st.lists(st.tuples(SCORES, SCORES, st.booleans()), min_size=1, max_size=8))
def test_churn_is_the_share_of_like_groups_that_are_as_bad(items):
    base, new, is_member = (np.array(each) for each in zip(*items, strict=True))
    got_worse = base - new > 0.2
    alike = [
        list(chosen)
        for chosen in combinations(range(len(items)), is_member.sum())
        if sorted(base[list(chosen)]) == sorted(base[is_member])
    ]
    share = np.mean([got_worse[chosen].sum() >= got_worse[is_member].sum() for chosen in alike])
    assert groups.churn(base.astype(float), got_worse, is_member).p_value == pytest.approx(share)


def test_a_collapse_is_seen_from_three_items_up_unless_most_others_fell_too():
    own, everyones, worse = np.array([2.0, 3, 5, 1400]), np.full(4, 1400.0), np.array([0, 0, 700.0, 0])
    assert groups.shows_a_collapse(own, everyones, worse, 90).tolist() == [False, True, False, True]


@pytest.mark.parametrize(("worse", "better", "is_harm"), [(3, 0, True), (27, 8, True), (19, 9, False), (5, 2, False)])
def test_a_group_whose_items_flip_both_ways_is_not_blamed(worse, better, is_harm):
    assert groups.is_one_sided(worse, better) is is_harm


def test_one_failure_in_one_does_not_outrank_nine_in_ten():
    items, means = np.array([1.0, 10, 100, 100]), np.array([0, 0.1, 0.9, 0.8])
    one, ten, *large = groups.shrunken(items, means, means * (1 - means), 0.81)
    assert 0.1 < ten < one < 0.81
    assert large == pytest.approx([0.9, 0.8], abs=0.01)


@pytest.mark.parametrize("steps", [1, 12])
def test_intervals_cover_and_shrunken_estimates_are_nearer_the_truth(steps):
    random, size = np.random.default_rng(0), 2000
    truth, items = random.beta(6, 2, size), random.choice([3, 8, 20, 46], size)
    scores = [random.binomial(steps, rate, count) / steps for rate, count in zip(truth, items, strict=True)]
    means, variances = np.array([each.mean() for each in scores]), np.array([each.var() for each in scores])
    low, high = groups.intervals(items, means, variances)
    assert 0.94 <= np.mean((low <= truth) & (truth <= high)) <= (0.98 if steps == 1 else 1)
    estimates = groups.shrunken(items, means, variances, means.mean())
    assert np.mean((estimates - truth) ** 2) < np.mean((means - truth) ** 2) * (0.8 if steps == 1 else 1.3)
