"""Nights that cannot start, or cannot be stored. Nobody watches them, so any webhook that can be found is told."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from forwhom.config.new_lake import create_lake
from forwhom.config.settings import Suite
from forwhom.core.errors import UsageError
from forwhom.gate.decision import Decision
from forwhom.lake.buckets import OutOfReach
from forwhom.lake.nights import new_night
from forwhom.lake.root import Lake
from forwhom.nights import messages, turns
from forwhom.sources.toml_files import read_toml

_WEBHOOK_LINE = re.compile(r"""^\s*webhook\s*=\s*["']([^"'\n]+)["']""", re.MULTILINE)


def _suite_as_far_as_readable(config: Path | None, suite: str | None) -> tuple[str, Suite]:
    """The suite's name, and its webhook. Where it cannot be told which that is, the only one that the file has."""
    with suppress(UsageError, OSError, LookupError, AttributeError, TypeError, ValueError):
        suites = read_toml(config)["suites"] if config else {}
        suite = suite or (next(iter(suites)) if len(suites) == 1 else "nightly")
        return suite, Suite(webhook=suites[suite].get("webhook"))
    with suppress(OSError, ValueError):
        (only,) = {*_WEBHOOK_LINE.findall(config.read_text(errors="replace") if config else "")}
        return suite or "nightly", Suite(webhook=only)
    return suite or "nightly", Suite()


def fail_misconfigured(config: Path, lake: Lake, suite: str | None, error: UsageError, night_id: str) -> None:
    """Store and report a night that a mistake in the config stopped, with what can still be read of the file."""
    name, settings = _suite_as_far_as_readable(config, suite)
    create_lake(lake)
    turns.close(lake, turns.failed(lake, new_night(name, night_id), error), settings.webhook)


def tell_unstored(config: Path | None, suite: str | None, stage: str, night_id: str | None = None) -> None:
    name, settings = _suite_as_far_as_readable(config, suite)
    night = new_night(name, night_id).changed(verdict="failed", stage=stage)
    with suppress(UsageError):
        if address := messages.webhook_address(settings.webhook):
            where = "The lake has no record of the cause. It is in the output of the job that started the night."
            messages.tell(address, f"forwhom: {Decision.of(None, night).title}\n{where}", night)


@contextmanager
def reporting_false_starts(config: Path | None, suite: str | None, night_id: str) -> Iterator[None]:
    """A night that can be stored tells of its own failure. This is for all the others."""
    try:
        yield
    except Exception as error:
        is_setting = isinstance(error, UsageError) and not isinstance(error, OutOfReach)
        tell_unstored(config, suite, "checking its settings" if is_setting else "using its lake", night_id)
        raise
