"""What all the shards of a run share while it is going: clients, limits, the budget and the stop."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from forwhom.core.prompts import Prompts
from forwhom.core.text import digest
from forwhom.engine.leases import Lease, Returned
from forwhom.engine.plan import Paced
from forwhom.engine.progress import Stage, Watch, current_watch
from forwhom.engine.usage import budgeted
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.workload import Shard, Tally, workloads
from forwhom.lake.files import read_json
from forwhom.lake.runs import RunFolder
from forwhom.models.backends.selection import NoCalls, backend_for
from forwhom.models.budget import Budget
from forwhom.models.cache import CallCache
from forwhom.models.calls import Backend
from forwhom.models.client import Client
from forwhom.models.journal import Journal, compact, uncollected
from forwhom.models.judging.panel import Judges
from forwhom.models.rounds import Traffic
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop

_current: ContextVar["Session"] = ContextVar("session")
CallingT = TypeVar("CallingT", bound="Calling")


class Calling:
    """What any run that calls models needs."""

    def __init__(self, run: RunFolder, watch: Watch, pace: Paced, lease: Lease | None = None) -> None:
        """With a lease it is a cluster's worker, which writes to one journal and never to the manifest."""
        self.run, self.watch, self._lease = run, watch, lease
        self.pace = pace.divided(lease.lanes) if lease else pace
        self.stop = Stop()
        self.adaptations: dict[str, list[str]] = run.manifest()["adaptations"]
        for log in [run.journal(lease.journal)] if lease else run.journals():
            compact(log, run.table("calls", log.stem))
        self._is_replay = bool(run.manifest().get("replay_only"))
        cap = None if self._is_replay else lease.cap if lease else pace.max_cost
        spent = 0.0 if cap is None else budgeted(run, lease.journal if lease else None)
        self.budget = Budget(cap, spent, self.stop)
        self.budget.commit(uncollected(list(run.batches.glob("*/[!.]*.json")), run.tables("calls")))
        self._slots = asyncio.Semaphore(self.pace.concurrency)
        # SQLite cannot be shared between machines.
        self.cache = CallCache(Path(":memory:") if lease else run.lake.call_cache, run.run_id, reuse=not pace.no_cache)
        self.traffic = Traffic()
        self._clients: list[Client] = []

    def client(self, role: str, spec: ModelSpec, cache: CallCache | None = None) -> Client:
        self._clients.append(Client(role, spec, self._backend(role, spec), self.budget, self.stop, cache, self.traffic))
        return self._clients[-1]

    def judges(self, spec: ModelSpec) -> Judges:
        return Judges([self.client("judge", each, self.cache) for each in spec.called], spec.combine)

    def _backend(self, role: str, spec: ModelSpec) -> Backend:
        if self._is_replay:
            return NoCalls()
        label = f"{role} {spec.name}"
        return backend_for(
            spec,
            self.stop,
            seed=self.pace.seed,
            batches=(self.run.batches / digest(label, len(self._clients), length=8), self.traffic),
            concurrency=self.pace.concurrency,
            shared_slots=self._slots,
            changes=self.adaptations.get(label, []),
            on_change=partial(self.remember, label),
        )

    def remember(self, label: str, change: str) -> None:
        if change not in self.adaptations.setdefault(label, []):
            self.adaptations[label].append(change)
            if not self._lease:
                self.run.update(adaptations=self.adaptations)

    def journal(self, name: str) -> Journal:
        return Journal(self.run.journal(name), self.run.table("calls", name))

    async def _follow_interrupt(self) -> None:
        while not self.watch.interrupted.is_set() and not (self._lease and self._lease.is_withdrawn):
            await asyncio.sleep(0.25 if self._lease else 0.05)
        self.stop.trip("interrupted", "Stopped by a signal.")

    async def _close(self) -> None:
        for client in self._clients:
            await client.backend.close()
        self.cache.close()


class Session(Calling):
    def __init__(self, run: RunFolder, watch: Watch, lease: Lease | None = None) -> None:
        super().__init__(run, watch, Plan.of(run), lease)
        self.plan = plan = cast(Plan, self.pace)
        self.workloads = workloads(run, plan)
        self.prompts = {name: Prompts(texts) for name, texts in read_json(run.prompts).items()}
        self.targets = [self.client("target", spec) for spec in plan.models] if plan.kind == "run" else []
        self.judge = self.judges(plan.judge) if plan.judge else None
        encoders = {part.name: part.encoder for part in plan.benchmarks if self.targets}
        self.encoders = {name: self.client("encoder", spec) for name, spec in encoders.items() if spec}
        helpers = {part.name: part.helper for part in plan.benchmarks if self.targets}
        self.helpers = {name: self.client("helper", spec) for name, spec in helpers.items() if spec}
        self.embeddings_under_way: dict[str, asyncio.Task[dict[str, bytes]]] = {}
        self.windows = [asyncio.Semaphore(plan.window) for _ in plan.models]
        self.shared: dict[tuple[str, int], Journal] = {}
        self.begun: defaultdict[Shard, asyncio.Event] = defaultdict(asyncio.Event)
        self.launched: defaultdict[Shard, asyncio.Event] = defaultdict(asyncio.Event)

    def remaining_shards(self) -> list[Shard]:
        """Unfinished shards first, so that answers which fail every time cannot keep a resume from the rest."""
        unfinished, to_retry, total, done = [], [], 0, 0
        for workload in self.workloads.values():
            for shard in workload.all_shards():
                tally = Tally.of(self.run, shard)
                total += tally.answers if tally else len(workload.jobs(shard))
                if tally is None or tally.pending:
                    unfinished.append(shard)
                elif tally.scored < tally.answers:
                    to_retry.append(shard)
                else:
                    done += tally.answers
        names = [*(["answers"] if self.targets else []), "verdicts"]
        self.watch.stages = {name: Stage(total, done, earlier=done) for name in names}
        return sorted(unfinished, key=lambda shard: shard.number) + to_retry


def current_session() -> Session:
    """A function, since Dask has to pickle whatever a task's code names."""
    return _current.get()


@asynccontextmanager
async def opened(kind: Callable[[RunFolder, Watch], CallingT], run: RunFolder) -> AsyncIterator[CallingT]:
    """The caller holds the run's lock."""
    watch = current_watch.get() or Watch()
    watch.busy.set()
    try:
        if watch.interrupted.is_set():
            raise asyncio.CancelledError  # the waiting thread has already left, and given up the lock
        session = kind(run, watch)
        if isinstance(session, Session):
            _current.set(session)
        follower = asyncio.create_task(session._follow_interrupt())
        try:
            yield session
        finally:
            follower.cancel()
            await session._close()
    finally:
        watch.settled_at = time.monotonic()
        watch.busy.clear()


async def as_worker(
    kind: Callable[..., CallingT], lease: Lease, work: Callable[[CallingT], Awaitable[object]]
) -> Returned:
    with lease.taken():
        if lease.is_withdrawn:
            return Returned("interrupted", "The run had stopped.")
        async with opened(partial(kind, lease=lease), lease.run) as calling:
            await work(calling)
    return Returned(calling.stop.status, calling.stop.reason, calling.adaptations)
