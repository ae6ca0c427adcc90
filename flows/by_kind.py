"""The flow that finishes each kind of run."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import Flow

from forwhom.lake.runs import JUDGE_CHECK, RunFolder
from forwhom.runtime.dask import on_cluster
from forwhom.runtime.runner import current_watch


def finisher(run: RunFolder, expectations: Path | None, *, with_report: bool) -> Callable[[], None]:
    """Imports the flow, and gives a function that does what is left of the run. The caller holds the run's lock."""
    manifest, parameters = run.manifest(), list[object]([str(run.lake.path), run.run_id])
    flow: Flow[..., Any]
    if manifest["kind"] == JUDGE_CHECK:
        from forwhom.flows.check_judge import check_judge as flow
    elif manifest["kind"] == "rebuild":
        from forwhom.flows.rebuild import rebuild as flow
    else:
        from forwhom.flows.evaluate import evaluate as flow
    if manifest["kind"] != JUDGE_CHECK:
        flow = on_cluster(flow, manifest["plan"].get("dask"))
        parameters += expectations, with_report

    def finish() -> None:
        try:
            asyncio.run(flow(*parameters))
        finally:
            current_watch().settled_at = None  # Prefect has answered

    return finish
