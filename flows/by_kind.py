"""The flow that finishes each kind of run."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Any

from prefect import Flow

from forwhom.evaluation.head_start import head_start
from forwhom.lake.runs import JUDGE_CHECK, RunFolder
from forwhom.runtime.dask import on_cluster
from forwhom.runtime.runner import current_watch
from forwhom.runtime.server import Server


def finisher(
    run: RunFolder, expectations: Path | None, *, with_report: bool, server: Server | None = None
) -> Callable[[], None]:
    """Imports the flow, and gives a function that does what is left of the run. The caller holds the run's lock.

    `server` may still be starting, and an evaluation's calls do not wait for it. Within a flow, leave it out.
    """
    manifest, parameters = run.manifest(), list[object]([str(run.lake.path), run.run_id])
    flow: Flow[..., Any]
    begin: Callable[..., AbstractAsyncContextManager[None]] = lambda *_: nullcontext()  # noqa: E731
    if manifest["kind"] == JUDGE_CHECK:
        from forwhom.flows.check_judge import check_judge as flow
    elif manifest["kind"] == "rebuild":
        from forwhom.flows.rebuild import rebuild as flow
    else:
        from forwhom.flows.evaluate import evaluate as flow

        begin = head_start
    if manifest["kind"] != JUDGE_CHECK:
        flow = on_cluster(flow, manifest["plan"].get("dask"))
        parameters += expectations, with_report

    async def once_connected(server: Server) -> None:
        async with begin(run, current_watch()):
            await asyncio.to_thread(server.wait)
            with server.connected():
                await flow(*parameters)

    def finish() -> None:
        try:
            asyncio.run(once_connected(server) if server else flow(*parameters))
        finally:
            current_watch().settled_at = None  # Prefect has answered

    return finish
