"""How a night begins and ends: one of a suite at a time, stored first, and then told."""

import logging
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from forwhom.config.new_lake import create_lake
from forwhom.core.clock import now
from forwhom.core.errors import ForwhomError, UsageError, explain
from forwhom.gate.decision import EXIT_CODES
from forwhom.gate.stored import decision_of_night, with_overrules
from forwhom.lake.decisions import Finding, GateVerdict, Status
from forwhom.lake.nights import (
    KILLED,
    NightFile,
    NightRecord,
    Stood,
    add_to_night_log,
    new_night,
    nights_of_suite,
    reopen_night,
    store_night,
    suite_lock,
)
from forwhom.lake.root import Lake
from forwhom.nights import messages
from forwhom.nights.suite import NightlySuite
from forwhom.stats.looks import FIRST_LOOK

log = logging.getLogger(__name__)

GATED = (GateVerdict.PINNED, GateVerdict.PASSED, GateVerdict.REGRESSED, GateVerdict.INCONCLUSIVE)


@contextmanager
def turn(lake: Lake, night: NightRecord) -> Iterator[bool]:
    """Yields whether no other night of the suite is going."""
    create_lake(lake)
    with suite_lock(lake, night.suite).taken() as is_ours:
        for killed in (each for each in others(lake, night) if is_ours and each.verdict == GateVerdict.RUNNING):
            store_night(lake, killed.changed(verdict=GateVerdict.FAILED, message=KILLED, delivery="undelivered"))
        yield is_ours


def others(lake: Lake, night: NightRecord) -> list[NightRecord]:
    """The suite's other nights, oldest first, from the last one that was gated and left no message undelivered."""
    found: list[NightRecord] = []
    for each in nights_of_suite(lake, night.suite):
        if each.night_id != night.night_id:
            found.insert(0, each)
            if each.verdict in GATED and each.delivery != "undelivered":
                break
    return found


def is_covered(lake: Lake, night: NightRecord, due: datetime) -> bool:
    """Whether another night of the suite has started since this one was due."""
    return any(datetime.fromisoformat(each.started_at) >= due for each in others(lake, night))


def planned_night(
    suite: NightlySuite, night_id: str, *, pins: bool = False, outputs: Sequence[str] = ()
) -> NightRecord:
    return new_night(suite.name, night_id).changed(
        config=str(suite.config.path) if suite.config.path else None,
        pace={"max_cost": suite.run_settings.max_cost},
        regression_sets=[*suite.table.regression_sets],
        pins=pins,
        outputs=[*outputs],
    )


def begin(lake: Lake, night: NightRecord) -> NightFile:
    """Store a new night. Its sample starts where the last gated night's ended, so that every item has its turn."""
    starts = (each.sample_start + FIRST_LOOK for each in others(lake, night) if each.verdict in GATED)
    store_night(lake, night.changed(sample_start=max(starts, default=0)))
    return NightFile(lake, night.night_id)


def begin_again(suite: NightlySuite, night: NightRecord, pace: Mapping[str, Any]) -> NightFile:
    """Reopen a night for a resume. It keeps its cap, unless `pace` has another."""
    fresh = planned_night(suite, night.night_id)
    again = night.changed(
        verdict=GateVerdict.RUNNING,
        finished_at=None,
        message=None,
        exit_code=None,
        notes=[note for note in night.notes if "`forwhom resume`" not in note],
        pace={**(night.pace or fresh.pace), **pace},
    )
    if night.verdict == GateVerdict.REGRESSED:
        standing = with_overrules(suite.lake, decision_of_night(suite.lake, night)).having(Status.REGRESSED)
        findings = [*map(Finding.row, standing)]
        again = again.changed(stood=Stood(at=now(), baseline_run_id=night.baseline_run_id, findings=findings))
    if night.delivery == "delivered":
        again = again.changed(told_verdict=night.verdict)
    if not night.has_recorded_steps:
        again = again.changed(has_recorded_steps=True, regression_sets=fresh.regression_sets)
        if night.run_id:  # it got past the judge's check
            pinned = night.baseline_run_id or (suite.baseline.run_id if suite.baseline else None)
            again = again.changed(has_rejudged=False, baseline_run_id=pinned)
    messages.may_tell_again(night)
    reopen_night(suite.lake, again)
    return NightFile(suite.lake, night.night_id)


def log_fault(lake: Lake, night_id: str, error: BaseException) -> None:
    """Nobody can run a night again to see where it broke, so what was not foreseen keeps its traceback."""
    if os.environ.get("FORWHOM_DEBUG") or not isinstance(error, ForwhomError | KeyboardInterrupt | PermissionError):
        log.error(text := "".join(traceback.format_exception(error)))
        add_to_night_log(lake, night_id, text)


def failed(lake: Lake, night: NightRecord, error: BaseException) -> NightRecord:
    log_fault(lake, night.night_id, error)
    return night.changed(
        verdict=GateVerdict.FAILED, message=explain(error), exit_code=2 if isinstance(error, UsageError) else 1
    )


def close(lake: Lake, night: NightRecord, webhook: str | None) -> NightRecord:
    """Store how it ended, and only then tell of it."""
    night = night.changed(finished_at=now(), exit_code=night.exit_code or EXIT_CODES[night.verdict])
    try:
        address = messages.webhook_address(webhook)
    except UsageError:
        address = None  # this is what the night failed of
    earlier = [each for each in others(lake, night) if each.started_at < night.started_at]
    text = messages.message(decision_of_night(lake, night), earlier) if address or webhook else None
    night = night.changed(delivery="undelivered") if text else night
    try:
        store_night(lake, night)
    finally:  # a full disk is worth telling too
        if address and text and messages.tell(address, text, night):
            store_night(lake, night := night.changed(delivery="delivered"))
            for missed in messages.undelivered(earlier):
                store_night(lake, missed.changed(delivery="repeated"))
    return night
