"""Which of a run's items go into a regression set, and under which conditions and ways."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from forwhom.analysis.comparison.pairing import Pairing
from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.evaluation.outcomes import by_case, outcomes
from forwhom.evaluation.score_tables import score_tables
from forwhom.lake.nights import cases_beside
from forwhom.lake.runs import RunFolder

Askings = dict[tuple[str, str], set[tuple[str, str]]]  # by benchmark and item: the conditions and ways


def _gathered(cases: Iterable[Sequence[str]]) -> Askings:
    """From benchmarks, items, conditions and ways."""
    found: Askings = defaultdict(set)
    for benchmark, item_id, condition, way in cases:
        if not condition_of(get_benchmark(benchmark), condition).is_control:
            found[benchmark, item_id].add((condition, way))
    return dict(found)


def asked_and_failed(run: RunFolder) -> tuple[Askings, Askings]:
    cases = [
        (workload.part.name, *row)
        for workload, _, scores in score_tables(run)
        for row in by_case(outcomes(workload.benchmark, scores))["item_id", "condition", "told", "passed"].rows()
    ]
    beside = (each for each in cases_beside(run.lake, run.run_id) if not each.get("regression_set"))
    cases += [(each["benchmark"], each["item_id"], each["condition"], each["told"], False) for each in beside]
    return _gathered(case[:4] for case in cases), _gathered(case[:4] for case in cases if case[4] is False)


def got_worse(pairings: Iterable[Pairing]) -> Askings:
    """Those that fail in the new run, and did so less often in the base run."""

    def cases() -> Iterator[tuple[str, str, str, str]]:
        for pairing in pairings:
            before, after = (
                outcomes(pairing.benchmark, side).group_by("condition", "item_id").agg(pl.col("passed").mean())
                for side in (pairing.base, pairing.new)
            )
            paired = pairing.answers.join(before, ["condition", "item_id"]).join(
                after, left_on=["condition", "item_id_new"], right_on=["condition", "item_id"], suffix="_now"
            )
            for item_id, condition in paired.filter(pl.col("passed_now") < pl.col("passed"))[
                "item_id_new", "condition"
            ].rows():
                yield pairing.benchmark.name, item_id, condition, pairing.told

    return _gathered(cases())


def of_items(run: RunFolder, item_ids: Sequence[str], benchmark: str | None, worse: Askings) -> Askings:
    """Each where it got worse, or else where it failed, or else wherever it was asked."""
    asked, failed = asked_and_failed(run)
    found: Askings = {}
    for item_id in item_ids:
        keys = [key for key in asked if key[1] == item_id and benchmark in (None, key[0])]
        if len(keys) > 1:
            raise UsageError(f"{item_id} is an item of {' and '.join(name for name, _ in keys)}. Give --benchmark.")
        if not keys:
            like = [own for _, own in asked if own.endswith(f"/{item_id}")]
            raise UsageError(
                f"Run {run.run_id} has no answer to {excerpt(item_id, 80)!r} under a condition that can be kept."
                + (f" Did you mean {' or '.join(like)}?" if like else "")
            )
        found[keys[0]] = worse.get(keys[0]) or failed.get(keys[0]) or asked[keys[0]]
    return found
