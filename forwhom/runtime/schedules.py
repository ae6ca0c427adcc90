"""Serving suites as Prefect deployments. Each night runs in a process of its own."""

import asyncio
import logging
import signal
import threading
from collections.abc import Sequence
from itertools import islice
from typing import Any

from prefect import Flow
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from forwhom.core.clock import now
from forwhom.core.errors import ForwhomError, UsageError
from forwhom.gate.decision import Decision
from forwhom.lake.buckets import OutOfReach
from forwhom.lake.nights import NightRecord, nights_of_suite
from forwhom.nights.suite import NightlySuite
from forwhom.runtime.server import Server

log = logging.getLogger(__name__)

RECENT_NIGHTS = 5  # of a suite: one that is going, and those that were skipped for it
POLL_SECONDS = 5


def schedule_of(suite: NightlySuite) -> Schedule:
    try:
        return Cron(suite.table.cron or "", timezone=suite.table.timezone, active=True)
    except ValueError:
        raise UsageError(
            f"The cron of the suite {suite.name!r}, {suite.table.cron!r}, is not valid. "
            'It has five fields, from the minute to the weekday, such as "0 2 * * *".'
        ) from None


async def serve(nightly: Flow[..., Any], suites: Sequence[NightlySuite], server: Server) -> None:
    """Until a signal comes. The schedules are then paused, so that nights do not pile up on a standing server."""
    runner = Runner(name="forwhom", query_seconds=POLL_SECONDS, prefetch_seconds=0, limit=None, pause_on_shutdown=True)
    for suite in suites:
        deployment = await nightly.ato_deployment(
            name=suite.name,
            schedule=schedule_of(suite),
            parameters={"suite": suite.name, "config_path": str(suite.config.path), "lake_path": str(suite.lake.path)},
            tags=["forwhom"],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        await runner.aadd_deployment(deployment)
        log.info("Serving %s at %r, %s", suite.name, suite.table.cron, suite.table.timezone)
    running, told_until = asyncio.create_task(runner.start()), now()
    await asyncio.sleep(0)  # it installs a handler of its own, which would leave without pausing
    signalled = asyncio.Event()
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    waiting = asyncio.create_task(signalled.wait())
    while not (await asyncio.wait([running, waiting], timeout=POLL_SECONDS, return_when="FIRST_COMPLETED"))[0]:
        if server.has_ended:
            running.cancel()
            raise ForwhomError("The Prefect server has ended, so no night would start. Run `forwhom schedule` again.")
        for each in await asyncio.to_thread(_ended_since, suites, told_until):
            finished_at = each.finished_at or ""
            log.info("%s %s", finished_at[:19], " ".join(filter(None, [Decision.of(None, each).title, each.message])))
            told_until = max(told_until, finished_at)
    if not running.done():
        await runner.astop()
    await running


def _ended_since(suites: Sequence[NightlySuite], moment: str) -> list[NightRecord]:
    try:
        recent = [each for suite in suites for each in islice(nights_of_suite(suite.lake, suite.name), RECENT_NIGHTS)]
    except OutOfReach:  # a night that meets the outage tells of it, and later ones still have to start
        return []
    return sorted((each for each in recent if (each.finished_at or "") > moment), key=lambda each: each.started_at)
