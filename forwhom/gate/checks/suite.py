"""The run has to test all that the baseline does, and nothing that the baseline cannot vouch for."""

from collections.abc import Iterator

import polars as pl

from forwhom.analysis.groups.wording import told_text
from forwhom.benchmarks.scoring import RUBRIC_MET
from forwhom.gate.deciding import Check
from forwhom.gate.evidence import ROUND, Base, Difference, Evidence, Tested
from forwhom.lake.decisions import Finding, Status


def differences(evidence: Evidence) -> list[Difference]:
    own = (each for tested in evidence.tested if tested.base for each in _in_scores(tested, tested.base))
    return list(dict.fromkeys([*evidence.differences, *own]))


def _scores_in(scores: pl.DataFrame) -> list[tuple[str, str]]:
    return sorted(scores.filter(~pl.col("is_further")).select(ROUND).unique().rows())


def _in_scores(tested: Tested, base: Base) -> Iterator[Difference]:
    """The conditions that only one side has, and under the others, the scores of which no item pairs."""
    before, after, paired = map(_scores_in, (base.whole.frame, tested.scores.frame, tested.fair.frame))
    place = f"on {tested.benchmark.name}{told_text(tested.told)}"
    for is_lost, own, other in ((True, before, after), (False, after, before)):
        for condition, metric in own:
            # An edited rubric is a new row, which is compared with the baseline's other rubrics.
            has_peers = (condition, metric) in (other if is_lost or metric == RUBRIC_MET else paired)
            if condition not in dict(other):
                yield Difference(f"the condition {condition} {place}", is_lost)
            elif not has_peers:
                yield Difference(f"the items scored for {metric} {place}", is_lost)


class Suite(Check):
    name, place, compares = "suite", 2, True

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        found = evidence.once(differences)
        for each in found:
            text = "it was removed or changed since the baseline." if each.is_lost else "the baseline lacks it."
            yield self.finding(each.what, Status.UNSETTLED, text, f"If the change is meant: {evidence.to_accept}")
        if evidence.has_baseline and not found:
            yield self.finding("this suite", Status.PASSED, "it tests what the baseline does.")
