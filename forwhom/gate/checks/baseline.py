"""There has to be a baseline, which only a person makes. A new one is asked until it is sharp enough."""

from collections.abc import Iterator
from dataclasses import replace

from forwhom.analysis.comparison.pairing import CASE
from forwhom.benchmarks import ways
from forwhom.benchmarks.figures import ALL
from forwhom.benchmarks.scoring import HEADLINE
from forwhom.evaluation.plan import Ask
from forwhom.gate.deciding import Check
from forwhom.gate.evidence import Evidence
from forwhom.gate.looks import more_rounds
from forwhom.lake.decisions import Finding, Status
from forwhom.stats.changes import own_error
from forwhom.stats.looks import BASELINE_ERROR


def _sharpening(evidence: Evidence) -> list[Ask]:
    asks: list[Ask] = []
    for tested in evidence.tested if evidence.is_pinning and 0 < evidence.margin < 1 else []:
        alone = replace(tested, base=None)
        figures = [*ways.figures(alone.benchmark, replace(alone.fair, frame=alone.fair.frame.with_columns(case=CASE)))]
        gating, is_pooled = alone.benchmark.score_rules.gating, any(each.condition == ALL for each in figures)
        for figure in (each for each in figures if gating.role(each, has_pooled_mean=is_pooled) == HEADLINE):
            estimate = figure.measure.estimate
            if estimate and estimate.terms and not estimate.harmonic_of:
                is_blunt = own_error(estimate) > BASELINE_ERROR * evidence.margin
                asks += more_rounds(alone, estimate.answers) if is_blunt else []
    return asks


class Baseline(Check):
    name, place = "baseline", 1

    def wishes(self, evidence: Evidence) -> list[Ask]:
        return evidence.once(_sharpening)

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        if evidence.is_pinning:
            yield self.finding("the baseline", Status.PASSED, "--pin asks for this run to be the next.")
        elif not evidence.has_baseline:
            advice = f"If it had one, check the lake's path. If not, read the report first. {evidence.to_accept}"
            yield self.finding("this suite", Status.UNSETTLED, "it has no baseline to be compared with.", advice)
