"""A run while it is going: its clients, journals, limits, budget and stop.

Evaluating, rebuilding and checking a judge each open one, and differ only in the calls that they make with it.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

from forwhom.core.errors import ForwhomError, explain
from forwhom.core.text import digest
from forwhom.engine.earlier_calls import adopt_earlier_calls
from forwhom.engine.leases import Lease, Returned
from forwhom.engine.plan import BasePlan
from forwhom.engine.progress import Watch
from forwhom.engine.record import record_end, record_failure
from forwhom.engine.usage import budgeted, served_models
from forwhom.lake.call_cache import CallCache, lacks_earlier_calls
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.models.backends.selection import NoCalls, backend_for
from forwhom.models.budget import Budget
from forwhom.models.calls import Backend
from forwhom.models.client import Client
from forwhom.models.journal import Journal, uncollected
from forwhom.models.judging.panel import Judges
from forwhom.models.rounds import RoundTimer
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop, Stopped

T = TypeVar("T")
PlanT = TypeVar("PlanT", bound=BasePlan)


class Session(Generic[PlanT]):
    def __init__(self, run: RunFolder, plan: PlanT, watch: Watch, lease: Lease | None = None) -> None:
        """With a lease it is a cluster's worker, which writes to one journal and never to the manifest."""
        self.run, self.watch, self._lease = run, watch, lease
        self.plan = plan.divided(lease.lanes) if lease else plan
        self.prompts = run.prompts() if run.manifest().benchmarks else {}
        self.stop, self.timer = Stop(), RoundTimer()
        self.adaptations: dict[str, list[str]] = run.manifest().adaptations
        for log in [run.call_log(lease.journal)] if lease else run.call_logs():
            log.compact()
        self._is_replay = bool(run.manifest().replay_only)
        cap = None if self._is_replay else lease.cap if lease else plan.max_cost
        spent = 0.0 if cap is None else budgeted(run, lease.journal if lease else None)
        self.budget = Budget(cap, spent, self.stop)
        self.budget.commit(uncollected(run))
        # SQLite cannot be shared between machines.
        self.cache = CallCache(None if lease else run.lake, run.run_id, reuse=not plan.no_cache)
        self._slots = asyncio.Semaphore(self.plan.concurrency)
        self._clients: list[Client] = []

    def client(self, role: str, spec: ModelSpec) -> Client:
        cache = self.cache if role in ("judge", "builder") and self.plan.caches_replies else None
        served = served_models(self.run, spec.name) if role == "target" else frozenset()
        backend = self._backend(role, spec)
        self._clients.append(Client(role, spec, backend, self.budget, self.stop, cache, self.timer, served))
        if cache and not (self.plan.no_cache or self._lease) and lacks_earlier_calls(self.run.lake):
            adopt_earlier_calls(self._clients[-1], cache, self.run)
        return self._clients[-1]

    def judges(self, spec: ModelSpec) -> Judges:
        return Judges([self.client("judge", each) for each in spec.called], spec.combine)

    def journal(self, name: str) -> Journal:
        return Journal(self.run.call_log(name))

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A fault in it stops the run."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._stop_at_fault)
        return task

    def _stop_at_fault(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (fault := task.exception()):
            self.stop.trip("failed", explain(fault))

    def remember(self, label: str, change: str) -> None:
        """A change that one model's requests need."""
        if change not in self.adaptations.setdefault(label, []):
            self.adaptations[label].append(change)
            if not self._lease:
                self.run.update(adaptations=self.adaptations)

    def _backend(self, role: str, spec: ModelSpec) -> Backend:
        if self._is_replay:
            return NoCalls()
        label = f"{role} {spec.name}"
        return backend_for(
            spec,
            self.stop,
            seed=self.plan.seed + self.plan.sampling_offset,
            # Stopped runs find their batches by this name, so the order in which clients are made has to stay.
            batches=(self.run.batches(digest(label, len(self._clients), length=8)), self.timer),
            concurrency=self.plan.concurrency,
            shared_slots=self._slots,
            changes=self.adaptations.get(label, []),
            on_change=partial(self.remember, label),
        )

    async def __aenter__(self) -> "Session[PlanT]":
        follow = self._follow_leader if self._lease else self._follow_interrupt
        self._followers = [self.start(follow()), self.start(self._follow_store())]
        return self

    async def __aexit__(self, *_: object) -> None:
        for follower in self._followers:
            follower.cancel()
        for client in self._clients:
            await client.backend.close()
        self.cache.close()

    async def _follow_interrupt(self) -> None:
        while not self.watch.interrupted.is_set():
            await asyncio.sleep(0.05)
        self.stop.trip("interrupted", "Stopped by a signal.")

    async def _follow_leader(self) -> None:
        assert self._lease
        while not await asyncio.to_thread(self._lease.is_withdrawn):
            await asyncio.sleep(1 if self.run.lake.storage.is_shared else 0.25)
        self.stop.trip("interrupted", "Stopped by a signal.")

    async def _follow_store(self) -> None:
        """Calls wait while the bucket is out of reach, as they would be lost with this machine."""
        while self.run.lake.storage.is_shared:
            (self.stop.may_send.clear if self.run.lake.is_behind() else self.stop.may_send.set)()
            await asyncio.sleep(0.05)


@asynccontextmanager
async def open_session(run: RunFolder, plan_type: type[PlanT], watch: Watch) -> AsyncIterator[Session[PlanT]]:
    """The caller holds the run's lock. An error within ends the run as failed."""
    watch.busy.set()
    try:
        if watch.interrupted.is_set():
            raise asyncio.CancelledError  # the waiting thread has already left, and given up the lock
        with watch.storing():
            async with Session(run, plan_type.of(run), watch) as session:
                try:
                    yield session
                except Stopped:
                    if run.manifest().status == RunStatus.RUNNING:
                        record_end(run, session.stop.status or RunStatus.FAILED, session.stop.reason)
                    raise
    except Exception as error:
        with suppress(ForwhomError):  # on a full disk the flow's caller tries again, and tells the user
            record_failure(run, error)
        raise
    finally:
        watch.busy.clear()


async def as_worker(
    lease: Lease, plan_type: type[PlanT], work: Callable[[Session[PlanT]], Awaitable[object]]
) -> Returned:
    with lease.taken():
        if lease.is_withdrawn():
            return Returned("interrupted", "The run had stopped.")
        async with Session(lease.run, plan_type.of(lease.run), Watch(), lease) as session:
            await work(session)
    return Returned(session.stop.status, session.stop.reason, session.adaptations)
