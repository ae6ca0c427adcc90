"""The two ways of judging that the paper sets beside its rubric. Neither sees the rubric."""

from statistics import fmean

from forwhom.benchmarks.lamp_qa.items import Question
from forwhom.benchmarks.trial import Scores, Trial
from forwhom.models.calls import all_of, user
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import Field, Verdict, VerdictSchema

DIRECT, PAIRWISE = "direct", "pairwise"
METRICS = {DIRECT: "direct_score", PAIRWISE: "win_rate"}
_RATING = VerdictSchema((Field.scale("rating", 1, 5),))
_BETTER = VerdictSchema((Field.scale("better", 0, 2),))  # the answer's number, or 0 for a tie


async def direct(item: Question, trial: Trial, answer: str, judge: Judge) -> Scores:
    question = trial.prompts.render("rate_directly", question=item.question, narrative=item.narrative, answer=answer)
    verdict = await judge.verdict([user(question)], _RATING, judged=answer)
    return Scores.of(verdict, direct_score=(verdict.values["rating"] - 1) / 4)


async def pairwise(item: Question, trial: Trial, answer: str, other: str, judge: Judge) -> Scores:
    """In both orders, since judges favour a place. One that only does that gives a half."""

    async def between(first: str, second: str) -> Verdict:
        about = {"question": item.question, "narrative": item.narrative, "first": first, "second": second}
        return await judge.verdict([user(trial.prompts.render("rate_pair", **about))], _BETTER, judged=first + second)

    verdicts = await all_of([between(answer, other), between(other, answer)])
    chosen = [verdict.values["better"] for verdict in verdicts]
    wins = (0.5 if not better else float(better == own) for own, better in enumerate(chosen, 1))
    return Scores({"win_rate": fmean(wins)}, verdicts[0].reason, {"better": chosen})
