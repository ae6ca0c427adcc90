"""A shard while it is being worked on, and the queue that joins its generating to its judging.

Each answer is judged as it arrives, and not once the shard's responses are all in. So a run that reaches its cap has
scores for what it paid for, and a judge that cannot be used is found out at the first answer.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Self

from forwhom.evaluation.state import Evaluation
from forwhom.evaluation.workload import Job, Shard
from forwhom.models.calls import Reply
from forwhom.models.client import Place
from forwhom.models.journal import Journal
from forwhom.models.judging.judges import Judge

Stage = Callable[["ShardWork"], Coroutine[Any, Any, None]]


class ShardWork:
    def __init__(self, evaluation: Evaluation, shard: Shard, journal: str | None = None) -> None:
        """Its calls go to its own journal, unless another is named."""
        self.evaluation, self.session, self.shard = evaluation, evaluation.session, shard
        self.workload = evaluation.workloads[shard.benchmark]
        self.prompts = self.session.prompts[shard.benchmark]
        self.journal: Journal = self.session.journal(journal or shard.name)
        self._shared = None if journal else evaluation.shared_calls(shard)
        # Each job with its answer to come, which is None if the run stops first. None ends the queue.
        self.answers: asyncio.Queue[tuple[Job, asyncio.Task[Reply | None]] | None] = asyncio.Queue()
        self.is_judging = asyncio.Event()  # generating waits for it
        self.has_begun = asyncio.Event()  # a round of batched calls waits for it
        self.has_asked_all = asyncio.Event()  # the lane's next shard waits for it
        self.has_stored_responses = asyncio.Event()  # the scores wait for it
        self._in_window = 0
        self._stages: dict[Stage, asyncio.Task[None]] = {}

    def doing(self, stage: Stage) -> asyncio.Task[None]:
        """Starts it, unless it had a head start."""
        if stage not in self._stages:
            self._stages[stage] = asyncio.create_task(stage(self))
        return self._stages[stage]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """After a fault too, so that no other shard waits for this one."""
        self.has_begun.set()
        self.has_asked_all.set()
        while self._in_window:
            self.leave_window()
        await self.journal.aclose()

    async def enter_window(self) -> None:
        """Wait until few enough of the model's answers are being generated or judged."""
        await self.evaluation.windows[self.shard.model].acquire()
        self._in_window += 1

    def leave_window(self) -> None:
        if self._in_window:
            self._in_window -= 1
            self.evaluation.windows[self.shard.model].release()

    def place(self, job: Job) -> Place:
        labels = {"run_id": self.session.run.run_id, "benchmark": self.shard.benchmark, "item_id": job.item.item_id}
        return Place(self.journal, labels, job.repeat, self._shared)

    def judge(self, job: Job) -> Judge | None:
        judges = self.evaluation.judges
        return judges.at(self.place(job), self.workload.part.judge_decoding, self.prompts) if judges else None
