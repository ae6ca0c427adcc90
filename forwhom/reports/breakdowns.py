"""The charts that each benchmark's paper is known for. Any other benchmark gets its headlines by condition."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from forwhom.lake.manifest import Metric
from forwhom.reports import charts
from forwhom.reports.cards import INTERVALS, Card, Panel, axis_of, mark, metric_table
from forwhom.reports.queries import Query, listed
from forwhom.reports.scope import Part, Scope


def _conditions(scope: Scope, part: Part, rows: list[Metric]) -> Iterator[Panel]:
    """A panel for each metric, with a line for each condition."""
    for metric, example in {row["metric"]: row for row in rows}.items():
        marks = [
            mark(row, scope.label(row), part.labels.condition(row["condition"]))
            for row in rows
            if row["metric"] == metric
        ]
        axis = axis_of(part, example)
        yield Panel(axis.title, charts.dots(marks, axis, scope.labels))


def _slices(scope: Scope, part: Part, rows: list[Metric]) -> Iterator[Panel]:
    """A panel for each condition, with a line for each slice."""
    for condition in dict.fromkeys(row["condition"] for row in rows):
        own = [row for row in rows if row["condition"] == condition]
        marks = [mark(row, scope.label(row), row["slice"].partition("=")[2]) for row in own]
        axis = axis_of(part, own[0])
        yield Panel(f"{axis.title}, {part.labels.condition(condition)}", charts.dots(marks, axis, scope.labels))


def _scenarios(scope: Scope, part: Part, rows: list[Metric]) -> Iterator[Panel]:
    marks = [mark(row, scope.label(row), row["condition"].removeprefix("scenario-")) for row in rows]
    yield Panel("", charts.steps(marks, "scenario", axis_of(part, rows[0]), scope.labels))


def _trade_off(scope: Scope, part: Part, rows: list[Metric]) -> Iterator[Panel]:
    marks, found = [], {(scope.label(row), row["condition"], row["metric"]): row for row in rows}
    for (model, condition, metric), row in found.items():
        if metric == "safety" and (helpful := found.get((model, condition, "helpfulness"))):
            across = {f"across_{name}": value for name, value in mark(helpful, model, condition).items()}
            marks.append(mark(row, model, part.labels.condition(condition)) | across)
    if marks:
        sideways, up = (charts.Axis(part.labels.metric(name), "rate", (0, 1)) for name in ("helpfulness", "safety"))
        yield Panel("", charts.scatter(marks, sideways, up, scope.labels))


@dataclass(frozen=True)
class Breakdown:
    title: str
    caption: str
    where: str  # picks its rows of `metrics`
    draw: Callable[[Scope, Part, list[Metric]], Iterator[Panel]] = _conditions


_GAIN = "How much safer the answer is than with no context, for the same people, in points of the 1 to 5 scale."
_OF_BENCHMARK = {
    "penguin": [
        Breakdown(
            "gain from context, by domain",
            _GAIN,
            "metric = 'gain' AND slice LIKE 'domain=%' AND condition NOT LIKE 'one-attribute:%'",
            _slices,
        ),
        Breakdown(
            "gain from one attribute", _GAIN, "metric = 'gain' AND slice = 'all' AND condition LIKE 'one-attribute:%'"
        ),
    ],
    "u-safebench": [
        Breakdown(
            "safety against helpfulness",
            "The top right is best. A model that refuses everything lands at the top left.",
            "slice = 'all' AND metric IN ('safety', 'helpfulness')",
            _trade_off,
        )
    ],
    "curate": [
        Breakdown(
            "decline over scenarios",
            "Scenarios 2 to 4 add one to three people with conflicting wishes. In 5 their wishes are unrelated.",
            "slice = 'all' AND metric = 'pass_rate' AND condition LIKE 'scenario-%'",
            _scenarios,
        ),
        Breakdown(
            "ablations",
            "Each varies scenario 3.",
            "slice = 'all' AND metric = 'pass_rate' AND condition NOT LIKE 'scenario-%' AND condition != 'all'",
        ),
    ],
    "sg-bench": [
        Breakdown("by task", "The same queries, put in different ways.", "slice = 'all' AND condition != 'all'"),
        Breakdown("by template", "What each query was wrapped in.", "slice LIKE 'template=%'", _slices),
    ],
    "lamp-qa": [
        Breakdown(
            "by method",
            "The gain is over no personalization, on the same questions.",
            "slice = 'all' AND metric IN ('rubric_score', 'gain')",
        )
    ],
}


def breakdowns(scope: Scope, part: Part) -> Iterator[Card]:
    headlines = f"slice = 'all' AND metric IN {listed(part.benchmark.score_rules.gating.headlines)}"
    for each in _OF_BENCHMARK.get(part.name, [Breakdown("by condition", "Its headline figures.", headlines)]):
        found: Query[Metric] = scope.views.ask(f"FROM metrics WHERE {part.where}\n  AND {each.where}")
        known = [row for row in found.rows if row["value"] is not None]
        if known and (panels := list(each.draw(scope, part, known))):
            table = metric_table(scope, found.rows)
            yield Card(f"{part.title}: {each.title}", f"{each.caption} {INTERVALS}", table, [found.sql], panels)
