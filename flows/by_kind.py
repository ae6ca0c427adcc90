"""The flow that finishes each kind of run."""

import asyncio
from importlib import import_module

from forwhom.engine.progress import current_watch
from forwhom.lake.runs import JUDGE_CHECK, RunFolder


def flow_name(run: RunFolder) -> str:
    return {"rebuild": "rebuild", JUDGE_CHECK: "check_judge"}.get(run.manifest()["kind"], "evaluate")


def finish(run: RunFolder) -> None:
    """Do what is left of a run whose lock the caller holds."""
    from forwhom.runtime.dask import on_cluster

    flow = getattr(import_module(f"forwhom.flows.{flow_name(run)}"), flow_name(run))
    if address := run.manifest()["plan"].get("dask"):
        flow = on_cluster(flow, address)
    try:
        asyncio.run(flow(str(run.lake.path), run.run_id))
    finally:
        if watch := current_watch.get():
            watch.settled_at = None  # Prefect has answered
