"""The record of each night: one JSON file, written when the night starts and again when it ends."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NotRequired, TypedDict, cast

from forwhom.core.clock import new_id, now
from forwhom.core.text import digest
from forwhom.lake.buckets import OutOfReach
from forwhom.lake.files import readable_json, write_json
from forwhom.lake.findings import MustPassCase
from forwhom.lake.index import candidates, link, newest_records
from forwhom.lake.locks import Lock
from forwhom.lake.paths import LakePath, fetched, writing
from forwhom.lake.root import Lake
from forwhom.lake.tables import TEXT, Columns, Row, Time, columns_of

KILLED = "Its process ended before the night did."
DRIFTS = "drifts"  # the index's subject for nights that found one


class Drift(TypedDict):
    """A judge changed under one name, some time between a baseline and the night that found it."""

    judge: str  # its model's id
    baseline_at: str
    found_at: str


class _NightColumns(TypedDict):
    night_id: str
    suite: str
    started_at: Time
    finished_at: Time | None
    verdict: str  # a comparison's; or running, pinned or skipped
    run_id: str | None
    baseline_run_id: str | None
    comparison_id: str | None
    cost: float | None
    message: str | None  # why it failed
    notes: list[str]
    judge_drifted: bool
    report: str | None
    delivery: str | None  # of its message: delivered, undelivered, or repeated by a later night
    saved_calls: int | None  # these two are estimates, for a night that stopped early
    saved_cost: float | None


class NightRecord(_NightColumns):
    stage: str
    has_news: bool  # which is sent even if the night passes
    breaches: list[str]  # of floors, and must-pass cases that broke
    config: str | None
    set_run_ids: NotRequired[list[str]]  # the runs of its regression sets
    must_pass_cases: NotRequired[int]
    cases: NotRequired[list[MustPassCase]]  # those of them that did not simply pass
    drift: NotRequired[Drift]
    exit_code: NotRequired[int]  # once it has ended


NIGHTS = columns_of(_NightColumns)
MUST_PASS: Columns = {"night_id": TEXT, "suite": TEXT, **columns_of(MustPassCase)}


def new_night(suite: str, night_id: str | None = None) -> NightRecord:
    return cast(NightRecord, dict.fromkeys([*NIGHTS, "config"])) | {
        "night_id": night_id or new_id(),
        "suite": suite,
        "started_at": now(),
        "verdict": "running",
        "stage": "checking its settings",
        "notes": [],
        "judge_drifted": False,
        "has_news": False,
        "breaches": [],
        "set_run_ids": [],
        "must_pass_cases": 0,
        "cases": [],
    }


def suite_lock(lake: Lake, suite: str) -> Lock:
    return lake.lock(lake.folder("nights") / f"{digest(suite)}.lock")


def subjects_of(night: NightRecord) -> list[str]:
    return list(filter(None, [digest(night["suite"]), night.get("run_id"), night.get("drift") and DRIFTS]))


def store_night(lake: Lake, night: NightRecord) -> None:
    link(lake, "nights", night["night_id"], subjects_of(night))
    (write_json if night["verdict"] == "running" else lake.store)(_path(lake, night["night_id"]), night)


def _path(lake: Lake, night_id: str) -> LakePath:
    return lake.folder("nights") / f"{night_id}.json"


def stored_night(lake: Lake, night_id: str) -> NightRecord | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return next(readable_json([_path(lake, night_id)]), None)
    return None


def stored_nights(lake: Lake) -> list[NightRecord]:
    """Oldest first."""
    nights = readable_json(fetched(lake.folder("nights").glob("[!.]*.json")))
    return sorted(nights, key=lambda night: night["started_at"])


def _newest(lake: Lake, subject: str, *, are_many: bool = False) -> Iterator[NightRecord]:
    ids = candidates(lake, "nights", subject, are_many=are_many)
    return newest_records(ids, partial(stored_night, lake), lambda night: night["started_at"])


def nights_of_suite(lake: Lake, suite: str) -> Iterator[NightRecord]:
    """Newest first, and read only as they are taken."""
    return (night for night in _newest(lake, digest(suite), are_many=True) if night["suite"] == suite)


def night_of(lake: Lake, run_id: str) -> NightRecord | None:
    """The last night that made or finished this run."""
    return next((night for night in _newest(lake, run_id) if night.get("run_id") == run_id), None)


def add_to_night_log(lake: Lake, night_id: str, text: str) -> None:
    path = lake.folder("nights") / f"{night_id}.log"
    with suppress(OSError, OutOfReach), lake.recorded(path), writing(path) as scratch:
        scratch.write_bytes((path.read_bytes() if path.exists() else b"") + text.encode(errors="replace"))


def describe_nights(lake: Lake) -> list[NightRecord]:
    """With a night whose process has died shown as failed."""
    return [
        night | {"verdict": "failed", "message": KILLED}
        if night["verdict"] == "running" and not suite_lock(lake, night["suite"]).is_held
        else night
        for night in stored_nights(lake)
    ]


def stored_drifts(lake: Lake) -> list[Drift]:
    return [drift for night in _newest(lake, DRIFTS) if (drift := night.get("drift"))][::-1]


def describe_cases(lake: Lake) -> list[Row]:
    return [{**night, **case} for night in stored_nights(lake) for case in night.get("cases", [])]


def cases_beside(lake: Lake, run_id: str) -> list[MustPassCase]:
    """Must-pass cases that failed in this run's night and that other runs hold, as they were not among its items."""
    night = night_of(lake, run_id)
    return [case for case in (night.get("cases", []) if night else []) if case["why"] and case["run_id"] != run_id]
