"""How many answers a suite's healthy nights take to pass."""

from collections.abc import Iterator, Sequence
from math import ceil

from forwhom.evaluation.dry_run import NeededAnswers
from forwhom.evaluation.resampling import pools_of
from forwhom.evaluation.workload import Workload
from forwhom.gate.stored import decision_of_night
from forwhom.lake.decisions import Finding, GateVerdict
from forwhom.lake.nights import nights_of_suite
from forwhom.nights.suite import NightlySuite
from forwhom.stats.looks import FIRST_LOOK, answers_to_pass

ASSUMED_FLIPS = 0.1  # of verdicts between two nights, until a night has measured it


def needed_answers(suite: NightlySuite, workloads: Sequence[Workload]) -> list[NeededAnswers]:
    margin, needs = suite.gate_settings.margin, list[NeededAnswers]()
    passed = next(
        (each for each in nights_of_suite(suite.lake, suite.name) if each.verdict == GateVerdict.PASSED), None
    )
    last = decision_of_night(suite.lake, passed).findings if passed else []
    for workload in workloads if 0 < margin < 1 else []:
        for metric, items in pools_of(workload).items():
            taken = [each.answers for each in last if _is_of(each, workload.part.name, metric) and each.answers]
            needs.append(
                {
                    "benchmark": workload.part.name,
                    "metric": metric,
                    "items": len(items),
                    "answers_needed": max(taken, default=answers_to_pass(ASSUMED_FLIPS / 2, margin)),
                    "is_measured": bool(taken),
                }
            )
    return needs


def _is_of(finding: Finding, benchmark: str, metric: str) -> bool:
    return (finding.check, finding.benchmark, finding.metric, finding.slice) == ("figures", benchmark, metric, "all")


def notes(suite: NightlySuite, needs: Sequence[NeededAnswers]) -> Iterator[str]:
    for need in needs:
        if (rounds := ceil(need["answers_needed"] / need["items"])) > 1:
            basis = (
                "as on the last night that passed"
                if need["is_measured"]
                else f"if {ASSUMED_FLIPS:.0%} of verdicts flip"
            )
            yield (
                f"To pass, {need['metric']} on {need['benchmark']} takes about {need['answers_needed']:,} answers, "
                f"{basis}. So a night asks its {need['items']:,} items about {rounds:,} times, within max_cost. "
                "One time is counted."
            )
    if suite.table.stop_early and any(need["items"] > FIRST_LOOK for need in needs):
        yield "These are the calls of a whole night. Once there is a baseline, stop_early makes most nights ask fewer."
