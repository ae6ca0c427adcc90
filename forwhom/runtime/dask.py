"""An existing Dask cluster, as the place where a flow's submitted tasks run."""

import asyncio
import socket
from importlib.metadata import version
from typing import Any, TypeVar
from urllib.parse import urlsplit

from prefect import Flow, Task
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings

from forwhom.core.errors import ForwhomError
from forwhom.core.text import excerpt
from forwhom.core.tuning import tuning
from forwhom.engine.session import Session
from forwhom.lake.root import Lake

F = TypeVar("F", bound=Flow[..., Any])


def on_cluster(flow: F, address: str | None) -> F:
    if not address:
        return flow
    from prefect_dask import DaskTaskRunner

    runner: Any = DaskTaskRunner(address=address, client_kwargs={"timeout": tuning().cluster_connect_seconds})
    return flow.with_options(task_runner=runner)  # type: ignore[return-value]


def ready_slots(lake: Lake) -> int:
    """How many tasks the running flow's cluster can work on at once. Raises unless each worker is fit to."""
    context: Any = FlowRunContext.get()
    try:
        client = context.task_runner.client
        client.wait_for_workers(1, timeout=tuning().cluster_connect_seconds)
        faults = client.run(_fault_of_worker, str(lake.path), version("forwhom"), get_current_settings().api.url)
    except Exception as error:  # Dask passes on whatever a worker raised
        raise ForwhomError(
            f"The Dask cluster cannot be used ({excerpt(str(error))}). "
            "Check its address, and that it has workers with forwhom installed."
        ) from None
    for worker, fault in faults.items():
        if fault:
            raise ForwhomError(f"The Dask worker {worker} {fault}.")
    return int(sum(client.nthreads().values()))


async def slots_for(session: Session[Any]) -> int:
    """Zero without a cluster."""
    return await asyncio.to_thread(ready_slots, session.run.lake) if session.plan.cluster else 0


async def submitted(task: Task[..., Any], *arguments: Any) -> Any:
    """The task's result. Dask runs it again elsewhere if its worker dies."""
    future: Any = await asyncio.to_thread(task.submit, *arguments)
    while not future.wrapped_future.done():  # a thread that waited could not be called off
        await asyncio.sleep(0.05)
    return await asyncio.to_thread(future.result)


def _fault_of_worker(lake_path: str, leaders_version: str, prefect_url: str) -> str | None:
    """Run on each worker."""
    if version("forwhom") != leaders_version:
        return f"has forwhom {version('forwhom')}, and this is {leaders_version}. Install the same one there"
    try:
        if not Lake.open(lake_path).exists():
            return f"cannot see the lake at {lake_path}. Put it in a bucket, or on a file system that every worker has"
    except ForwhomError as error:
        return f"cannot open the lake. {str(error).rstrip('.')}"
    server = urlsplit(prefect_url)
    try:
        socket.create_connection((server.hostname, server.port or (443 if server.scheme == "https" else 80)), 5).close()
    except OSError:
        return "cannot reach the Prefect server. Set PREFECT_API_URL to one that every machine can"
    return None
