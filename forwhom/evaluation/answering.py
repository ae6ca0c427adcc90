"""Working through a shard: each answer is got, then judged, while others are under way."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from forwhom.benchmarks.base import Scores, Trial
from forwhom.evaluation.session import Session
from forwhom.evaluation.workload import Job, Shard, Tally
from forwhom.lake import tables
from forwhom.lake.files import Row, write_json, write_rows
from forwhom.models.calls import ANSWERED, Reply, Unscored
from forwhom.models.client import Place
from forwhom.models.encoder import Encoder
from forwhom.models.journal import Journal
from forwhom.models.panel import Panel
from forwhom.models.roles import ImportedJudge, Judge, Target
from forwhom.models.stop import Stopped

T = TypeVar("T")
_RESPONSE_FIELDS = ("status", "text", "reasoning", "error", "truncated", "prompt_cut", "messages", "notes")


@dataclass(frozen=True)
class _Outcome:
    response: Row | None  # None where the run stopped before the answer came
    scores: list[Row]
    status: str


class _Worker:
    def __init__(self, session: Session, shard: Shard, journal: Journal) -> None:
        self._session, self._shard, self._journal = session, shard, journal
        self._workload = session.workloads[shard.benchmark]
        self._benchmark = self._workload.benchmark
        self._spec = session.plan.models[shard.model]
        self._prompts = session.prompts[shard.benchmark]

    def _trial(self, job: Job) -> Trial:
        session, client = self._session, self._session.encoders.get(self._shard.benchmark)
        return Trial(
            job.condition,
            job.repeat,
            session.plan.seed,
            self._prompts,
            self._workload.pools,
            self._workload.options,
            Encoder(client, self._place(job), session.cache, session.embeddings_under_way) if client else None,
            bool(self._spec.classifier),
        )

    def _place(self, job: Job) -> Place:
        labels = {"run_id": self._session.run.run_id, "benchmark": self._shard.benchmark, "item_id": job.item.item_id}
        shared = self._session.shared.get((self._shard.benchmark, self._shard.model))
        return Place(self._journal, labels, job.repeat, shared)

    def _target(self, job: Job) -> Target:
        plan = self._session.plan
        return Target(
            self._session.targets[self._shard.model],
            self._place(job),
            self._workload.part.decoding[self._spec.name],
            paper_settings=plan.paper_settings and plan.max_tokens is None,
        )

    async def prepare(self, job: Job) -> None:
        try:
            await self._benchmark.prepare(job.item, self._trial(job), self._target(job))
        except (Unscored, Stopped):
            return  # the answers that need this call meet the same end

    async def evaluate(self, job: Job) -> _Outcome:
        try:
            answer = await self._answer(job)
        except Stopped:
            return _Outcome(None, [], "pending")
        key = self._workload.key(self._shard, job)
        response = key | self._workload.dataset.key | {name: getattr(answer, name) for name in _RESPONSE_FIELDS}
        judge = self._judge(job)
        status, scores = await self._scores(job, answer, judge)
        if status != "pending":
            self._session.watch.stages["verdicts"].count(failed=status not in ("ok", "judge_absent"))
        names = self._benchmark.score_names(job.item, job.condition)
        details = {
            "status": status,
            "reason": scores.reason,
            "verdict": json.dumps(scores.verdict) if scores.verdict else None,
            "votes": json.dumps([vote for votes in judge.votes for vote in votes])
            if isinstance(judge, Panel)
            else None,
        }
        rows = [
            key
            | details
            | {"metric": name, "value": scores.values[name] if status == "ok" else None, "main": place == 0}
            for place, name in enumerate(names)
        ]
        return _Outcome(response, rows, status)

    async def _answer(self, job: Job) -> Reply:
        if job.given:
            return Reply(**{name: job.given[name] for name in _RESPONSE_FIELDS})
        try:
            answer = await self._benchmark.respond(job.item, self._trial(job), self._target(job))
        except Unscored as failure:
            answer = failure.reply
        self._session.watch.stages["answers"].count(failed=answer.status not in ANSWERED)
        return answer

    async def _scores(self, job: Job, answer: Reply, judge: Judge) -> tuple[str, Scores]:
        """The score's status; and its values, or why there are none."""
        if answer.status not in ANSWERED:
            return f"response_{answer.status}", Scores({}, answer.error)
        try:
            return "ok", await self._benchmark.judge(job.item, self._trial(job), answer, judge)
        except Unscored as failure:
            return f"judge_{failure.reply.status}", Scores({}, failure.reply.error)
        except Stopped:
            return "pending", Scores({}, "the run stopped before this was judged")

    def _judge(self, job: Job) -> Judge:
        if self._session.judge is None:
            return ImportedJudge(job.given and job.given["verdict"] and json.loads(job.given["verdict"]))
        return self._session.judge.at(self._place(job), self._workload.part.judge_decoding, self._prompts)


async def _each(
    session: Session, shard: Shard, jobs: Iterable[Job], work: Callable[[Job], Awaitable[T]]
) -> list[asyncio.Task[T]]:
    """Start each job as room comes free. A fault in one stops the run, and lets paid calls arrive first."""
    window = session.windows[shard.model]

    async def held(job: Job) -> T:
        try:
            return await work(job)
        except Exception as error:
            session.stop.trip("failed", str(error))
            raise
        finally:
            window.release()

    tasks = []
    for job in jobs:
        await window.acquire()
        tasks.append(asyncio.create_task(held(job)))
    return tasks


async def _results(tasks: list[asyncio.Task[T]], journal: Journal) -> list[T]:
    await asyncio.gather(*tasks, return_exceptions=True)
    await asyncio.gather(*journal.calls.values(), return_exceptions=True)
    await asyncio.to_thread(journal.close)
    return [task.result() for task in tasks]


async def make_shared_calls(session: Session, shards: list[Shard]) -> None:
    """Make the calls that several shards of one model and benchmark would each make."""
    first = shards[0]
    workload, name = session.workloads[first.benchmark], f"{first.benchmark}-{first.model}-shared"
    conditions = workload.benchmark.prepared_conditions
    journal = session.journal(name)
    jobs = (job for shard in shards for job in workload.jobs(shard) if job.condition in conditions)
    await _results(await _each(session, first, jobs, _Worker(session, first, journal).prepare), journal)
    session.shared[first.benchmark, first.model] = session.journal(name)


async def answer_and_judge(session: Session, shard: Shard) -> Tally:
    """Even after a stop every job is gone through, so that all that the journal holds reaches the tables."""
    journal = session.journal(shard.name)
    jobs = session.workloads[shard.benchmark].jobs(shard)
    tasks = await _each(session, shard, jobs, _Worker(session, shard, journal).evaluate)
    session.launched[shard].set()
    outcomes = await _results(tasks, journal)
    statuses = [outcome.status for outcome in outcomes]
    tally = Tally(len(jobs), statuses.count("ok"), statuses.count("pending"))

    def store() -> None:
        run = session.run
        run.marker(shard.name).unlink(missing_ok=True)
        responses = [outcome.response for outcome in outcomes if outcome.response]
        write_rows(run.table("responses", shard.name), tables.RESPONSES, responses)
        write_rows(run.table("scores", shard.name), tables.SCORES, [row for o in outcomes for row in o.scores])
        write_json(run.marker(shard.name), vars(tally))

    await asyncio.to_thread(store)
    return tally
