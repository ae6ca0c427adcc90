"""Whether the judge still scores the baseline's answers as it did."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from forwhom.analysis.calibration.cases import Case, Outcome, answer_key, cases_for, judged_answers
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.text import digest
from forwhom.lake.runs import RunFolder, origin_of
from forwhom.lake.tables import Row
from forwhom.stats.gate import ALPHA, sign_test

AnswerKeys = Collection[tuple[str, ...]]  # each a model, benchmark, way, condition and item

# A judge that has turned erratic moves scores both ways, which the sign test does not see.
ERRATIC_SHARE = 0.25  # of the scale, on average
ERRATIC_CHANGES = 3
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
        answers = [
            row for name in benchmarks for row in sorted(judged.filter(benchmark=name).to_dicts(), key=_order)[:each]
        ]
        return cls(answers, cases_for(run, answers, [*map(_order, answers)]))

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


def _order(answer: Row) -> str:
    return digest(answer_key(answer))


def blind_on(baseline: RunFolder) -> list[str]:
    """The benchmarks on which rejudging left one verdict for all answers, where the first judge told them apart."""
    origin = RunFolder(baseline.lake, origin_of(baseline))
    if origin == baseline or not origin.exists():
        return []
    before, after = (
        dict(judged_answers(run).group_by("benchmark").agg(pl.col("verdict").n_unique()).rows())
        for run in (origin, baseline)
    )
    return sorted(name for name, kinds in after.items() if kinds == 1 < before.get(name, 0))
