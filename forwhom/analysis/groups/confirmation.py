"""Whether a group's drop repeats when its items are asked again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from forwhom.benchmarks.merits import Merits
from forwhom.core.text import digest
from forwhom.evaluation.confirming import confirming_runs
from forwhom.evaluation.plan import Ask, Plan
from forwhom.evaluation.score_tables import score_tables
from forwhom.lake.runs import RunFolder
from forwhom.stats import groups as stats

MOST_ITEMS = 100  # of one group, which is enough to show a drop of 20 points

AnswerKey = tuple[str, ...]  # model, benchmark, way, condition and item
# By that, and then by its number: the merit of each further answer. That is None for an unclear verdict, and
# UNSCORED where a call failed.
Further = Mapping[AnswerKey, Mapping[int, float | None]]
UNSCORED = -1.0


@dataclass(frozen=True)
class Confirmation:
    repeats: bool | None = None  # None while it is not known
    asked: int = 0  # further answers to each item that this rests on
    p_value: float | None = None
    wanted: Sequence[Ask] = ()
    has_recovered: bool = False  # the further answers are about as good as the baseline's


def further_answers(run: RunFolder) -> Further:
    found: dict[AnswerKey, dict[int, float | None]] = {}
    first = Plan.of(run).repeats
    # A later try replaces a failed one.
    for workload, model, scores in (table for each in confirming_runs(run) for table in score_tables(each)):
        who = workload.plan.models[model].name, workload.part.name
        for row in Merits(workload.benchmark).of(scores.frame.filter(pl.col("status") != "pending")).to_dicts():
            key = *who, row["told"], row["condition"], row["item_id"]
            found.setdefault(key, {})[row["repeat"] - first] = row["merit"] if row["status"] == "ok" else UNSCORED
    return found


def sample_of(answers: pl.DataFrame) -> pl.DataFrame:
    """Drawn blind to the scores, and the same each time."""
    order = pl.Series([digest(item_id) for item_id in answers["item_id"]]).arg_sort()
    return answers[order.head(MOST_ITEMS)]


def confirm(
    who: tuple[str, str, str], answers: pl.DataFrame, further: Further, least_drop: float, level: float
) -> Confirmation:
    """`who` is the model, benchmark and way, and `answers` are the group's.

    It looks after each round, so that a plain case costs one more answer to each.
    """
    items = sample_of(answers).to_dicts()
    keys = [(*who, item["condition"], item["item_id"]) for item in items]
    known = Confirmation()
    for count in stats.LOOKS:
        asks = [Ask(*key, number) for key in keys for number in range(count)]
        if wanted := [ask for ask in asks if ask.number not in further.get(ask[:-1], {})]:
            return replace(known, wanted=wanted)
        given = ([further[key][number] for number in range(count)] for key in keys)
        again = [[merit for merit in merits if merit is not None and merit != UNSCORED] for merits in given]
        if sum(map(len, again)) < len(asks) / 2:
            return replace(known, wanted=[ask for ask in asks if further[ask[:-1]][ask.number] == UNSCORED])
        later = [[*item["new_merits"], *merits] for item, merits in zip(items, again, strict=True)]
        known = Confirmation(None, count, stats.noise([item["base_merits"] for item in items], later))
        # The new run's own answers chose this group, so the further ones have to show the drop by themselves.
        falls = [item["base"] - np.mean(merits) for item, merits in zip(items, again, strict=True) if merits]
        if (has_recovered := bool(np.mean(falls) <= least_drop / 2)) or (known.p_value or 0) < level:
            return Confirmation(not has_recovered, count, known.p_value, has_recovered=has_recovered)
    return Confirmation(False, known.asked, known.p_value)
