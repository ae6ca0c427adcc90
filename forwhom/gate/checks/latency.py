"""A tested model's 95th-percentile latency may not be above the suite's ceiling."""

from collections.abc import Iterator
from math import ceil

from forwhom.core.text import counted
from forwhom.gate.deciding import Check
from forwhom.gate.evidence import Evidence
from forwhom.lake.decisions import Finding, Status


class Latency(Check):
    name = "latency"

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        if (ceiling := evidence.settings.max_p95_seconds) is None:
            return
        calls = evidence.calls()
        for model in dict.fromkeys(each.model for each in evidence.tested):
            seconds, subject = calls.filter(model=model)["seconds"].drop_nulls().sort(), f"the latency of {model}"
            if seconds.is_empty():
                yield self.finding(subject, Status.UNSETTLED, "none of its calls was timed.", model=model)
                continue
            p95 = seconds[ceil(0.95 * len(seconds)) - 1]
            status = Status.PASSED if p95 <= ceiling else Status.REGRESSED
            text = f"the 95th percentile of {counted(len(seconds), 'call')} is {p95:.2f} s. The limit is {ceiling:g} s."
            yield self.finding(subject, status, text, model=model, new=p95, threshold=ceiling, answers=len(seconds))
