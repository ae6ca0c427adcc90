"""The flow that finishes each kind of run."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from forwhom.lake.runs import JUDGE_CHECK, RunFolder
from forwhom.runtime.dask import on_cluster
from forwhom.runtime.runner import current_watch


def finisher(run: RunFolder, suites: Path | None, *, with_report: bool) -> Callable[[], None]:
    """Imports the flow, and gives a function that does what is left of the run. The caller holds the run's lock."""
    manifest, parameters = run.manifest(), [str(run.lake.path), run.run_id]
    if manifest["kind"] == JUDGE_CHECK:
        from forwhom.flows.check_judge import check_judge

        flow: Any = check_judge
    elif manifest["kind"] == "rebuild":
        from forwhom.flows.rebuild import rebuild

        flow = partial(on_cluster(rebuild, manifest["plan"].get("dask")), suites=suites, with_report=with_report)
    else:
        from forwhom.flows.evaluate import evaluate

        flow = partial(on_cluster(evaluate, manifest["plan"].get("dask")), suites=suites, with_report=with_report)

    def finish() -> None:
        try:
            asyncio.run(flow(*parameters))
        finally:
            current_watch().settled_at = None  # Prefect has answered

    return finish
