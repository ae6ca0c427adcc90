"""A run's manifest, from its start to its end. Whoever changes it holds the run's lock."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from forwhom.core.clock import now
from forwhom.core.errors import ForwhomError, explain
from forwhom.core.prompts import Prompts
from forwhom.engine.plan import BasePlan
from forwhom.engine.usage import cost_of, usage_of
from forwhom.lake.buckets import OutOfReach
from forwhom.lake.manifest import NO_RESULTS
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.runs import RunFolder

log = logging.getLogger(__name__)


@contextmanager
def new_run(
    lake: Lake,
    plan: BasePlan,
    prompts: Mapping[str, Prompts],
    store_inputs: Callable[[RunFolder], None] | None = None,
    run_id: str | None = None,
    **details: Any,
) -> Iterator[RunFolder]:
    """Yields it recorded and locked, for a flow to finish. The manifest comes last, and makes it resumable."""
    if plan.dask and not plan.cluster:
        log.warning("Calls go out through the Batch API, for which a Dask cluster is of no use. It is left out.")
    run = RunFolder.new(lake, run_id)
    manifest = {
        "run_id": run.run_id,
        "kind": plan.kind,
        "status": "running",
        "started_at": now(),
        "models": [spec.name for spec in plan.models],
        "judge": plan.judge and plan.judge.name,
        "benchmarks": list(prompts),
        "smoke_test": plan.is_smoke_test,
        "code_version": version("forwhom"),
        "prompt_hashes": {
            f"{benchmark}/{name}": value for benchmark, own in prompts.items() for name, value in own.hashes().items()
        },
        "adaptations": {},
        "plan": plan.model_dump(mode="json"),
    }
    with run.held():
        if store_inputs:
            store_inputs(run)
        if prompts:
            run.write("prompts", {name: own.texts for name, own in prompts.items()})
        run.update(**manifest | details)
        log.info("Run %s started%s", run.run_id, "" if plan.kind is RunKind.RUN else f", to {plan.kind.purpose}")
        yield run


def reopen(run: RunFolder, plan: BasePlan, *, replay_only: bool = False) -> None:
    """Mark it as going again. With `replay_only` it will call no model."""
    run.remove_lost_files()
    run.update(status="running", plan=plan.model_dump(mode="json"), replay_only=replay_only, **NO_RESULTS)
    run.remove_figures()


def record_end(run: RunFolder, status: str, message: str | None, **results: Any) -> None:
    usage = usage_of(run)
    run.update(status=status, message=message, finished_at=now(), **results, usage=usage, cost=cost_of(usage))


def record_failure(run: RunFolder, error: BaseException) -> None:
    """However a run ends, its manifest says how."""
    status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
    try:
        if run.manifest().status == RunStatus.RUNNING:
            run.update(status=status, message=explain(error))
    except (OSError, OutOfReach):
        raise ForwhomError(f"{explain(error)} Then run `forwhom resume {run.run_id}`.") from error


def require_done(run: RunFolder) -> None:
    """So that Prefect shows the flow as failed."""
    if not (status := run.manifest().status).is_done:
        raise ForwhomError(f"Run {run.run_id} ended as {status}. `forwhom show {run.run_id}` says why.")
