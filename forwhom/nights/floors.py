"""Absolute limits on headline figures. For a metric on which lower is better, the limit is a ceiling."""

from collections.abc import Iterator, Mapping, Sequence

from forwhom.analysis.wording import figure_name, shares_text
from forwhom.benchmarks.figures import ALL
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import figure_text
from forwhom.lake.manifest import Metric


def _names(benchmark: str, condition: str, metric: str) -> list[str]:
    return [metric, f"{benchmark}.{metric}", f"{benchmark}.{condition}.{metric}"]


def check_floors(floors: Mapping[str, float], conditions: Mapping[str, Sequence[str]]) -> None:
    """`conditions` are those that the suite runs, by benchmark."""
    scales = {
        name: benchmark.score_rules.metric_range
        for benchmark in map(get_benchmark, conditions)
        for metric in (*benchmark.score_rules.gating.headlines, *benchmark.score_rules.gating.watched)
        for condition in (*conditions[benchmark.name], *([ALL] if benchmark.score_rules.gating.pooled else []))
        for name in _names(benchmark.name, condition, metric)
    }
    for name, floor in floors.items():
        if name not in scales:
            raise unknown("figure in floors:", name, [known for known in scales if known.count(".") == name.count(".")])
        if not scales[name][0] <= floor <= scales[name][1]:
            raise UsageError("The floor {} = {:g} is off its scale, {:g} to {:g}.".format(name, floor, *scales[name]))


def breaches(floors: Mapping[str, float], metrics: Sequence[Metric]) -> Iterator[str]:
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
        if not rows:
            raise UsageError(f"The floor {name} matches no figure of this run. Check the suite's conditions.")
        for row in rows:
            is_ceiling = row["metric"] in get_benchmark(row["benchmark"]).lower_is_better
            if row["value"] is None or (row["value"] - floor) * (-1 if is_ceiling else 1) < -1e-12:
                yield (
                    f"{figure_name(row)} is {figure_text(row['value'], row['unit'])}{shares_text(row)}, and may not be "
                    f"{'above' if is_ceiling else 'below'} {figure_text(floor, row['unit'])}"
                )
