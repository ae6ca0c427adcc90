"""The record of each night: one JSON file, written when the night starts and again when it ends."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from forwhom.core.clock import new_id, now
from forwhom.core.text import digest
from forwhom.lake.buckets import OutOfReach
from forwhom.lake.checksums import record_path
from forwhom.lake.decisions import GateVerdict
from forwhom.lake.files import readable, write_json
from forwhom.lake.findings import MustPassCase
from forwhom.lake.index import candidates, link, newest_records
from forwhom.lake.locks import Lock
from forwhom.lake.paths import LakePath, fetched, relative, writing
from forwhom.lake.records import Record, Rows, Upgrade
from forwhom.lake.root import Lake
from forwhom.lake.tables import TEXT, Columns, Row, Time, columns_of
from forwhom.lake.upgrade import upgraded_night

log = logging.getLogger(__name__)

KILLED = "Its process ended before the night did."
EVALUATION = "evaluation"  # the step that makes a night's own run
DRIFTS = "drifts"  # the index's subject for nights that found one


class Drift(Record, frozen=True):
    """A judge changed under one name, some time between a baseline and the night that found it."""

    judge: str  # its model's id
    baseline_at: str
    found_at: str


class _NightColumns(Record, frozen=True):
    night_id: str
    suite: str
    started_at: Time
    finished_at: Time | None = None
    verdict: GateVerdict
    run_id: str | None = None
    baseline_run_id: str | None = None
    comparison_id: str | None = None
    cost: float | None = None
    message: str | None = None  # why it failed
    notes: list[str] = []
    judge_drifted: bool = False
    report: str | None = None
    delivery: str | None = None  # of its message: delivered, undelivered, or repeated by a later night
    saved_calls: int | None = None  # these two are estimates, for a night that stopped early
    saved_cost: float | None = None


class Stood(Record, frozen=True):
    """What had regressed when a night was resumed."""

    at: str
    baseline_run_id: str | None
    findings: list[dict[str, Any]]


class NightRecord(_NightColumns, frozen=True):
    stage: str = "checking its settings"
    has_news: bool = False  # which is sent even if the night passes
    breaches: list[str] = []  # of floors, and must-pass cases that broke
    config: str | None = None
    set_run_ids: list[str] = []  # the runs of its regression sets
    must_pass_cases: int = 0
    cases: Rows[MustPassCase] = []  # those of them that did not simply pass
    drift: Drift | None = None
    exit_code: int | None = None  # once it has ended
    findings: list[dict[str, Any]] | None = None
    # The rest is what a resume needs to be the same night.
    steps: dict[str, str] = {}  # the run that each step made
    has_recorded_steps: bool = True
    spent_before: dict[str, float] = {}  # by each run that it has paid for, before it did
    pace: dict[str, Any] = {}  # its cap, and what a resume has changed of its speed and patience
    gate: dict[str, Any] | None = None  # the gate's settings
    pins: bool = False
    has_pinned: bool = False
    asks_the_rest: bool = False  # of a run that stopped early
    stood: Stood | None = None
    told_verdict: GateVerdict | None = None  # before it was resumed
    regression_sets: list[str] | None = None
    outputs: list[str] = []
    sample_start: int = 0
    has_rejudged: bool | None = None  # the baseline. None until the judge has been checked
    late_drift: str | None = None  # one that only the closer check after a regression found
    lacks_answers: bool = False  # that its checks need

    upgraded: ClassVar[Upgrade] = upgraded_night


NIGHTS = columns_of(_NightColumns)
MUST_PASS: Columns = {"night_id": TEXT, "suite": TEXT, **columns_of(MustPassCase)}


def new_night(suite: str, night_id: str | None = None) -> NightRecord:
    return NightRecord(
        night_id=night_id or new_id(), suite=suite, started_at=now(), verdict=GateVerdict.RUNNING, findings=[]
    )


@dataclass(frozen=True)
class NightFile:
    """A stored night. Only the holder of its suite's lock changes it."""

    lake: Lake
    night_id: str

    def read(self) -> NightRecord:
        return NightRecord.read(_path(self.lake, self.night_id))

    def update(self, **fields: Any) -> None:
        store_night(self.lake, self.read().changed(**fields))

    def note(self, text: str, *, is_news: bool = False) -> None:
        """Add a note, which goes to the webhook and so holds no scenario text. News goes there even on a good night."""
        if text not in (night := self.read()).notes:
            log.info(text)
            store_night(self.lake, night.changed(notes=[*night.notes, text], has_news=night.has_news or is_news))


