"""Handing shards out to a cluster, so that the run's limits and its budget hold for all of them together."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from filelock import FileLock

from forwhom.core.clock import new_id
from forwhom.core.errors import ForwhomError, explain
from forwhom.engine.leases import Lease, Returned
from forwhom.engine.session import Calling
from forwhom.engine.usage import budgeted
from forwhom.models.journal import compact

# A stopped worker stores its calls in flight within seconds. One that takes longer is taken for lost.
PATIENCE_SECONDS = 20

Submit = Callable[[Lease], Awaitable[Returned]]


class Spreader:
    def __init__(self, leader: Calling, slots: int) -> None:
        self._leader, self._run = leader, leader.run
        self._slots = min(slots, leader.pace.concurrency, *(s.concurrency or slots for s in leader.pace.called_models))

    async def spread(self, journals: Sequence[str], submit: Submit) -> None:
        """A shard that uses up its share of the money goes out again with more, while there is any."""
        run, stop, budget = self._run, self._leader.stop, self._leader.budget
        run.leases.mkdir(exist_ok=True)
        lock = FileLock(run.leases / (leader := f"{new_id()}.leader"))
        width = lanes = min(self._slots, len(journals))
        waiting, out = deque(journals), dict[asyncio.Task[Returned], tuple[str, float, float, bool]]()
        with lock:
            while out or (waiting and not stop.status):
                while waiting and len(out) < width and not stop.status:
                    free = (budget.cap or 0) - budget.spent - sum(share for _, _, share, _ in out.values())
                    takers = min(width - len(out), len(waiting))
                    journal, share = waiting.popleft(), max(free, 0) / takers
                    before = budgeted(run, journal)
                    cap = None if budget.cap is None else before + share
                    lease = Lease(str(run.lake.path), run.run_id, journal, lanes, cap, leader)
                    has_it_all = takers == 1 and not out
                    out[asyncio.ensure_future(submit(lease))] = journal, before, share, has_it_all
                if stop.status:
                    lock.release()
                done, _ = await asyncio.wait(
                    out, timeout=PATIENCE_SECONDS if stop.status else 0.2, return_when="FIRST_COMPLETED"
                )
                if not done and not lock.is_locked:
                    for task in out:
                        task.cancel()
                    raise ForwhomError(f"{stop.reason} Some of the cluster's workers did not answer.")
                for task in done:
                    journal, before, _, has_it_all = out.pop(task)
                    returned = self._settle(task, journal)
                    budget.spent += (spent := budgeted(run, journal) - before)
                    if returned.status == "stopped" and has_it_all:
                        stop.trip("stopped", budget.exhausted())
                    elif returned.status == "stopped":
                        waiting.appendleft(journal)
                        width = width if spent else max(width - 1, 1)
                    elif returned.status:
                        stop.trip("failed", returned.reason or "A worker stopped.")

    def _settle(self, task: asyncio.Task[Returned], journal: str) -> Returned:
        if error := task.exception():
            compact(self._run.journal(journal), self._run.table("calls", journal))
            return Returned("failed", f"The shard {journal} failed on the cluster. {explain(error)}")
        for label, changes in task.result().adaptations.items():
            for change in changes:
                self._leader.remember(label, change)
        return task.result()
