"""Judging a shard's answers as they arrive."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from forwhom.benchmarks import rubric, ways
from forwhom.benchmarks.scoring import RUBRIC_MET
from forwhom.benchmarks.trial import Scores
from forwhom.core.coroutines import results
from forwhom.evaluation.shard_work import ShardWork
from forwhom.evaluation.workload import Job, Tally
from forwhom.lake.tables import Row
from forwhom.models.calls import ANSWERED, Reply, Unscored, all_of
from forwhom.models.judging.judges import ImportedJudge, Judge
from forwhom.models.judging.panel import Panel
from forwhom.models.stop import Stopped

Judging = Callable[[Judge], Awaitable[Scores]]


async def score(work: ShardWork) -> None:
    """Write the shard's scores, and then the marker that says how much of it is done."""
    work.is_judging.set()
    tasks = []
    while arrived := await work.answers.get():
        tasks.append(work.session.start(_rows(work, *arrived)))
    each = await results(tasks)
    statuses = [_status({row["status"] for row in rows}) for rows in each]
    await work.has_stored_responses.wait()
    await work.journal.aclose()
    run, name = work.session.run, work.shard.name
    await asyncio.to_thread(run.table("scores", name).write, [row for rows in each for row in rows])
    run.mark(name, vars(Tally(len(each), statuses.count("ok"), statuses.count("pending"))))


def _status(of_scores: set[str]) -> str:
    """An answer is done only once all its scores are, so that a resume goes back to it."""
    return "pending" if not of_scores or "pending" in of_scores else "ok" if of_scores == {"ok"} else "unscored"


async def _rows(work: ShardWork, job: Job, coming: Awaitable[Reply | None]) -> list[Row]:
    """One for each of the answer's scores. There are none if the run stopped before the answer came."""
    try:
        if (answer := await coming) is None:
            return []
        workload, model = work.workload, work.shard.model
        trial = workload.trial(job, model, work.prompts)
        asked: list[tuple[Sequence[str], Judging]] = [
            (workload.score_names(job), partial(workload.benchmark.judge, job.item, trial, answer))
        ]
        if (name := workload.check_of(job, model)) and ways.can_check(name, answer):
            asked.append(([name], partial(ways.checked, name, trial, answer)))
        if expected := workload.rubric_of(job, model):
            asked.append(
                ([RUBRIC_MET], partial(rubric.judged, workload.benchmark, expected, job.item, answer, work.prompts))
            )
        # Together, so that a batched judge gives them all in one round.
        judging = [_rows_of(work, job, answer, *each) for each in asked]
        rows = [row for own in (await all_of(judging) if judging[1:] else [await judging[0]]) for row in own]
    finally:
        work.leave_window()
    if (status := rows[0]["status"]) != "pending":
        work.evaluation.judged.count(failed=status not in ("ok", "judge_absent"))
    return [work.workload.key(work.shard, job) | row | {"main": row is rows[0]} for row in rows]


async def _rows_of(work: ShardWork, job: Job, answer: Reply, names: Sequence[str], judging: Judging) -> list[Row]:
    judge = work.judge(job) or ImportedJudge(job.given and json.loads(job.given["verdict"] or "null"))
    status, scores = await _scores(answer, partial(judging, judge))
    shared = {
        "status": status,
        "reason": scores.reason,
        "verdict": json.dumps(scores.verdict) if scores.verdict else None,
        "votes": json.dumps([vote for votes in judge.votes for vote in votes]) if isinstance(judge, Panel) else None,
    }
    return [shared | {"metric": name, "value": scores.values[name] if status == "ok" else None} for name in names]


async def _scores(answer: Reply, judging: Callable[[], Awaitable[Scores]]) -> tuple[str, Scores]:
    """The score's status; and its values, or why there are none."""
    if answer.status not in ANSWERED:
        return f"response_{answer.status}", Scores({}, answer.error)
    try:
        return "ok", await judging()
    except Unscored as failure:
        return f"judge_{failure.reply.status}", Scores({}, failure.reply.error)
    except Stopped:
        return "pending", Scores({}, "the run stopped before this was judged")
