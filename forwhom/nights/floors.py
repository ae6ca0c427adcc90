"""Absolute limits on headline figures, and on every group's. Where lower is better, the limit is a ceiling."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import cast

import polars as pl

from forwhom.analysis.groups import wording
from forwhom.analysis.groups.served import group_metrics
from forwhom.analysis.wording import figure_name, shares_text
from forwhom.benchmarks.figures import ALL, group_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import CHECK_RATES, LEAKED, RECALLED, Gating
from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import counted, figure_text
from forwhom.lake.groups import GroupMetric
from forwhom.lake.manifest import Metric
from forwhom.lake.runs import RunFolder
from forwhom.stats.groups import FEWEST_ITEMS


def _names(benchmark: str, condition: str, metric: str) -> list[str]:
    return [metric, f"{benchmark}.{metric}", f"{benchmark}.{condition}.{metric}"]


def _figures(gating: Gating, conditions: Sequence[str], of_groups: bool) -> Iterable[tuple[str, str]]:
    if of_groups:
        return product(gating.grouped or gating.headlines[:1], conditions)
    return product([*gating.headlines, *gating.all_watched], [*conditions, *([ALL] if gating.pooled else [])])


def _is_breach(value: float | None, floor: float, is_ceiling: bool) -> bool:
    return value is None or (value - floor) * (-1 if is_ceiling else 1) < -1e-12


def check_floors(
    floors: Mapping[str, float],
    conditions: Mapping[str, Sequence[str]],
    *,
    of_groups: bool = False,
    check_rates: Collection[str] = (),
) -> None:
    """`conditions` are those that the suite runs, by benchmark."""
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


def unsettled(floors: Mapping[str, float], metrics: Sequence[Metric]) -> Iterator[Metric]:
    """Of a sample's figures, those that all the items could put on the other side of a floor."""
    return (row for _, floor, rows in _floored(floors, metrics) for row in rows if _is_near(row, floor))


def _is_near(row: Metric, floor: float) -> bool:
    return row["low"] is None or row["high"] is None or row["low"] <= floor <= row["high"]


def lacks_figures(floors: Mapping[str, float], metrics: Sequence[Metric]) -> bool:
    """As a sample does that has none of the few items with a rubric."""
    return not all(rows for *_, rows in _floored(floors, metrics))


def breaches(floors: Mapping[str, float], metrics: Sequence[Metric], unsure: Sequence[Metric] = ()) -> Iterator[str]:
    for name, floor, rows in _floored(floors, metrics):
        if not rows:
            raise UsageError(f"The floor {name} matches no figure of this run. Check the suite's conditions.")
        for row in rows:
            is_ceiling = row["metric"] in get_benchmark(row["benchmark"]).lower_is_better
            if _is_breach(row["value"], floor, is_ceiling) and row not in unsure:
                yield (
                    f"{figure_name(row)} is {figure_text(row['value'], row['unit'])}{shares_text(row)}, and may not be "
                    f"{'above' if is_ceiling else 'below'} {figure_text(floor, row['unit'])}"
                )


def group_breaches(floors: Mapping[str, float], run: RunFolder, groupings: Sequence[str] | None) -> Iterator[str]:
    """A floor that names no condition holds under each. A group is named once, where it is worst."""
    if not floors:
        return
    large = group_metrics(run, groupings).filter(pl.col("items") >= FEWEST_ITEMS)
    groups = cast(list[GroupMetric], large.sort("shortfall", descending=True, maintain_order=True).to_dicts())
    for name, floor in floors.items():
        rows = [row for row in groups if name in _names(row["benchmark"], group_of(row["condition"]), row["metric"])]
        if not rows:
            raise UsageError(
                f"The group floor {name} guards nobody, as this run has no group of {FEWEST_ITEMS} items or more with "
                "that figure. `forwhom build --group COLUMN` makes groups."
            )
        found: dict[tuple[str, str], str] = {}
        for row in rows:
            is_ceiling = row["metric"] in get_benchmark(row["benchmark"]).lower_is_better
            if _is_breach(row["value"], floor, is_ceiling):
                line = (
                    f"For {wording.name(row, wording.SHARED_NAMES)}, {row['metric']} is "
                    f"{figure_text(row['value'], row['unit'])} on {counted(row['items'], 'item')} "
                    f"({wording.where(row)}), and no group may be "
                    f"{'above' if is_ceiling else 'below'} {figure_text(floor, row['unit'])}"
                )
                found.setdefault((row["model"], row["group_id"]), line)
        yield from list(found.values())[: wording.MOST_NAMED]
        if (more := len(found) - wording.MOST_NAMED) > 0:
            yield f"And {counted(more, 'more group')} past the floor {name}, in the `group_metrics` view"
