"""The record of each night: one JSON file, written when the night starts and again when it ends."""

from contextlib import suppress
from dataclasses import dataclass

from forwhom.core.text import digest
from forwhom.lake.files import readable_json, write_json
from forwhom.lake.locks import Lock
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row

KILLED = "Its process ended before the night did."


def suite_lock(lake: Lake, suite: str) -> Lock:
    return Lock(lake.nights / f"{digest(suite)}.lock")


def store_night(lake: Lake, night: Row) -> None:
    write_json(lake.nights / f"{night['night_id']}.json", night)


def stored_nights(lake: Lake) -> list[Row]:
    """Oldest first."""
    return sorted(readable_json(lake.nights.glob("[!.]*.json")), key=lambda night: night["started_at"])


def night_of(lake: Lake, run_id: str) -> Row | None:
    """The last night that made or finished this run."""
    return next((night for night in reversed(stored_nights(lake)) if night.get("run_id") == run_id), None)


def add_to_night_log(lake: Lake, night_id: str, text: str) -> None:
    with suppress(OSError), (lake.nights / f"{night_id}.log").open("a", encoding="utf-8") as file:
        file.write(text)


def describe_nights(lake: Lake) -> list[Row]:
    """With a night whose process has died shown as failed."""
    return [
        night | {"verdict": "failed", "message": KILLED}
        if night["verdict"] == "running" and not suite_lock(lake, night["suite"]).is_held
        else night
        for night in stored_nights(lake)
    ]


@dataclass(frozen=True)
class Drift:
    """A judge changed under one name, some time between a baseline and the night that found it."""

    judge: str  # its model's id
    baseline_at: str
    found_at: str


def stored_drifts(lake: Lake) -> list[Drift]:
    return [Drift(**night["drift"]) for night in stored_nights(lake) if night.get("drift")]