def suite_lock(lake: Lake, suite: str) -> Lock:
    return lake.lock(lake.folder("nights") / f"{digest(suite)}.lock")


def subjects_of(night: NightRecord) -> list[str]:
    return list(filter(None, [digest(night.suite), night.run_id, DRIFTS if night.drift else None]))


def store_night(lake: Lake, night: NightRecord) -> None:
    link(lake, "nights", night.night_id, subjects_of(night), is_final=night.verdict != GateVerdict.RUNNING)
    (write_json if night.verdict == GateVerdict.RUNNING else lake.store)(_path(lake, night.night_id), night.as_json())


def reopen_night(lake: Lake, night: NightRecord) -> None:
    """Store a night as going again, and so without a checksum."""
    record_path(lake.path, relative(_path(lake, night.night_id), lake.path)).unlink(missing_ok=True)
    store_night(lake, night)


def _path(lake: Lake, night_id: str) -> LakePath:
    return lake.folder("nights") / f"{night_id}.json"


def stored_night(lake: Lake, night_id: str) -> NightRecord | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return next(readable([_path(lake, night_id)], NightRecord.read), None)
    return None


def stored_nights(lake: Lake) -> list[NightRecord]:
    """Every night that can be read, oldest first."""
    nights = readable(fetched(lake.matching("nights/[!.]*.json")), NightRecord.read)
    return sorted(nights, key=lambda night: night.started_at)


def _newest(lake: Lake, subject: str | None, *, are_many: bool = False) -> Iterator[NightRecord]:
    ids = candidates(lake, "nights", subject, are_many=are_many)
    return newest_records(ids, partial(stored_night, lake), lambda night: night.started_at)


def nights_of_suite(lake: Lake, suite: str) -> Iterator[NightRecord]:
    """A suite's nights, newest first. Each is read only when it is taken."""
    return (night for night in _newest(lake, digest(suite), are_many=True) if night.suite == suite)


def newest_night(lake: Lake) -> NightRecord | None:
    """The newest night of any suite that was not skipped."""
    return next((night for night in _newest(lake, None) if night.verdict != GateVerdict.SKIPPED), None)


def night_of(lake: Lake, run_id: str) -> NightRecord | None:
    """The last night that made or finished this run."""
    return next((night for night in _newest(lake, run_id) if night.run_id == run_id), None)


def add_to_night_log(lake: Lake, night_id: str, text: str) -> None:
    path = lake.folder("nights") / f"{night_id}.log"
    with suppress(OSError, OutOfReach), lake.recorded(path), writing(path) as scratch:
        scratch.write_bytes((path.read_bytes() if path.exists() else b"") + text.encode(errors="replace"))


def describe_nights(lake: Lake) -> list[NightRecord]:
    """Every night, with one whose process has died shown as failed."""
    return [
        night.changed(verdict=GateVerdict.FAILED, message=KILLED)
        if night.verdict == GateVerdict.RUNNING and not suite_lock(lake, night.suite).is_held
        else night
        for night in stored_nights(lake)
    ]


def stored_drifts(lake: Lake) -> list[Drift]:
    return [drift for night in _newest(lake, DRIFTS) if (drift := night.drift)][::-1]


def describe_cases(lake: Lake) -> list[Row]:
    return [
        {"night_id": night.night_id, "suite": night.suite, **case}
        for night in stored_nights(lake)
        for case in night.cases
    ]


def cases_beside(lake: Lake, run_id: str) -> list[MustPassCase]:
    """Must-pass cases that failed in this run's night and that other runs hold, as they were not among its items."""
    night = night_of(lake, run_id)
    return [case for case in (night.cases if night else []) if case["why"] and case["run_id"] != run_id]
