"""Named baselines. Each pin is a file of its own, so the history is never rewritten."""

import re
from typing import ClassVar

from forwhom.core.clock import new_id, now
from forwhom.core.errors import UsageError
from forwhom.lake.records import Record, Upgrade
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Time
from forwhom.lake.upgrade import upgraded_pin


class PinRow(Record, frozen=True):
    name: str
    run_id: str | None  # None where the name was given up
    pinned_at: Time
    current: bool = False
    reason: str | None


class Pin(PinRow, frozen=True):
    is_rejudging: bool  # a night moved the name to a copy with new verdicts. Any other pin is a person's
    scored: int | None = None  # the answers that its run then had

    upgraded: ClassVar[Upgrade] = upgraded_pin


def check_baseline_name(name: str) -> str:
    """A name cannot be mistaken for the start of a run's id."""
    if name == "latest" or not re.fullmatch(r"[A-Za-z][\w.-]{0,63}", name, re.ASCII):
        raise UsageError(
            f"{name!r} cannot name a baseline. Use a letter and then up to 63 letters, digits, dots, dashes and "
            "underscores, other than `latest`. `forwhom baseline NAME RUN` gives a run such a name."
        )
    return name


def pin(lake: Lake, name: str, run_id: str | None, reason: str | None = None, *, is_rejudging: bool = False) -> None:
    """With no run, the name is given up."""
    entry = {"name": check_baseline_name(name), "run_id": run_id, "pinned_at": now(), "reason": reason}
    more = {"is_rejudging": is_rejudging, "scored": RunFolder(lake, run_id).manifest().scored if run_id else None}
    lake.store(lake.folder("baselines") / f"{new_id()}.json", entry | more)


def describe_baselines(lake: Lake) -> list[Pin]:
    """Every pin, oldest first. A damaged one is an error, since skipping it would move a baseline back."""
    pins = sorted(map(Pin.read, lake.decisions_in("baselines")), key=lambda each: each.pinned_at)
    last = {each.name: each for each in pins}
    return [each.changed(current=each is last[each.name] and each.run_id is not None) for each in pins]


def current_baselines(lake: Lake) -> dict[str, str]:
    return {each.name: each.run_id for each in describe_baselines(lake) if each.current and each.run_id}
