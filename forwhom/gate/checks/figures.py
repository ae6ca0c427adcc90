"""Every headline has to be shown within the margin, and no other gated figure may fall beyond it."""

from collections.abc import Iterable, Iterator

import polars as pl

from forwhom.analysis.failures import usual_failure
from forwhom.analysis.wording import metric_text, shares_text
from forwhom.benchmarks.figures import ALL
from forwhom.benchmarks.scoring import DETAIL, HEADLINE
from forwhom.core.text import counted, figure_text
from forwhom.evaluation.plan import Ask
from forwhom.gate.deciding import Check, taken
from forwhom.gate.evidence import Evidence
from forwhom.gate.figures import LOST, TestedFigure, figure_rows, tested_figures
from forwhom.gate.looks import next_look
from forwhom.lake.comparisons import ComparedFigure
from forwhom.lake.decisions import EVERYONE, Finding, Status

_LABELS = (
    "model",
    "benchmark",
    "condition",
    "told",
    "metric",
    "slice",
    "base",
    "new",
    "low",
    "high",
    "p_value",
    "items",
)


class Figures(Check):
    name, place, compares = "figures", 30, True

    def needs(self, evidence: Evidence) -> list[Ask]:
        figures = evidence.once(tested_figures)
        if any(each.status == Status.REGRESSED for each in figures):
            return []
        doubts = [each for each in figures if each.status == Status.UNSETTLED]
        # A mean of two headlines waits until their own doubts are settled.
        simple = [each for each in doubts if not (each.change.new and each.change.new.harmonic_of)]
        return _next_looks(simple, evidence.margin) or _next_looks(doubts, evidence.margin)

    def wishes(self, evidence: Evidence) -> list[Ask]:
        """The further answers that could prove a gain beyond the margin."""
        margin = evidence.margin
        return [
            ask
            for each in evidence.once(tested_figures)
            if (each.change.role, each.status) == (HEADLINE, Status.PASSED) and (shift := each.shift)
            if shift.gain > margin / 2 and shift.gain + shift.error > margin
            for ask in next_look(each.tested, each.metric, shift, margin)
        ]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        both = zip(evidence.once(tested_figures), evidence.once(figure_rows), strict=True)
        has_regressed = any(each.status == Status.REGRESSED for each in evidence.once(tested_figures))
        # The headlines, and then the surest falls.
        for figure, row in sorted(both, key=lambda each: -1 if each[1]["role"] == HEADLINE else each[0].p_value or 0):
            if row["role"] != DETAIL:
                subject = EVERYONE if row["slice"] == ALL else '{0} "{2}"'.format(*row["slice"].partition("="))
                numbers = taken(row, *_LABELS) | {"answers": figure.shift and figure.shift.answers}
                advice = _advice(row, evidence) if figure.status == Status.UNSETTLED and not has_regressed else None
                numbers["failure"], most_often = _usual_failure(figure, row)
                text = _text(figure, row) + most_often
                yield self.finding(subject, figure.status, text, advice, threshold=row["margin"], **numbers)


def _next_looks(figures: Iterable[TestedFigure], margin: float) -> list[Ask]:
    shifts = ((each, each.in_doubt(margin)) for each in figures)
    return [ask for each, shift in shifts if shift for ask in next_look(each.tested, each.metric, shift, margin)]


def _text(figure: TestedFigure, row: ComparedFigure) -> str:
    where = figure.tested.where(row["condition"])
    if row["difference"] is None:
        return f"too little of {row['metric']} was scored ({where})."
    base, new = (figure_text(value, row["unit"]) for value in (row["base"], row["new"]))
    moved = f"stayed at {new}" if base == new else f"went from {base} to {new}"
    why = f" {row['remark'].capitalize()}." if row["remark"] and figure.status == Status.UNSETTLED else ""
    return f"{metric_text(row)} {moved}{shares_text(row)} on {counted(row['items'], 'item')} ({where}).{why}"


def _usual_failure(figure: TestedFigure, row: ComparedFigure) -> tuple[str | None, str]:
    if row["difference"] is None or figure.status.passes or not figure.tested.benchmark.judges_actions:
        return None, ""
    failed, (name, _, value) = figure.tested.newly_failed(row["condition"], row["metric"]), row["slice"].partition("=")
    return usual_failure(failed.filter(pl.col(f"slice:{name}") == value) if value else failed)


def _advice(row: ComparedFigure, evidence: Evidence) -> str:
    if row["remark"] == LOST or row["difference"] is None:
        return "The `results` view says why answers went unscored. Mend that, and `forwhom resume` tries them again."
    return f"More answers would not settle it. Fix what fell, or make a sharper baseline. {evidence.to_accept}"
