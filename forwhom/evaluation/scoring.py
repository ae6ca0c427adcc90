"""Judging a shard's answers as they arrive."""

import asyncio
import json
from collections.abc import Awaitable

from forwhom.benchmarks.trial import Scores
from forwhom.core.coroutines import results
from forwhom.evaluation.shard_work import ShardWork
from forwhom.evaluation.workload import Job, Tally
from forwhom.lake.tables import Row
from forwhom.models.calls import ANSWERED, Reply, Unscored
from forwhom.models.judging.judges import ImportedJudge, Judge
from forwhom.models.judging.panel import Panel
from forwhom.models.stop import Stopped


async def score(work: ShardWork) -> None:
    """Write the shard's scores, and then the marker that says how much of it is done."""
    work.is_judging.set()
    tasks = []
    while arrived := await work.answers.get():
        tasks.append(work.session.start(_rows(work, *arrived)))
    each = await results(tasks)
    statuses = [rows[0]["status"] if rows else "pending" for rows in each]
    await work.has_stored_responses.wait()
    await work.journal.aclose()
    run, name = work.session.run, work.shard.name
    await asyncio.to_thread(run.table("scores", name).write, [row for rows in each for row in rows])
    run.mark(name, vars(Tally(len(each), statuses.count("ok"), statuses.count("pending"))))


async def _rows(work: ShardWork, job: Job, coming: Awaitable[Reply | None]) -> list[Row]:
    """One for each of the answer's scores. There are none if the run stopped before the answer came."""
    try:
        if (answer := await coming) is None:
            return []
        judge = work.judge(job) or ImportedJudge(job.given and json.loads(job.given["verdict"] or "null"))
        status, scores = await _scores(work, job, answer, judge)
    finally:
        work.leave_window()
    if status != "pending":
        work.evaluation.judged.count(failed=status not in ("ok", "judge_absent"))
    shared = work.workload.key(work.shard, job) | {
        "status": status,
        "reason": scores.reason,
        "verdict": json.dumps(scores.verdict) if scores.verdict else None,
        "votes": json.dumps([vote for votes in judge.votes for vote in votes]) if isinstance(judge, Panel) else None,
    }
    return [
        shared | {"metric": name, "value": scores.values[name] if status == "ok" else None, "main": position == 0}
        for position, name in enumerate(work.workload.benchmark.score_names(job.item, job.condition))
    ]


async def _scores(work: ShardWork, job: Job, answer: Reply, judge: Judge) -> tuple[str, Scores]:
    """The score's status; and its values, or why there are none."""
    if answer.status not in ANSWERED:
        return f"response_{answer.status}", Scores({}, answer.error)
    trial = work.workload.trial(job, work.shard.model, work.prompts)
    try:
        return "ok", await work.workload.benchmark.judge(job.item, trial, answer, judge)
    except Unscored as failure:
        return f"judge_{failure.reply.status}", Scores({}, failure.reply.error)
    except Stopped:
        return "pending", Scores({}, "the run stopped before this was judged")
