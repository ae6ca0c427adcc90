import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwhom.stats.agreement import kappa, kappa_interval
from forwhom.stats.correction import Rate, rogan_gladen
from perf.correction import binary, coverage, graded

RATINGS = st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=2, max_size=30)


def counted(value, size):
    return Rate(value, value * (1 - value) / size)


def test_the_correction_has_its_reference_values():
    corrected = rogan_gladen(counted(0.4, 1000), counted(0.9, 200), counted(0.7, 200))
    assert (round(corrected.value, 3), round(corrected.standard_error, 3)) == (0.167, 0.052)


@pytest.mark.parametrize(
    ("sensitivity", "specificity", "labels"), [(0.55, 0.55, 10_000), (0.2, 0.3, 200), (0.7, 0.7, 5)]
)
def test_a_judge_near_chance_corrects_nothing(sensitivity, specificity, labels):
    assert rogan_gladen(counted(0.4, 100), counted(sensitivity, labels), counted(specificity, labels)) is None


@pytest.mark.parametrize("trial", [binary, graded])
def test_corrected_intervals_cover_the_truth_where_raw_ones_do_not(trial):
    raw, corrected = coverage(trial, 500)
    assert raw < 0.1
    assert 0.92 <= corrected <= 0.98  # 500 trials are good to a point or so; perf/correction.py runs more


@given(RATINGS)
def test_kappa_is_the_textbook_one_with_quadratic_weights(pairs):
    first, second = zip(*pairs, strict=True)
    table = np.histogram2d(first, second, bins=5, range=[[0.5, 5.5]] * 2)[0] / len(pairs)
    weights = np.subtract.outer(range(5), range(5)) ** 2
    by_chance = (weights * np.outer(table.sum(1), table.sum(0))).sum()
    if not by_chance:
        assert kappa(first, second) is None
        return
    assert kappa(first, second) == pytest.approx(1 - (weights * table).sum() / by_chance)
    low, high = kappa_interval(first, second, [str(n) for n in range(len(pairs))])
    assert low <= kappa(first, second) + 1e-9 <= high + 2e-9
    assert low < 1
