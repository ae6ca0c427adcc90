"""The flow that finishes each kind of run."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from prefect import Flow

from forwhom.evaluation.head_start import head_start
from forwhom.lake.runs import RunFolder
from forwhom.runtime.dask import on_cluster
from forwhom.runtime.runner import current_watch
from forwhom.runtime.server import Server


def finisher(
    run: RunFolder, expectations: Path | None, *, with_report: bool, server: Server | None = None
) -> Callable[[], None]:
    """Imports the flow, and gives a function that does what is left of the run. The caller holds the run's lock.

    `server` may still be starting, and an evaluation's calls do not wait for it. Within a flow, leave it out.
    """
    manifest, parameters = run.manifest(), (str(run.lake.path), run.run_id, expectations, with_report)
    name = manifest.kind.flow
    flow: Flow[..., Any] = on_cluster(resolve_name(f"forwhom.flows.{name}:{name}"), manifest.plan.get("dask"))

    async def once_connected(server: Server) -> None:
        async with head_start(run, current_watch()) if manifest.kind.has_answers else nullcontext():
            await asyncio.to_thread(server.wait)
            with server.connected():
                await flow(*parameters)

    def finish() -> None:
        try:
            asyncio.run(once_connected(server) if server else flow(*parameters))
        finally:
            current_watch().settled_at = None  # Prefect has answered

    return finish
