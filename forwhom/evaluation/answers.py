"""Working through a shard: each answer is got, then judged, while others are under way."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from forwhom.benchmarks.base import Scores, Trial
from forwhom.engine.progress import Stage
from forwhom.engine.session import Session
from forwhom.evaluation.workload import Job, Shard, Tally
from forwhom.lake import tables
from forwhom.lake.files import read_rows, write_json, write_rows
from forwhom.lake.runs import SHARED
from forwhom.lake.tables import Row
from forwhom.models.calls import ANSWERED, Reply, Unscored
from forwhom.models.client import Place
from forwhom.models.conversation import Target
from forwhom.models.encoder import Encoder
from forwhom.models.journal import Journal
from forwhom.models.judging.judges import ImportedJudge, Judge
from forwhom.models.judging.panel import Panel
from forwhom.models.stop import Stopped

T = TypeVar("T")
_RESPONSE_FIELDS = (
    "status",
    "text",
    "reasoning",
    "error",
    "truncated",
    "prompt_cut",
    "messages",
    "notes",
    "tool_calls",
)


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

    def _trial(self, job: Job, place: Place | None = None) -> Trial:
        """With the place of an answer's calls, it has the models that making the answer may need."""
        session, name, models = self._session, self._shard.benchmark, dict[str, Any]()
        if place and (client := session.encoders.get(name)):
            models["encoder"] = Encoder(client, place, session.cache, session.embeddings_under_way)
        if place and (client := session.helpers.get(name)):
            models["helper"] = Target(client, place, self._workload.part.decoding[client.spec.name])
        if place and job.condition in self._benchmark.costly_conditions:
            models["judge"] = self._judge(job)
        return self._workload.trial(job, self._shard.model, self._prompts, **models)

    def _place(self, job: Job) -> Place:
        labels = {"run_id": self._session.run.run_id, "benchmark": self._shard.benchmark, "item_id": job.item.item_id}
        shared = self._session.shared.get((self._shard.benchmark, self._shard.model))
        return Place(self._journal, labels, job.repeat, shared)

    def _target(self, place: Place) -> Target:
        plan = self._session.plan
        return Target(
            self._session.targets[self._shard.model],
            place,
            self._workload.part.decoding[self._spec.name],
            paper_settings=plan.paper_settings and plan.max_tokens is None,
            block_notice=self._prompts.block_notice,
        )

    async def prepare(self, job: Job) -> None:
        try:
            place = self._place(job)
            await self._benchmark.prepare(job.item, self._trial(job, place), self._target(place))
        except (Unscored, Stopped):
            return  # the answers that need this call meet the same end

    async def evaluate(self, job: Job) -> _Outcome:
        place = self._place(job)
        try:
            answer = await self._answer(job, place)
        except Stopped:
            return _Outcome(None, [], "pending")
        key = self._workload.key(self._shard, job)
        response = key | self._workload.dataset.key | {name: getattr(answer, name) for name in _RESPONSE_FIELDS}
        response |= {name: job.given.get(name) for name in tables.USAGE} if job.given else place.usage()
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
            | {"metric": name, "value": scores.values[name] if status == "ok" else None, "main": position == 0}
            for position, name in enumerate(names)
        ]
        return _Outcome(response, rows, status)

    async def _answer(self, job: Job, place: Place) -> Reply:
        if job.given:
            return Reply(
                **{name: job.given[name] for name in _RESPONSE_FIELDS if name in job.given},
                block_notice=self._prompts.block_notice,
            )
        try:
            answer = await self._benchmark.respond(job.item, self._trial(job, place), self._target(place))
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


def _shared_journal(shard: Shard) -> str:
    return f"{shard.benchmark}-{shard.model}{SHARED}"


async def make_shared_calls(session: Session, shards: list[Shard]) -> None:
    """Make the calls that several shards of one model and benchmark would each make."""
    first = shards[0]
    workload, name = session.workloads[first.benchmark], _shared_journal(first)
    conditions = workload.benchmark.prepared_conditions
    journal = session.journal(name)
    jobs = (job for shard in shards for job in workload.jobs(shard) if job.condition in conditions)
    await _results(await _each(session, first, jobs, _Worker(session, first, journal).prepare), journal)
    session.shared[first.benchmark, first.model] = session.journal(name)


def _with_stored_answers(session: Session, shard: Shard, jobs: list[Job]) -> list[Job]:
    """Where a shard's calls are gone and its responses are not, these are kept, and not asked for again."""
    if not session.targets or session.run.table("calls", shard.name).exists():
        return jobs
    rows = read_rows(session.run.table("responses", shard.name))
    kept = {(r["item_id"], r["condition"], r["repeat"]): r for r in rows if r["status"] in ANSWERED}
    return [replace(job, given=kept.get((job.item.item_id, job.condition, job.repeat))) for job in jobs]


async def answer_and_judge(session: Session, shard: Shard) -> Tally:
    """Even after a stop every job is gone through, so that all that the journal holds reaches the tables."""
    journal = session.journal(shard.name)
    jobs = _with_stored_answers(session, shard, session.workloads[shard.benchmark].jobs(shard))
    session.begun[shard].set()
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


async def answer_and_judge_alone(session: Session, shard: Shard) -> None:
    """As a cluster's worker, with the calls that its leader made for all shards."""
    session.shared[shard.benchmark, shard.model] = session.journal(_shared_journal(shard))
    session.watch.stages = {"answers": Stage(), "verdicts": Stage()}
    await answer_and_judge(session, shard)
