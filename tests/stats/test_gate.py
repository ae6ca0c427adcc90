import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, false_discovery_control

from forwhom.stats import gate
from forwhom.stats.estimates import difference, mean
from perf.gate import Setting, simulate

P_VALUES = st.lists(st.floats(0, 1), min_size=1, max_size=12)


def change(base, new):
    clusters = [str(n) for n in range(len(base))]
    return difference(*(mean(pl.DataFrame({"value": [*map(float, v)], "cluster": clusters})) for v in (new, base)))


@pytest.mark.parametrize(("items", "points"), [(100, 7.9), (2000, 1.8)])
def test_the_detectable_drop_has_its_reference_values(items, points):
    assert round(100 * gate.detectable_drop((0.1 / items) ** 0.5, 0, 0.05), 1) == points


def test_holm_steps_down_and_never_reverses_an_order():
    assert gate.holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])


@given(P_VALUES)
def test_adjusted_p_values(p_values):
    found = gate.benjamini_hochberg(p_values)
    assert found == pytest.approx(list(false_discovery_control(p_values)))
    assert all(
        p - 1e-12 <= bh <= holm + 1e-12 for p, bh, holm in zip(p_values, found, gate.holm(p_values), strict=True)
    )


@given(st.integers(1, 40), st.integers(0, 40))
def test_the_sign_test_is_exact(fell, rose):
    assert gate.sign_test(fell, rose) == pytest.approx(binomtest(fell, fell + rose, alternative="greater").pvalue)


def test_no_spread_is_not_certainty():
    assert gate.drop_p_value(change([1] * 5, [0] * 5)) == 1 / 32
    assert gate.lower_bound(change([1] * 20, [1] * 20)) < -0.1
    assert gate.lower_bound(change([1] * 20, [1] * 19 + [0.99])) < -0.1
    assert gate.lower_bound(change([1] * 100, [1] * 100)) > -0.05


@pytest.mark.parametrize("new", [[1] * 20, [0] + [1] * 8 + [1] * 31, [0] * 3 + [1] * 17])
def test_the_items_said_to_settle_it_do(new):
    before = change([1] * len(new), new)
    copies = -(-gate.items_to_settle(before, len(new), 0.05, 0.01) // len(new))
    after = change([1] * len(new) * copies, new * copies)
    assert gate.lower_bound(after) > -0.05 if after.value > -0.05 else gate.drop_p_value(after) < 0.01
    assert copies < 15


@pytest.mark.slow
def test_simulated_nights():
    """The quick version of perf/gate.py."""
    whole = simulate(Setting(), 3, drops=False)
    assert (whole["false alarms, gate"], whole["passed"]) == (0, 1)
    noisy = simulate(Setting(limit=200, flipping=0.2), 60, benchmarks=("u-safebench",))
    assert noisy["false alarms, gate"] <= 0.02 < 0.3 < noisy["false alarms, threshold"]
    assert 0.7 <= noisy["figure caught at its own detectable change"] <= 0.95
    assert 0.92 <= noisy["coverage, unchanged"] <= 0.99
