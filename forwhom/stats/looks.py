"""When a figure is looked at as its answers grow, and how strict each look is.

A large suite grows by cases, and then any suite by rounds, in which every case is asked again.
"""

from itertools import count
from math import ceil

FIRST_LOOK, GROWTH = 300, 1.5  # cases, and how many times as many each later look has
NEARLY_ALL = 0.8  # a look that would have more of the cases than this has them all
FEWEST_ANSWERS = 60  # behind a pass
MOST_ROUNDS, MOST_ANSWERS = 16, 2048  # asking ends once both are reached

# Standard errors between a passing figure and the margin. Every look has the same bound, as Pocock proposed, and a look
# at a sample has a stricter one, since it comes on top.
PASS_Z, SAMPLE_Z = 2.1, 2.6
ALARM_SHARE = 0.1  # of the rate of false alarms, for each look. At 0.2, simulated noisy suites reached the whole rate
BASELINE_ERROR = 0.25  # of the margin, to which a new baseline's own error is brought down


def next_size(asked: int, available: int) -> int:
    """How many of a suite's cases the next look has."""
    size = next(size for look in count() if (size := int(FIRST_LOOK * GROWTH**look)) > asked)
    return size if size <= NEARLY_ALL * available else available


def next_rounds(rounds: int, cases: int) -> int | None:
    """How many answers each case has at the next look, which skips those too small to pass. None after the last."""
    if rounds >= MOST_ROUNDS and rounds * cases >= MOST_ANSWERS:
        return None
    return next(more for doubling in count(1) if (more := rounds << doubling) * cases >= FEWEST_ANSWERS)


def answers_to_pass(variance: float, margin: float) -> int:
    """For an unchanged model to pass at about every other look. `variance` is that between answers to one case."""
    return max(ceil(variance / ((margin / PASS_Z) ** 2 - (BASELINE_ERROR * margin) ** 2)), FEWEST_ANSWERS)
