"""Both runs have to be complete."""

from collections.abc import Iterator

from forwhom.gate.deciding import Check
from forwhom.gate.evidence import Evidence
from forwhom.lake.decisions import Finding, Status


class Runs(Check):
    name, place = "runs", 0

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        for run_id, status in evidence.unfinished.items():
            advice = f"`forwhom resume {run_id}` may finish it."
            yield self.finding(f"run {run_id}", Status.UNSETTLED, f"it is not complete ({status}).", advice)
