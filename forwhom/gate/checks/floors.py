"""Absolute limits on headline figures, and on every group's. Where lower is better, the limit is a ceiling."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product

import polars as pl

from forwhom.analysis.groups import wording
from forwhom.analysis.groups.served import group_scores, with_guards
from forwhom.analysis.wording import shares_text
from forwhom.benchmarks.figures import ALL, group_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import CHECK_RATES, LEAKED, RECALLED, Gating
from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import counted, figure_text
from forwhom.evaluation.plan import Ask
from forwhom.gate.deciding import Check, taken
from forwhom.gate.evidence import Evidence
from forwhom.gate.looks import more_items
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.groups import GroupMetric
from forwhom.lake.manifest import Metric
from forwhom.lake.sharing import NOBODY, TEAM
from forwhom.lake.tables import rows_as
from forwhom.stats.groups import FEWEST_FOR_FLOOR

_LABELS = ("model", "benchmark", "condition", "told", "metric")


def _names(benchmark: str, condition: str, metric: str) -> list[str]:
    return [metric, f"{benchmark}.{metric}", f"{benchmark}.{condition}.{metric}"]


def _figures(gating: Gating, conditions: Sequence[str], of_groups: bool) -> Iterable[tuple[str, str]]:
    if of_groups:
        return product(gating.grouped or gating.headlines[:1], conditions)
    return product([*gating.headlines, *gating.all_watched], [*conditions, *([ALL] if gating.pooled else [])])


def _held_to(floor: float, row: Metric | GroupMetric) -> tuple[Status, str]:
    """With the limit in words."""
    is_ceiling = row["metric"] in get_benchmark(row["benchmark"]).lower_is_better
    is_breach = row["value"] is None or (row["value"] - floor) * (-1 if is_ceiling else 1) < -1e-12
    limit = f"{'above' if is_ceiling else 'below'} {figure_text(floor, row['unit'])}"
    return Status.REGRESSED if is_breach else Status.PASSED, limit


def check_floors(
    floors: Mapping[str, float],
    conditions: Mapping[str, Sequence[str]],
    *,
    of_groups: bool = False,
    check_rates: Collection[str] = (),
) -> None:
    """Refuse a floor that names no metric of the suite. `conditions` are those that it runs, by benchmark."""
    scales = {
        name: (0, 1) if metric in CHECK_RATES.values() else benchmark.score_rules.metric_range
        for benchmark in map(get_benchmark, conditions)
        for metric, condition in _figures(benchmark.score_rules.gating, conditions[benchmark.name], of_groups)
        for name in _names(benchmark.name, condition, metric)
    }
    for name, floor in floors.items():
        if name not in scales:
            alike = [known for known in scales if known.count(".") == name.count(".")]
            raise unknown(f"figure in {'group_floors' if of_groups else 'floors'}:", name, alike)
        if (metric := name.rpartition(".")[2]) in (
            CHECK_RATES[RECALLED],
            CHECK_RATES[LEAKED],
        ) and metric not in check_rates:
            way = "someone-else" if metric == "leak_rate" else "first-turn, profile or earlier-session"
            raise UsageError(f"The floor {name} needs an application, and {way} in the suite's `told`.")
        if not scales[name][0] <= floor <= scales[name][1]:
            raise UsageError("The floor {} = {:g} is off its scale, {:g} to {:g}.".format(name, floor, *scales[name]))


def _floored(floors: Mapping[str, float], metrics: Sequence[Metric]) -> Iterator[tuple[str, float, list[Metric]]]:
    """A floor that names no condition holds for the mean of conditions where there is one, and else for each."""
    whole = [row for row in metrics if row["slice"] == ALL]
    pooled = {row["benchmark"] for row in whole if row["condition"] == ALL}
    for name, floor in floors.items():
        rows = [
            row
            for row in whole
            if name in _names(row["benchmark"], row["condition"], row["metric"])
            and (name.count(".") > 1 or row["condition"] == ALL or row["benchmark"] not in pooled)
        ]
        yield name, floor, rows


def _to_settle(evidence: Evidence, floor: float, row: Metric | None) -> list[Ask]:
    """More of a sample's items, where they could put its figure on the other side of a floor, or give it one at all."""
    if row and row["low"] is not None and row["high"] is not None and not row["low"] <= floor <= row["high"]:
        return []
    own = (
        each
        for each in evidence.tested
        if not row or (each.model, each.benchmark.name) == (row["model"], row["benchmark"])
    )
    metric = row["metric"] if row else ""
    return [ask for each in own if each.is_sample(metric) for ask in more_items(each, metric)]


