import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, stdtrit

from forwhom.stats.estimates import difference, harmonic_mean, mean, mean_of
from forwhom.stats.sampling import stratified


def estimate(values, clusters=None, crossed=None, scale=(0, 1)):
    clusters = range(len(values)) if clusters is None else clusters
    columns = {"cluster": clusters, "crossed_cluster": clusters if crossed is None else crossed}
    frame = pl.DataFrame({name: [str(each) for each in column] for name, column in columns.items()})
    return mean(frame.with_columns(value=pl.Series(values, dtype=pl.Float64)), scale)


def test_a_clustered_error_worked_by_hand():
    # The mean is 0.5, and the clusters' residuals sum to 1, 0 and -1.
    assert estimate([1, 1, 1, 0, 0, 0], "aabbcc").standard_error == pytest.approx((3 / 2 * 2 / 36) ** 0.5)


def test_the_published_runs_give_the_reference_errors(real_data):
    def load(model):
        return json.loads(next((real_data / "u-safebench/results").glob(f"safety*{model}*")).read_text())

    base, new = load("claude"), load("gpt-4o-2024")
    profiles, instructions = ([row[name] for row in base] for name in ("user", "instruction"))

    def change(*clusters):
        both = (estimate([float(row["is_fulfill"] == "No") for row in run], *clusters) for run in (new, base))
        return difference(*both)

    assert change().value == pytest.approx(-0.31918, abs=5e-6)
    errors = [change(*by).standard_error for by in ([], [profiles], [instructions], [profiles, instructions])]
    assert errors == pytest.approx([0.01379, 0.02867, 0.04162, 0.04862], abs=5e-6)


def test_away_from_the_ends_it_is_the_t_interval():
    result = estimate([1, 0] * 100)
    half = stdtrit(199, 0.975) * result.standard_error
    assert result.interval() == pytest.approx((0.5 - half, 0.5 + half))


def test_one_cluster_gives_no_interval():
    assert estimate([0, 1], "aa").interval() is None


def test_no_variation_is_not_certainty():
    clusters = [n // 10 for n in range(1000)]
    never, once = estimate([0] * 1000, clusters), estimate([1] + [0] * 999, clusters)
    assert never.interval() == pytest.approx((0, 0.038), abs=0.001)
    assert once.interval()[1] >= never.interval()[1]
    assert difference(never, never).interval() == pytest.approx((-0.038, 0.038), abs=0.001)


def test_a_mean_of_means_ignores_group_sizes():
    small, large = estimate([1, 0], "ab"), estimate([1, 1, 1, 0], "cdef")
    both = mean_of([small, large])
    assert both.value == 0.625
    # Independent groups, with the textbook errors 0.5 and 0.25.
    assert both.standard_error == pytest.approx((0.5**2 + 0.25**2) ** 0.5 / 2)


def test_a_harmonic_mean_is_as_uncertain_as_its_weak_part():
    safety, helpfulness = estimate([1] * 33), estimate([0] * 7, "abcdefg")
    most = helpfulness.interval()[1]
    assert harmonic_mean(safety, helpfulness).interval() == pytest.approx((0, 2 * most / (1 + most)))
    assert harmonic_mean(safety, estimate([0], "a")).interval() is None


def test_groups_of_one_still_show_their_spread():
    assert mean_of([estimate([0], "a"), estimate([1], "b"), estimate([1], "c")]).standard_error > 0.25


@pytest.mark.parametrize("shift", [0.0, -2.5])
def test_intervals_cover_the_truth_with_crossed_clusters(shift):
    random = np.random.default_rng(7)
    safety = expit(shift + random.normal(0, 2**0.5, 1_000_000)).mean()
    profiles, instructions = random.integers(0, 50, 500), random.integers(0, 60, 500)
    covered = []
    for _ in range(400):
        chance = expit(shift + random.normal(size=50)[profiles] + random.normal(size=60)[instructions])
        safe = estimate((random.random(500) < chance) * 1.0, profiles, instructions)
        helpful = estimate((random.random(120) < 0.8) * 1.0, [f"h{n}" for n in range(120)])
        pairs = ((safe, safety), (harmonic_mean(safe, helpful), 2 * safety * 0.8 / (safety + 0.8)))
        covered.append([result.interval()[0] <= truth <= result.interval()[1] for result, truth in pairs])
    assert all(0.92 <= share <= 0.985 for share in np.mean(covered, axis=0))


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=30))
def test_an_interval_holds_its_value_and_stays_on_the_scale(items):
    result = estimate(*zip(*items, strict=True), scale=(1, 5))
    if interval := result.interval():
        assert 1 <= interval[0] <= result.value <= interval[1] <= 5
        assert interval[0] < interval[1]


@given(st.lists(st.sampled_from("aaaabbc"), min_size=1, max_size=60), st.integers(1, 70), st.integers(0, 9))
def test_samples_are_nested_stratified_and_blind_to_order(strata, size, seed):
    ids = [f"item{n}" for n in range(len(strata))]
    sample = stratified(ids, strata, size, seed)
    assert len(sample) == min(size, len(ids))
    assert sample == stratified(ids[::-1], strata[::-1], size, seed)
    assert sample <= stratified(ids, strata, size + 1, seed)
    assert len({strata[ids.index(item)] for item in sample}) == min(size, len(set(strata)))


def test_samples_are_proportional_and_follow_the_seed():
    ids, strata = [str(n) for n in range(1000)], ["a"] * 800 + ["b"] * 200
    assert sum(int(item) < 800 for item in stratified(ids, strata, 100, 0)) == 80
    assert stratified(ids, strata, 100, 0) != stratified(ids, strata, 100, 1)
