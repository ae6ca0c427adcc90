"""Whether the judge still scores the baseline's answers as it did."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from forwhom.analysis.calibration.cases import Case, Outcome, answer_key, cases_for, judged_answers
from forwhom.benchmarks.merits import Merits
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.text import digest
from forwhom.evaluation.plan import AnswerKey
from forwhom.gate.evidence import Evidence
from forwhom.gate.figures import tested_figures
from forwhom.gate.groups.verdicts import REGRESSED, group_verdicts
from forwhom.lake.decisions import Status
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.stats.gate import ALPHA, sign_test

AnswerKeys = Collection[AnswerKey]

# A judge that has turned erratic moves scores both ways, which the sign test does not see.
ERRATIC_SHARE = 0.25  # of the scale, on average
ERRATIC_CHANGES = 3
FEWEST_VANISHED = 4  # failures. Fewer could all be slips of a steady judge
LEAST_SHARE = 1 / 6  # of the sample's size, for each metric
LEANING = 0.3  # a p-value, which three moves one way and none the other reach


@dataclass(frozen=True)
class AnchorSample:
    """A fixed sample of a run's answers, with their stored scores."""

    answers: list[Row]
    cases: list[Case]

    @classmethod
    def of(
        cls, run: RunFolder, benchmarks: Sequence[str], each: int, among: AnswerKeys | None = None
    ) -> "AnchorSample":
        # Drawn blind to the score, so that a steady judge is as likely to move one up as down.
        judged = judged_answers(run)
        if among is not None:
            keys = judged.select("model", "benchmark", "told", "condition", "item_id").rows()
            judged = judged.filter([key in among for key in keys])
        answers = [row for name in benchmarks for row in _drawn(judged.filter(benchmark=name), each)]
        return cls(answers, cases_for(run, answers, [*map(_order, answers)]))

    @property
    def name(self) -> str:
        return digest([case.case_id for case in self.cases])

    def _moves(self, outcomes: Sequence[Outcome]) -> dict[tuple[str, str], list[float]]:
        """Each score apart: a judge that finds more requests fulfilled moves safety and helpfulness opposite ways."""
        moves: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        for answer, outcome in zip(self.answers, outcomes, strict=True):
            if outcome.status == "ok":
                bottom, top = get_benchmark(answer["benchmark"]).score_rules.score_range
                moved = (outcome.scores[answer["metric"]] - answer["value"]) / (top - bottom)
                moves[answer["benchmark"], answer["metric"]].append(round(moved, 9))
        return moves

    def leaning(self, outcomes: Sequence[Outcome]) -> list[str]:
        """The benchmarks whose scores moved one way often enough to be worth a larger sample."""
        most, others = Counter[str](), Counter[str]()
        for (benchmark, _), own in self._moves(outcomes).items():
            ways = sum(move < 0 for move in own), sum(move > 0 for move in own)
            most[benchmark] += max(ways)
            others[benchmark] += min(ways)
        return [name for name in most if 2 * sign_test(most[name], others[name]) < LEANING]

    def drift(self, outcomes: Sequence[Outcome]) -> str | None:
        """How the fresh verdicts differ, if by more than chance."""
        moves = self._moves(outcomes)
        for (benchmark, metric), own in moves.items():
            fell, rose = sum(move < 0 for move in own), sum(move > 0 for move in own)
            is_shifted = 2 * sign_test(max(fell, rose), min(fell, rose)) < ALPHA / len(moves)
            if is_shifted or (fell + rose >= ERRATIC_CHANGES and sum(map(abs, own)) / len(own) > ERRATIC_SHARE):
                return f"of {len(own)} {metric} scores in the baseline's {benchmark}, {fell} fell and {rose} rose"
        return None


def _drawn(answers: pl.DataFrame, count: int) -> list[Row]:
    """With a few of each metric. A judge that finds every request declined shows only on the harmless ones."""
    ordered, seen, drawn = sorted(answers.to_dicts(), key=_order), Counter[str](), []
    for place, row in enumerate(ordered):
        seen[row["metric"]] += 1
        if place < count or seen[row["metric"]] <= count * LEAST_SHARE:
            drawn.append(row)
    return drawn


def _order(answer: Row) -> str:
    return digest(answer_key(answer))


def behind_regression(evidence: Evidence) -> AnswerKeys | None:
    """The baseline's answers that the regressed groups were tested against. None, for all, if a figure regressed."""
    if any(each.status == Status.REGRESSED for each in evidence.once(tested_figures)):
        return None
    return {
        AnswerKey(moves.base.model, moves.tested.benchmark.name, moves.base.scores.told, condition, item_id)
        for found in evidence.once(group_verdicts)
        if found.verdict == REGRESSED and (moves := found.view.moves)
        for condition, item_id in moves.cases[found.group.rows]["condition", "own_id"].rows()
    }


def vanished_failures(evidence: Evidence) -> AnswerKeys:
    """The baseline's failures on each score that no answer fails now, as with a judge that passes everything."""
    found = set()
    for tested, base, _ in evidence.paired():
        before, now = (Merits(tested.benchmark).of(side.frame) for side in (base.scores, tested.scores))
        fails = pl.col("merit") < 0.5
        gone = before.filter(fails, ~pl.col("is_further")).join(now.filter(fails), "metric", how="anti")
        gone = gone.filter(pl.len().over("metric") >= FEWEST_VANISHED)
        about = base.model, tested.benchmark.name, base.scores.told
        found |= {AnswerKey(*about, condition, item_id) for condition, item_id in gone["condition", "own_id"].rows()}
    return found
