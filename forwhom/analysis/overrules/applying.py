"""Storing overrules, and making the figures of the runs that they change again."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import takewhile

import polars as pl

from forwhom.analysis.aggregation import store_figures
from forwhom.analysis.overrules.corrections import Correction, RunAnswers, withdrawal
from forwhom.core.errors import ForwhomError, UsageError
from forwhom.evaluation.overruled_scores import overruled_scores
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.workload import workloads
from forwhom.lake.buckets import OutOfReach
from forwhom.lake.nights import cases_beside
from forwhom.lake.overrules import Overrule, current_overrules, describe_overrules, store_overrules
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.run_search import find_run, newest_runs
from forwhom.lake.runs import RunFolder

log = logging.getLogger(__name__)

MOST_NAMED = 20  # bad rows


def overrules_for(lake: Lake, corrections: Sequence[Correction]) -> list[Overrule]:
    """Those that change anything. If any correction is wrong, it raises with every such one."""
    stored = {each["subject"]: each for each in current_overrules(lake)}
    item_ids = list({each.item_id for each in corrections})
    answers_of = cache(lambda name: RunAnswers(find_run(lake, name), item_ids))

    def holder(asked: Correction) -> RunAnswers:
        """The run named, or else the one in which its night asked that case."""
        own = answers_of(asked.run)
        beside = [] if own.has(asked.item_id) else cases_beside(lake, own.run.run_id)
        return next((answers_of(case["run_id"]) for case in beside if case["item_id"] == asked.item_id), own)

    made: dict[tuple[str, str], tuple[Correction, Overrule]] = {}  # by subject and metric
    current, problems = dict(stored), []
    for asked in corrections:
        try:
            if (overrule := _withdrawal_from_pruned_run(lake, asked, current)) is None:
                overrule = holder(asked).overrule(asked, stored if asked.score is None else current)
            if overrule is None:
                continue
            first, before = made.setdefault((overrule["subject"], overrule["metric"]), (asked, overrule))
            if before["value"] != overrule["value"]:
                raise UsageError(f"The same answer gets another score in {first.place}.")
            current[overrule["subject"]] = before
        except UsageError as error:
            problems.append(f"{asked.place}: {error}" if asked.place else str(error))
    if problems:
        more = [f"And {len(problems) - MOST_NAMED:,} more."] if len(problems) > MOST_NAMED else []
        raise UsageError(
            "\n".join([*problems[:MOST_NAMED], *more, *(["Nothing was overruled."] if len(corrections) > 1 else [])])
        )
    return [each for _, each in made.values() if not _repeats(current[each["subject"]], stored.get(each["subject"]))]


def _repeats(new: Overrule, stored: Overrule | None) -> bool:
    return stored is not None and all(new.get(n) == stored.get(n) for n in ("scores", "who", "reason", "since"))


def _withdrawal_from_pruned_run(lake: Lake, asked: Correction, current: dict[str, Overrule]) -> Overrule | None:
    if asked.score is not None or RunFolder(lake, asked.run).exists():
        return None
    own = (each for each in current.values() if each["run_id"] == asked.run and asked.is_about(dict(each)))
    found = [each for each in own if asked.metric in (None, each["metric"])]
    if len(found) > 1:
        raise UsageError(f"{asked.item_id} has several overrules. Choose with --metric, --condition or --repeat.")
    return withdrawal(found[0], asked) if found else None


def apply(lake: Lake, overrules: Sequence[Overrule]) -> list[RunFolder]:
    """Returns the runs whose scores changed."""
    if not overrules:
        return []
    return _refigure(lake, overrules, partial(store_overrules, lake, overrules))


def apply_stored(lake: Lake) -> list[RunFolder]:
    """For a lake into which runs or overrules were copied."""
    return _refigure(lake, stored, lambda: None) if (stored := describe_overrules(lake)) else []


def _refigure(lake: Lake, overrules: Sequence[Overrule], store: Callable[[], None]) -> list[RunFolder]:
    latest = {each["subject"]: each for each in (*current_overrules(lake), *overrules)}
    changed = dict(_changed_runs(lake, overrules, [each for each in latest.values() if each["value"] is not None]))
    with ExitStack() as locks:
        for run in changed:
            locks.enter_context(run.held())
        # A kill from here on leaves runs with no metrics, which `resume` makes again, and never with stale ones.
        for run in changed:
            run.remove_figures()
        store()
        for run, scores in changed.items():
            if run.manifest().coverage:
                store_figures(run)
            else:  # it was killed, and gets its figures when it is resumed
                run.overruled.write_if_any(scores)
    return list(changed)


def _changed_runs(
    lake: Lake, new: Sequence[Overrule], every: Sequence[Overrule]
) -> Iterator[tuple[RunFolder, pl.DataFrame]]:
    """With their overruled scores. A run that is going reads the overrules when it ends."""
    since, benchmarks = min(each["since"] for each in new), {each["benchmark"] for each in new}
    for manifest in reversed([*takewhile(lambda run: run.started_at >= since, newest_runs(lake))]):
        is_evaluation = manifest.kind.has_answers and manifest.status != RunStatus.RUNNING
        if not (is_evaluation and benchmarks & {*manifest.benchmarks}):
            continue
        run, holding = RunFolder(lake, manifest.run_id), [e for e in every if e["since"] <= manifest.started_at]
        try:
            run.require_whole()
            scores = pl.concat(overruled_scores(each, holding) for each in workloads(run, Plan.of(run)).values())
            if {*scores.rows()} != {tuple(row.values()) for row in run.overruled.rows()}:
                yield run, scores
        except OutOfReach:
            raise
        except ForwhomError as error:
            log.warning("The figures of run %s were not made again: %s", run.run_id, error)
