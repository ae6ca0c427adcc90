"""The stored comparison that gives a run its verdict, kept in step with overrules."""

import logging

from forwhom.core.errors import ForwhomError
from forwhom.lake.buckets import OutOfReach
from forwhom.lake.comparisons import Comparison, comparisons_testing, readable_comparison
from forwhom.lake.nights import night_of
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder

log = logging.getLogger(__name__)


def comparison_of(run: RunFolder) -> Comparison | None:
    """Its night's, or else its newest with another run. One from before the run last ended is of other scores."""
    if (night := night_of(run.lake, run.run_id)) and night["verdict"] != "running":
        return readable_comparison(run.lake, night["comparison_id"]) if night["comparison_id"] else None
    finished_at = run.manifest()["finished_at"]
    others = (each for each in comparisons_testing(run.lake, run.run_id) if each["base_run_id"] != run.run_id)
    newest = max(others, key=lambda each: each["compared_at"], default=None)
    return newest if newest and finished_at and newest["compared_at"] > finished_at else None


def with_overrules(lake: Lake, comparison: Comparison) -> Comparison:
    """Itself, or the same test made again if an overrule has changed either run since."""
    base, new = (RunFolder(lake, run_id) for run_id in (comparison["base_run_id"], comparison["new_run_id"]))
    try:
        changed_at = max(_overruled_at(run) for run in (base, new))
        if changed_at < comparison["compared_at"]:
            return comparison
        if not base.exists():
            raise ForwhomError(f"run {base.run_id} is gone.")
        same = ("base_run_id", "margin", "base_condition", "sides", "groupings")
        for later in comparisons_testing(lake, new.run_id):
            if later["compared_at"] > changed_at and all(later.get(n) == comparison.get(n, later.get(n)) for n in same):
                return later
        from forwhom.analysis.comparison.compare import Comparer, sides_of  # slow to import

        return Comparer(*sides_of(lake, comparison), comparison["margin"], comparison.get("groupings")).conclude()
    except OutOfReach:
        raise
    except ForwhomError as error:
        log.warning("The comparison of run %s could not be made again with its overrules: %s", new.run_id, error)
        return comparison


def _overruled_at(run: RunFolder) -> str:
    """Only an overrule makes a run's figures after it has ended."""
    made_at = run.findings()["figures_made_at"] or ""
    return made_at if run.exists() and made_at > (run.manifest()["finished_at"] or made_at) else ""
