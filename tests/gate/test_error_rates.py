"""The quick version of perf/gate.py."""

import pytest

from perf.gate import early_nights, means, whole_nights


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "flipping", "passes"), [("120 cases", 0.2, 0.85), ("600 cases", 0.05, 0.9)])
def test_noise_raises_no_alarm_and_ten_points_are_seen_either_way(suite, flipping, passes):
    shares = {
        name: share for name, (share, _) in means(whole_nights(suite, flipping, seed) for seed in range(20)).items()
    }
    assert shares["unchanged: false alarm"] == shares["unchanged: anything called improved"] == 0
    assert shares["unchanged: passes"] >= passes
    assert min(shares["10 points lost: caught"], shares["10 points gained: improved"]) >= 0.9


@pytest.mark.slow
def test_stopping_early_saves_calls_and_names_what_a_whole_night_does():
    shares = {
        name: share
        for name, (share, _) in means(early_nights("U-SafeBench v1.1", 0.05, seed) for seed in range(6)).items()
    }
    assert shares["healthy: share of the answers"] < 0.45
    assert shares["collapsed group: then so does one that stops early"] == shares["10 points lost: caught"] == 1