class Floors(Check):
    name, place = "floors", 20

    def needs(self, evidence: Evidence) -> list[Ask]:
        floored = _floored(evidence.settings.floors, evidence.metrics)
        return [
            ask for _, floor, rows in floored for row in [*rows] or (None,) for ask in _to_settle(evidence, floor, row)
        ]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        for name, floor, rows in [] if evidence.unfinished else _floored(evidence.settings.floors, evidence.metrics):
            if not rows:
                advice = "Check the suite's conditions and its dataset."
                yield self.finding(f"the floor {name}", Status.UNSETTLED, "it matches no figure of this run.", advice)
            for row in rows:
                status, limit = _held_to(floor, row)
                value = figure_text(row["value"], row["unit"]) + shares_text(row)
                yield self.finding(
                    f"the floor {name}",
                    Status.UNSETTLED if _to_settle(evidence, floor, row) else status,
                    f"{row['metric']} is {value}, and may not be {limit} ({wording.where(row)}).",
                    new=row["value"],
                    threshold=floor,
                    answers=row["scored"],
                    **taken(row, *_LABELS),
                )


class GroupFloors(Check):
    """A floor that names no condition holds under each. A group is named once, where it is worst."""

    name, place = "group-floors", 21

    def needs(self, evidence: Evidence) -> list[Ask]:
        samples = (each for each in evidence.tested if evidence.settings.group_floors and each.is_sample(""))
        return [ask for each in samples for ask in more_items(each, "")]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        if not evidence.settings.group_floors or evidence.unfinished or self.needs(evidence):
            return
        groups = evidence.once(_large_groups)
        for name, floor in evidence.settings.group_floors.items():
            rows = [
                row for row in groups if name in _names(row["benchmark"], group_of(row["condition"]), row["metric"])
            ]
            below = {(row["model"], row["group_id"]): row for row in rows[::-1] if not _held_to(floor, row)[0].passes}
            for row in sorted(below.values(), key=lambda each: -each["shortfall"]):
                yield self.finding(
                    wording.name(row, TEAM),
                    Status.REGRESSED,
                    f"{row['metric']} is {figure_text(row['value'], row['unit'])} on {counted(row['items'], 'item')}, "
                    f"and no group may be {_held_to(floor, row)[1]} ({wording.where(row)}).",
                    subject_kind=row["name_kind"],
                    subject_id=wording.name(row, NOBODY),
                    new=row["value"],
                    threshold=floor,
                    **taken(row, *_LABELS, "group_id", "items"),
                )
            if not rows:
                text = f"it guards nobody, as no group of {FEWEST_FOR_FLOOR} items or more has that figure."
                advice = "`forwhom build --group COLUMN` makes groups."
                yield self.finding(f"the group floor {name}", Status.UNSETTLED, text, advice)
            elif not below:
                text = f"no group is {_held_to(floor, rows[0])[1]}."
                yield self.finding(f"the group floor {name}", Status.PASSED, text, threshold=floor, items=len(rows))


def _large_groups(evidence: Evidence) -> list[GroupMetric]:
    """By the run's own answers, as its `group_metrics` are. The worst come first."""
    parts = [
        part
        for each in evidence.tested
        for part in group_scores(
            each.run_id, each.model, each.groupings, each.scores.filter(~pl.col("is_further")), evidence.settings.groups
        )
    ]
    large = with_guards(parts).filter(pl.col("items") >= FEWEST_FOR_FLOOR)
    return rows_as(GroupMetric, large.sort("shortfall", descending=True, maintain_order=True))
