"""The record of each night: one JSON file, written when the night starts and again when it ends."""

import logging
from pathlib import Path

from forwhom.errors import ForwhomError
from forwhom.lake.files import Row, read_json, write_json
from forwhom.lake.locks import is_held
from forwhom.lake.root import Lake
from forwhom.text import digest

log = logging.getLogger(__name__)

KILLED = "Its process ended before the night did."


def suite_lock(lake: Lake, suite: str) -> Path:
    return lake.nights / f"{digest(suite)}.lock"


def store_night(lake: Lake, night: Row) -> None:
    write_json(lake.nights / f"{night['night_id']}.json", night)


def stored_nights(lake: Lake) -> list[Row]:
    """Oldest first."""
    nights = []
    for path in lake.nights.glob("[!.]*.json"):
        try:
            nights.append(read_json(path))
        except ForwhomError as error:
            log.warning("Left out: %s", error)
    return sorted(nights, key=lambda night: night["started_at"])


def describe_nights(lake: Lake) -> list[Row]:
    """With a night whose process has died shown as failed."""
    return [
        night | {"verdict": "failed", "message": KILLED}
        if night["verdict"] == "running" and not is_held(suite_lock(lake, night["suite"]))
        else night
        for night in stored_nights(lake)
    ]
