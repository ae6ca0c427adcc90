"""A new judge has to see the baseline much as the one did that a person accepted."""

from collections.abc import Iterator

from forwhom.analysis.groups.wording import where
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.text import figure_text
from forwhom.gate.deciding import Check, taken
from forwhom.gate.evidence import Evidence, Rejudging
from forwhom.gate.figures import headline_rows
from forwhom.lake.decisions import Finding, Status

_KEY = ("model", "benchmark", "condition", "told", "metric")


class Judge(Check):
    name, place, compares = "judge", 3, True

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        if evidence.rejudging:
            fine = "judged again, no headline of the baseline moved by more than the margin."
            yield from [*self._doubts(evidence.rejudging, evidence)] or [self.finding("the judge", Status.PASSED, fine)]

    def _doubts(self, rejudging: Rejudging, evidence: Evidence) -> Iterator[Finding]:
        advice = f"Read some of its verdicts, and mend it if they are wrong. If they are right: {evidence.to_accept}"
        if rejudging.unmended:
            remedy = "`forwhom nightly` judges the baseline again."
            yield self.finding("the judge", Status.UNSETTLED, f"it has drifted: {rejudging.unmended}.", remedy)
        now = {tuple(map(row.get, _KEY)): row["value"] for row in headline_rows(rejudging.now)}
        for row in headline_rows(rejudging.accepted):
            bottom, top = get_benchmark(row["benchmark"]).score_rules.metric_range
            before, after, margin = row["value"], now.get(tuple(map(row.get, _KEY))), evidence.margin * (top - bottom)
            if before is not None and (after is None or abs(after - before) > margin + 1e-9):
                moved = " to ".join(figure_text(value, row["unit"]) for value in (before, after))
                text = f"judged again, the baseline's {row['metric']} went from {moved} ({where(row)})."
                numbers = {"base": before, "new": after, "threshold": margin, **taken(row, *_KEY)}
                yield self.finding("the judge", Status.UNSETTLED, text, advice, **numbers)
        for name in rejudging.blind_on:
            text = f"it now gives every baseline answer the same {name}, so it may be broken."
            yield self.finding("the judge", Status.UNSETTLED, text, advice)
