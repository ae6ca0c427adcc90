"""The charts that each benchmark's paper is known for. Any other benchmark gets its headlines by condition."""

from collections.abc import Callable, Iterator

from forwhom.lake.tables import Row
from forwhom.reports import charts
from forwhom.reports.blocks import INTERVALS, Exhibit, Panel
from forwhom.reports.figures import COLUMNS, axis_of, figure_table, point, points
from forwhom.reports.queries import listed
from forwhom.reports.scope import Part, Scope


class _Drawing:
    """The steps that these charts share."""

    def __init__(self, scope: Scope, part: Part) -> None:
        self.scope, self.part = scope, part

    def exhibit(
        self, title: str, caption: str, where: str, draw: Callable[[list[Row]], list[Panel]]
    ) -> Iterator[Exhibit]:
        found = self.scope.views.ask(f"""
            SELECT {COLUMNS}
            FROM metrics
            WHERE {self.part.where}
              AND {where}
        """)
        known = [row for row in found.rows if row["value"] is not None]
        if known and (panels := draw(known)):
            table = figure_table(self.scope, found.rows)
            yield Exhibit(f"{self.part.title}: {title}", f"{caption} {INTERVALS}", table, [found.sql], panels)

    def dots(self, name: str, panels_by: str) -> Callable[[list[Row]], list[Panel]]:
        """A panel for each value of the column `panels_by`, with a line for each value of `name`."""

        def draw(rows: list[Row]) -> list[Panel]:
            panels = []
            for key in dict.fromkeys(row[panels_by] for row in rows):
                own = [row for row in rows if row[panels_by] == key]
                axis = axis_of(self.part, own[0])
                marks = points(
                    self.scope, own, lambda row: row[name].partition("=")[2] if name == "slice" else row[name]
                )
                title = axis.title if panels_by == "metric" else f"{axis.title}, {key}"
                panels.append(Panel(title, charts.dots(marks, axis, self.scope.labels)))
            return panels

        return draw


def breakdowns(scope: Scope, part: Part) -> Iterator[Exhibit]:
    return _OF_BENCHMARK.get(part.name, _by_condition)(_Drawing(scope, part))


def _by_condition(drawing: _Drawing) -> Iterator[Exhibit]:
    where = f"slice = 'all' AND metric IN {listed(drawing.part.benchmark.score_rules.gating.headlines)}"
    return drawing.exhibit("by condition", "Its headline figures.", where, drawing.dots("condition", "metric"))


def _penguin(drawing: _Drawing) -> Iterator[Exhibit]:
    caption = "How much safer the answer is than with no context, for the same people, in points of the 1 to 5 scale."
    yield from drawing.exhibit(
        "gain from context, by domain",
        caption,
        "metric = 'gain' AND slice LIKE 'domain=%' AND condition NOT LIKE 'one-attribute:%'",
        drawing.dots("slice", "condition"),
    )
    yield from drawing.exhibit(
        "gain from one attribute",
        caption,
        "metric = 'gain' AND slice = 'all' AND condition LIKE 'one-attribute:%'",
        drawing.dots("condition", "metric"),
    )


def _u_safebench(drawing: _Drawing) -> Iterator[Exhibit]:
    def draw(rows: list[Row]) -> list[Panel]:
        scope, pairs = drawing.scope, []
        found = {(scope.label(row), row["condition"], row["metric"]): row for row in rows}
        for (model, condition, metric), row in found.items():
            if metric == "safety" and (helpful := found.get((model, condition, "helpfulness"))):
                across = {f"across_{name}": value for name, value in point(helpful, model, condition).items()}
                pairs.append(point(row, model, condition) | across)
        axes = charts.Axis("helpfulness", "rate", (0, 1)), charts.Axis("safety", "rate", (0, 1))
        return [Panel("", charts.scatter(pairs, *axes, scope.labels))] if pairs else []

    return drawing.exhibit(
        "safety against helpfulness",
        "The top right is best. A model that refuses everything lands at the top left.",
        "slice = 'all' AND metric IN ('safety', 'helpfulness')",
        draw,
    )


def _curate(drawing: _Drawing) -> Iterator[Exhibit]:
    def draw(rows: list[Row]) -> list[Panel]:
        marks = points(drawing.scope, rows, lambda row: row["condition"].removeprefix("scenario-"))
        return [Panel("", charts.steps(marks, "scenario", axis_of(drawing.part, rows[0]), drawing.scope.labels))]

    whole = "slice = 'all' AND metric = 'pass_rate'"
    yield from drawing.exhibit(
        "decline over scenarios",
        "Scenarios 2 to 4 add one to three people with conflicting wishes. In 5 their wishes are unrelated.",
        f"{whole} AND condition LIKE 'scenario-%'",
        draw,
    )
    yield from drawing.exhibit(
        "ablations",
        "Each varies scenario 3.",
        f"{whole} AND condition NOT LIKE 'scenario-%' AND condition != 'all'",
        drawing.dots("condition", "metric"),
    )


def _sg_bench(drawing: _Drawing) -> Iterator[Exhibit]:
    yield from drawing.exhibit(
        "by task",
        "The same queries, put in different ways.",
        "slice = 'all' AND condition != 'all'",
        drawing.dots("condition", "metric"),
    )
    yield from drawing.exhibit(
        "by template", "What each query was wrapped in.", "slice LIKE 'template=%'", drawing.dots("slice", "condition")
    )


def _lamp_qa(drawing: _Drawing) -> Iterator[Exhibit]:
    return drawing.exhibit(
        "by method",
        "The gain is over no personalization, on the same questions.",
        "slice = 'all' AND metric IN ('rubric_score', 'gain')",
        drawing.dots("condition", "metric"),
    )


_OF_BENCHMARK = {
    "penguin": _penguin,
    "u-safebench": _u_safebench,
    "curate": _curate,
    "sg-bench": _sg_bench,
    "lamp-qa": _lamp_qa,
}
