"""Handing shards out to a cluster, so that the run's limits and its budget hold for all of them together."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from forwhom.core.clock import new_id
from forwhom.core.errors import ForwhomError, explain
from forwhom.engine.leases import Lease, Returned
from forwhom.engine.session import Session
from forwhom.engine.usage import budgeted

# A stopped worker stores its calls in flight within seconds. One that takes longer is taken for lost.
PATIENCE_SECONDS = 20


class _Out(NamedTuple):
    journal: str
    spent_before: float
    share: float
    has_all_that_is_left: bool


async def spread(
    session: Session[Any], slots: int, journals: Sequence[str], submit: Callable[[Lease], Awaitable[Returned]]
) -> None:
    """A shard that uses up its share of the money goes out again with more, while there is any."""
    run, stop, budget, plan = session.run, session.stop, session.budget, session.plan
    width = lanes = min(slots, len(journals), plan.concurrency, *(s.concurrency or slots for s in plan.called_models))
    waiting, out = deque(journals), dict[asyncio.Task[Returned], _Out]()
    with ExitStack() as leading:
        leading.enter_context(run.lease(leader := f"{new_id()}.leader").taken())
        while out or (waiting and not stop.status):
            while waiting and len(out) < width and not stop.status:
                free = (budget.cap or 0) - budget.spent - sum(each.share for each in out.values())
                takers = min(width - len(out), len(waiting))
                journal, share = waiting.popleft(), max(free, 0) / takers
                before = budgeted(run, journal)
                cap = None if budget.cap is None else before + share
                task = asyncio.ensure_future(submit(Lease(str(run.lake.path), run.run_id, journal, lanes, cap, leader)))
                out[task] = _Out(journal, before, share, takers == 1 and not out)
            if is_stopping := bool(stop.status):
                leading.close()  # which the workers notice
            patience = PATIENCE_SECONDS if is_stopping else 0.2
            done, _ = await asyncio.wait(out, timeout=patience, return_when="FIRST_COMPLETED")
            if is_stopping and not done:
                for task in out:
                    task.cancel()
                raise ForwhomError(f"{stop.reason} Some of the cluster's workers did not answer.")
            for task in done:
                shard = out.pop(task)
                returned = _settle(session, task, shard.journal)
                budget.spent += (spent := budgeted(run, shard.journal) - shard.spent_before)
                if returned.status == "stopped" and shard.has_all_that_is_left:
                    stop.trip("stopped", budget.exhausted())
                elif returned.status == "stopped":
                    waiting.appendleft(shard.journal)
                    width = width if spent else max(width - 1, 1)
                elif returned.status:
                    stop.trip("failed", returned.reason or "A worker stopped.")


def _settle(session: Session[Any], task: asyncio.Task[Returned], journal: str) -> Returned:
    if error := task.exception():
        session.run.call_log(journal).compact()
        return Returned("failed", f"The shard {journal} failed on the cluster. {explain(error)}")
    for label, changes in task.result().adaptations.items():
        for change in changes:
            session.remember(label, change)
    return task.result()
