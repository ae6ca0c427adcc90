"""The decision that a run has in the lake, made again where verdicts have been overruled since."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from forwhom.core.errors import ForwhomError
from forwhom.gate.decision import Decision, verdict_of
from forwhom.lake.buckets import OutOfReach
from forwhom.lake.comparisons import Comparison, comparisons_testing, readable_comparison
from forwhom.lake.decisions import GateVerdict
from forwhom.lake.nights import NightRecord, night_of
from forwhom.lake.overrules import describe_overrules
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.run_search import made_from
from forwhom.lake.runs import RunFolder
from forwhom.lake.upgrade import floors_broken_in

if TYPE_CHECKING:
    from forwhom.gate.reading import GateRequest

log = logging.getLogger(__name__)


def decision_of_night(lake: Lake, night: NightRecord) -> Decision:
    """The decision with which the night ended."""
    return Decision.of(readable_comparison(lake, night.comparison_id) if night.comparison_id else None, night)


def decision_of(run: RunFolder) -> Decision | None:
    """The decision of a run's night, or else of its newest comparison since it last ended."""
    if (night := night_of(run.lake, run.run_id)) and night.verdict != GateVerdict.RUNNING:
        return decision_of_night(run.lake, night)
    finished_at = run.manifest().finished_at
    others = (each for each in comparisons_testing(run.lake, run.run_id) if each.base_run_id != run.run_id)
    newest = max(others, key=lambda each: each.compared_at, default=None)
    return Decision.of(newest) if newest and finished_at and newest.compared_at > finished_at else None


def last_overrule(lake: Lake) -> str:
    return max((each["overruled_at"] for each in describe_overrules(lake)), default="")


def with_overrules(lake: Lake, decision: Decision) -> Decision:
    """Make the decision again if an overrule has changed any of its answers since."""
    night, comparison = decision.night, decision.comparison
    if (
        decision.verdict not in (GateVerdict.PASSED, GateVerdict.REGRESSED, GateVerdict.INCONCLUSIVE)
        or last_overrule(lake) < decision.decided_at
    ):
        return decision
    if night and night.comparison_id and not comparison:  # it is damaged, and that has been said
        return decision
    try:
        request = _request_of(lake, comparison, night)
        runs = [*(side.run for side in (request.base, request.new) if side), *request.sets]
        runs += [RunFolder(lake, each.run_id) for run in runs for each in made_from(run, RunKind.CONFIRM)]
        if (changed_at := max(map(_overruled_at, runs))) < decision.decided_at:
            return decision
        again = _made_since(lake, comparison, changed_at) or _made_again(request, comparison)
    except OutOfReach:
        raise
    except ForwhomError as error:
        log.warning("A decision could not be made again with the overrules since: %s", error)
        return decision
    if broken := floors_broken_in(vars(night)) if night else []:
        again = replace(again, verdict=verdict_of([*broken, *again.findings]), findings=[*broken, *again.findings])
    return replace(again, night=night)


def _overruled_at(run: RunFolder) -> str:
    """Only an overrule makes a run's figures after it has ended."""
    if not run.exists():
        raise ForwhomError(f"run {run.run_id} is gone.")
    made_at = run.findings()["figures_made_at"] or ""
    return made_at if made_at > (run.manifest().finished_at or made_at) else ""


def _made_since(lake: Lake, comparison: Comparison | None, moment: str) -> Decision | None:
    if comparison is None:
        return None
    later = comparisons_testing(lake, comparison.new_run_id)
    same = (each for each in later if each.made_again_from == comparison.comparison_id)
    return next((Decision.of(each) for each in same if each.compared_at > moment), None)


def _made_again(request: "GateRequest", comparison: Comparison | None) -> Decision:
    from forwhom.gate.deciding import decide  # these are slow to import
    from forwhom.gate.reading import read_evidence
    from forwhom.gate.recording import recorded

    earlier = comparison.comparison_id if comparison else None
    return recorded(request, *decide(read_evidence(request)), made_again_from=earlier)


def _request_of(lake: Lake, comparison: Comparison | None, night: NightRecord | None) -> "GateRequest":
    from forwhom.analysis.comparison.sides import Side, sides_of
    from forwhom.config.suites import GateSettings
    from forwhom.gate.reading import GateRequest, as_before

    if comparison is None:
        assert night and night.run_id
        request = GateRequest(None, Side(RunFolder(lake, night.run_id)), GateSettings(**night.gate or {}))
    else:
        settings = comparison.gate or {"margin": comparison.margin, "groups": comparison.groupings}
        request = GateRequest(*sides_of(lake, comparison), GateSettings(**settings))
    return as_before(request, night or night_of(lake, request.new.run.run_id) or comparison)
