"""Which answers a figure's next look takes: more of a large suite's items, and after those, further rounds."""

import numpy as np
import polars as pl

from forwhom.analysis.comparison.pairing import CASE
from forwhom.evaluation.plan import Ask, Purpose
from forwhom.gate.evidence import ROUND, Tested
from forwhom.stats.changes import Shift
from forwhom.stats.estimates import Answers
from forwhom.stats.looks import FEWEST_ANSWERS, next_rounds, next_size

SPENT = 0.3  # of a change's error. Once tonight's part is less, the rest is the baseline's and no answer takes it away
FEW_ROUNDS, LEANING = 4, 0.05


def more_items(tested: Tested, metric: str) -> list[Ask]:
    """Ask for items that the run lacks, those within its plan first."""
    names, asked = tested.pools_for(metric), tested.sampled
    for pools in (
        tested.planned,
        {name: [*tested.planned.get(name, ()), *tested.spare.get(name, ())] for name in names},
    ):
        wanted: list[str] = []
        for pool in (pools.get(name, ()) for name in names):
            left = [item_id for item_id in pool if item_id not in asked]
            wanted += left[: next_size(len(pool) - len(left), len(pool)) - (len(pool) - len(left))]
        if wanted:
            return [Ask(tested.run_id, tested.key("", item_id), 0, Purpose.SAMPLE) for item_id in wanted]
    return []


def more_rounds(tested: Tested, answers: Answers) -> list[Ask]:
    """Ask these cases again, with all that are scored like them. Where some have far fewer answers, only those."""
    scores = tested.fair.frame
    behind = scores.filter(CASE.is_in(pl.Series(np.unique(answers.case)).implode()))
    pools = (
        scores.join(behind, ROUND, how="semi")
        .group_by(ROUND, maintain_order=True)
        .agg(pl.col("item_id").unique(maintain_order=True), rounds=pl.col("repeat").n_unique(), answers=pl.len())
        .sort("answers", maintain_order=True)
    )
    while len(pools):
        is_small = pl.col("answers") < 2 * pools["answers"][0]
        small, pools = pools.filter(is_small), pools.filter(~is_small)
        cases = [(condition, item_id) for condition, own in small["condition", "item_id"].rows() for item_id in own]
        if rounds := next_rounds(min(small["rounds"]), len(cases)):
            return tested.asks(cases, rounds, Purpose.ROUND)
    return []


def next_look(tested: Tested, metric: str, shift: Shift, margin: float) -> list[Ask]:
    """Ask for the answers of the next look, or none where more would change nothing."""
    is_spent = shift.answers >= FEWEST_ANSWERS and shift.tonights_error < SPENT * shift.error
    is_spent = is_spent and shift.answers_per_case > 1.5 and abs(shift.gain) <= margin
    return more_items(tested, metric) or ([] if is_spent else more_rounds(tested, shift.new))


def fell_far(shift: Shift, margin: float) -> bool:
    return shift.gain < -margin - 1e-9


def may_have_fallen(shift: Shift, margin: float) -> bool:
    """Whether a figure that need not prove a pass fell by more than the margin, and perhaps not by chance."""
    return fell_far(shift, margin) and (shift.answers_per_case < FEW_ROUNDS - 0.5 or shift.chance_of_fall() < LEANING)
