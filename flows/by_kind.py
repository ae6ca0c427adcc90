"""The flow that finishes each kind of run."""

from pkgutil import resolve_name
from typing import Any

from prefect import Flow

from forwhom.lake.runs import RunFolder
from forwhom.runtime.dask import on_cluster


def flow_of(run: RunFolder) -> Flow[..., Any]:
    """Import it. It takes the lake's path, the run's id, the user's expectations, and whether to write a report."""
    manifest = run.manifest()
    name = manifest.kind.flow
    flow: Flow[..., Any] = resolve_name(f"forwhom.flows.{name}:{name}")
    return on_cluster(flow, manifest.plan.get("dask"))
