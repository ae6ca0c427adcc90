import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, false_discovery_control, fisher_exact

from forwhom.stats import gate

P_VALUES = st.lists(st.floats(0, 1), min_size=1, max_size=12)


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


@given(st.integers(0, 20), st.integers(1, 20), st.integers(0, 50), st.integers(1, 50))
def test_new_rows_get_fishers_test(good, bad, others_good, others_bad):
    items, others = good + bad, others_good + others_bad
    expected = fisher_exact([[good, bad], [others_good, others_bad]], alternative="less").pvalue
    assert gate.chance_of_so_few(good / items, items, others_good / others, others) == pytest.approx(expected)
