import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwhom.stats import gate, looks
from forwhom.stats.estimates import difference, mean


def sizes(available):
    found = [looks.next_size(0, available)]
    while found[-1] < available:
        found.append(looks.next_size(found[-1], available))
    return found


def test_the_looks_at_u_safebench():
    assert sizes(2296) == [300, 450, 675, 1012, 1518, 2296]
    assert sizes(491) == [300, 491]


@given(st.integers(1, 5_000_000))
def test_the_looks_spend_each_error_rate_exactly_once(available):
    levels = [looks.levels_at(size, available) for size in sizes(available)]
    assert sum(each.alarm for each in levels) == pytest.approx(gate.ALPHA)
    assert sum(1 - each.passing for each in levels) == pytest.approx(1 - gate.PASS_LEVEL)
    assert [each.is_early for each in levels] == [True] * (len(levels) - 1) + [False]


def test_a_dataset_too_small_for_an_early_look_gets_the_usual_gate():
    assert looks.levels_at(374, 374) == pytest.approx(looks.Levels()) == looks.levels_of({}, "safety")


def test_a_figure_of_two_headlines_takes_the_stricter_levels():
    both = {"safety": (450, 2296), "helpfulness": (491, 491)}
    assert looks.levels_of(both, "overall") == looks.levels_of(both, "safety") != looks.levels_of(both, "helpfulness")


def test_a_drop_of_the_margin_passes_a_first_look_no_more_often_than_it_may():
    """With a plain t bound it does, three times as often, since a sample with few falls also has little spread."""
    items, level = looks.FIRST_LOOK, looks.levels_at(looks.FIRST_LOOK, 2296).passing

    def passes(fell):
        values = [np.arange(items) >= count for count in (fell, 0)]
        change = difference(*(mean(pl.DataFrame({"value": each, "cluster": range(items)})) for each in values))
        return change.value - gate.reach(change, items, level) > -0.05

    most = max(filter(passes, range(15)))
    assert np.mean(np.random.default_rng(0).binomial(items, 0.05, 100_000) <= most) < 1 - level


def test_the_size_at_which_nine_healthy_nights_in_ten_pass():
    items = looks.items_to_pass(0.2, 0.05)
    changes = np.random.default_rng(0).choice([-1, 0, 1], (2000, items), p=[0.1, 0.8, 0.1])
    lowest = changes.mean(1) - 1.645 * changes.std(1, ddof=1) / items**0.5
    assert (items, np.mean(lowest > -0.05)) == (686, pytest.approx(0.9, abs=0.02))
