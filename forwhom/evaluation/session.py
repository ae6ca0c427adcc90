"""What all the shards of a run share while it is going: clients, limits, the budget and the stop."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from forwhom.evaluation.plan import Plan
from forwhom.evaluation.watching import Stage, Watch, current_watch
from forwhom.evaluation.workload import Shard, Tally, workloads
from forwhom.lake.files import read_json, read_rows
from forwhom.lake.runs import RunFolder
from forwhom.models.budget import Budget
from forwhom.models.cache import CallCache
from forwhom.models.calls import Backend
from forwhom.models.client import Client
from forwhom.models.journal import Journal, compact
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop
from forwhom.prompts import Prompts

current_session: ContextVar["Session"] = ContextVar("session")


class Session:
    def __init__(self, run: RunFolder, watch: Watch) -> None:
        self.run, self.watch = run, watch
        self.plan = plan = Plan.of(run)
        self.workloads = workloads(run, plan)
        self.prompts = {name: Prompts(texts) for name, texts in read_json(run.prompts).items()}
        self.stop = Stop()
        for log in run.journals():
            compact(log, run.table("calls", log.stem))
        spent = sum(row["budgeted"] for path in run.tables("calls") for row in read_rows(path, ["budgeted"]))
        self._budget = Budget(plan.max_cost, spent, self.stop)
        self._slots = asyncio.Semaphore(plan.concurrency)
        self.cache = CallCache(run.lake.call_cache, run.run_id, reuse=not plan.no_cache)
        self._clients: list[Client] = []
        self.targets = [self._client("target", spec) for spec in plan.models] if plan.kind == "run" else []
        self.judge = self._client("judge", plan.judge, self.cache) if plan.judge else None
        encoders = {part.name: part.encoder for part in plan.benchmarks if self.targets}
        self.encoders = {name: self._client("encoder", spec) for name, spec in encoders.items() if spec}
        self.embeddings_under_way: dict[str, asyncio.Task[dict[str, bytes]]] = {}
        # Enough answers under way to keep every slot busy and every batch full, and no more.
        window = max([3 * plan.concurrency, *(4 * spec.batch_size for spec in plan.called_models)])
        self.windows = [asyncio.Semaphore(window) for _ in plan.models]
        self.shared: dict[tuple[str, int], Journal] = {}
        self.launched: dict[Shard, asyncio.Event] = {}

    def _client(self, role: str, spec: ModelSpec, cache: CallCache | None = None) -> Client:
        self._clients.append(Client(role, spec, self._backend(role, spec), self._budget, self.stop, cache))
        return self._clients[-1]

    def _backend(self, role: str, spec: ModelSpec) -> Backend:
        if spec.is_local:
            from forwhom.models.local import LocalModel

            return LocalModel(spec, self.stop, self.plan.seed)
        from forwhom.models.endpoint import Endpoint

        label = f"{role} {spec.name}"

        def remember(change: str) -> None:
            adaptations = self.run.manifest()["adaptations"]
            self.run.update(adaptations=adaptations | {label: [*adaptations.get(label, []), change]})

        return Endpoint(
            spec,
            concurrency=self.plan.concurrency,
            shared_slots=self._slots,
            stop=self.stop,
            changes=self.run.manifest()["adaptations"].get(label, []),
            on_change=remember,
        )

    def journal(self, name: str) -> Journal:
        return Journal(self.run.journal(name), self.run.table("calls", name))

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
        return unfinished + to_retry

    async def _follow_interrupt(self) -> None:
        while not self.watch.interrupted.is_set():
            await asyncio.sleep(0.05)
        self.stop.trip("interrupted", "Stopped by a signal.")

    async def _close(self) -> None:
        for client in self._clients:
            await client.backend.close()
        self.cache.close()


@asynccontextmanager
async def open_session(run: RunFolder) -> AsyncIterator[Session]:
    """The caller holds the run's lock."""
    watch = current_watch.get() or Watch()
    watch.busy.set()
    try:
        if watch.interrupted.is_set():
            raise asyncio.CancelledError  # the waiting thread has already left, and given up the lock
        session = Session(run, watch)
        follower = asyncio.create_task(session._follow_interrupt())
        token = current_session.set(session)
        try:
            yield session
        finally:
            current_session.reset(token)
            follower.cancel()
            await session._close()
    finally:
        watch.settled_at = time.monotonic()
        watch.busy.clear()
