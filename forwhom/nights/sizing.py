"""How many items a suite needs for its healthy nights to pass."""

from collections.abc import Iterator, Sequence
from math import ceil

from forwhom.benchmarks.scoring import HEADLINE
from forwhom.core.text import dollars
from forwhom.evaluation.dry_run import NeededItems
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.resampling import pools_of
from forwhom.evaluation.workload import Workload
from forwhom.lake.comparisons import ComparedFigure, read_comparison
from forwhom.lake.nights import nights_of_suite
from forwhom.nights.night import Night
from forwhom.stats.looks import FIRST_LOOK, items_to_pass

ASSUMED_FLIPS = 0.1  # of verdicts between two nights, until a night has measured it


def needed_items(night: Night, workloads: Sequence[Workload]) -> list[NeededItems]:
    margin, figures = night.config.margin(None, night.name), _last_headlines(night)
    needs: list[NeededItems] = []
    for workload in workloads if margin else []:
        every, own = pools_of(workload, beyond_limit=True), pools_of(workload)
        for metric, items in every.items():
            measured = [_variance(row, margin) for row in figures if _is_of(row, workload.part.name, metric)]
            needed = max(items_to_pass(max(measured, default=ASSUMED_FLIPS), margin), _fewest(margin))
            needs.append(
                {
                    "benchmark": workload.part.name,
                    "metric": metric,
                    "items": len(own.get(metric, [])),
                    "items_needed": needed,
                    "limit_needed": ceil(needed * sum(map(len, every.values())) / len(items)),
                    "dataset_items": len(items),
                    "is_measured": bool(measured),
                }
            )
    return needs


def _fewest(margin: float) -> int:
    """Even where nothing changes, the gate allows for changes that it has not seen."""
    return ceil(3 / margin)


def _is_of(row: ComparedFigure, benchmark: str, metric: str) -> bool:
    return (row["benchmark"], row["metric"], row["role"]) == (benchmark, metric, HEADLINE) and bool(row["margin"])


def _variance(row: ComparedFigure, margin: float) -> float:
    """Of one item's change, as a share of the metric's range, with what clustering adds."""
    return ((row["standard_error"] or 0) * margin / (row["margin"] or 1)) ** 2 * row["items"]


def _last_headlines(night: Night) -> list[ComparedFigure]:
    """A night that regressed has a spread of its own, which a healthy one would not."""
    healthy = (
        each for each in nights_of_suite(night.lake, night.name) if each["verdict"] in ("passed", "inconclusive")
    )
    last = next((each["comparison_id"] for each in healthy if each["comparison_id"]), None)
    comparison = read_comparison(night.lake, last) if last else None
    return comparison["figures"] if comparison else []


def notes(night: Night, plan: Plan, needs: Sequence[NeededItems], cost: float | None) -> Iterator[str]:
    """`cost` is that of the night as planned."""
    for need in needs:
        basis = "at the last night's noise" if need["is_measured"] else f"if {ASSUMED_FLIPS:.0%} of verdicts flip"
        lack = f" The dataset has {need['dataset_items']:,}, so add items or repeats, or raise the margin."
        yield (
            f"To pass nine healthy nights in ten, {need['metric']} on {need['benchmark']} needs about "
            f"{need['items_needed']:,} items {basis}. The suite asks {need['items']:,}."
            f"{lack if need['dataset_items'] < need['items_needed'] else ''}"
        )
    if plan.limit and any(need["items"] < min(need["items_needed"], need["dataset_items"]) for need in needs):
        yield (
            f"Set limit = {max(need['limit_needed'] for need in needs)}, and pin a baseline of at least that size. "
            "Or remove the limit, and set stop_early = true."
        )
    planned, baseline = sum(need["items"] for need in needs), night.baseline
    coverage = (baseline.manifest()["coverage"] or []) if baseline else []
    if (
        plan.limit
        and planned
        and (most := sum({row["benchmark"]: row["items"] for row in coverage}.values())) > planned
    ):
        money = f", for about {dollars(cost * most / planned)}" if cost else ""
        yield f"A night that cannot decide goes on past its limit, to at most {most:,} items{money}, within max_cost."
    if night.suite.stop_early and any(need["items"] > FIRST_LOOK for need in needs):
        yield "These are the calls of a whole night. Once there is a baseline, stop_early makes most nights ask fewer."
