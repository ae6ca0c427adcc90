"""Each headline figure over the runs that came before. A line joins only runs that are comparable."""

from collections.abc import Iterator, Sequence
from functools import cache

from forwhom.analysis.comparison.comparability import JudgeMark
from forwhom.evaluation.plan import Plan
from forwhom.lake.nights import stored_drifts
from forwhom.lake.runs import RunFolder, run_ids
from forwhom.lake.tables import Row
from forwhom.lake.views import literal
from forwhom.reports import charts
from forwhom.reports.blocks import FIGURE_HEADERS, Cell, Exhibit, Panel, Table, figure_cells
from forwhom.reports.figures import axis_of, point
from forwhom.reports.queries import Query, listed
from forwhom.reports.scope import Scope
from forwhom.reports.scorecard import Block

MOST_RUNS = 60


def trends(scope: Scope, blocks: Sequence[Block]) -> Exhibit | None:
    figures = {
        (row["benchmark"], row["condition"], row["metric"]): (block.part, row)
        for block in blocks
        for row in block.figures
    }
    if not figures or len(run_ids(scope.lake)) < 2:
        return None
    found = _history(scope, list(figures))
    likeness = _Likeness(scope)
    models = list(dict.fromkeys(column.model for column in scope.columns))
    panels: list[Panel] = []
    cells: list[list[Cell | str]] = []
    for key, (part, figure) in figures.items():
        own = [row for row in found.rows if (row["benchmark"], row["condition"], row["metric"]) == key]
        lines = [list(likeness.marked([row for row in own if row["model"] == model])) for model in models]
        if any(len(line) > 1 for line in lines):
            rows, axis = [row for line in lines for row in line], axis_of(part, figure)
            spec = charts.trend([_point(row) for row in rows], axis, models)
            panels.append(Panel(f"{part.name}: {axis.title}, {figure['condition']}", spec))
            cells += map(_cells, rows)
    if not panels:
        return None
    headers = ["run", "model", "benchmark", "condition", "metric", *FIGURE_HEADERS, "marked"]
    caption = (
        "Completed runs of the same suite and model, with 95% bands. A cross marks a run in which the figure, or a "
        "slice of it, regressed. The line breaks where the dataset, the sample or the judge changed, or the "
        "judge drifted."
    )
    source = "Changes of dataset, sample and judge are read from each run's plan and prompts, and from `nights`."
    return Exhibit("", caption, Table(headers, cells, FIGURE_HEADERS), [found.sql], panels, source)


def _history(scope: Scope, figures: list[tuple[str, str, str]]) -> Query:
    summaries = [each.summary for each in scope.evaluations if each.summary["metrics"]]
    own = listed(each["run_id"] for each in summaries)
    wanted = ",\n                  ".join("(" + ", ".join(map(literal, key)) + ")" for key in figures)
    return scope.views.ask(f"""
        WITH gates AS (  -- a run's comparison is this page's, or else its night's, or else its newest
            SELECT new_run_id AS run_id, model, benchmark, condition, metric, verdict
            FROM comparisons JOIN runs ON run_id = new_run_id
            WHERE base_run_id != new_run_id AND compared_at > finished_at
            QUALIFY rank() OVER (PARTITION BY new_run_id ORDER BY
                (comparison_id IN {listed(each["comparison_id"] for each in scope.comparisons)}) IS NOT TRUE,
                (comparison_id IN (SELECT comparison_id FROM nights)) IS NOT TRUE, compared_at DESC) = 1
        ), second_looks AS (  -- a night that judged its own answers again stands by the later verdicts
            SELECT run_id, source_run_id FROM runs SEMI JOIN nights USING (run_id) WHERE source_run_id IS NOT NULL
        )
        SELECT run_id, strftime(started_at, '%Y-%m-%dT%H:%M:%S.%gZ') AS started, model, benchmark, condition, metric,
               value, low, high, unit, metrics.scored, metrics.unscored, status, coalesce(regressed, false) AS regressed
        FROM metrics JOIN runs USING (run_id)
        LEFT JOIN (SELECT run_id, model, benchmark, condition, metric, bool_or(verdict = 'regressed') AS regressed
                   FROM gates GROUP BY ALL) USING (run_id, model, benchmark, condition, metric)
        WHERE slice = 'all' AND value IS NOT NULL AND (benchmark, condition, metric) IN (
                  {wanted})
          AND model IN {listed(column.model for column in scope.columns)}
          AND (run_id IN {own} OR status = 'completed'
              AND (kind != 'rejudge' OR run_id IN (SELECT run_id FROM second_looks))
              AND run_id NOT IN (SELECT source_run_id FROM second_looks)
              AND coalesce(suite, '') IN {listed(each["suite"] or "" for each in summaries)}
              AND started_at < {literal(max(each["started_at"] for each in summaries))})
        QUALIFY row_number() OVER (PARTITION BY model, benchmark, condition, metric
                                   ORDER BY started_at DESC) <= {MOST_RUNS}
        ORDER BY started_at, model, benchmark, condition, metric
    """)


class _Likeness:
    def __init__(self, scope: Scope) -> None:
        self._lake = scope.lake
        self._drifts = stored_drifts(scope.lake)
        self._setting = cache(self._read_setting)

    def marked(self, line: list[Row]) -> Iterator[Row]:
        """Each row with what changed since the one before, and the number of its stretch of comparable runs."""
        stretch, before = 0, None
        for row in line:
            setting = self._setting(row["run_id"], row["benchmark"])
            changed = [name for name in setting if before and before[name] != setting[name]]
            changed = [name for name in changed if name != "sample" or "dataset" not in changed]
            if row["status"] != "completed":  # it is on the page for being reported on, and joins no line
                yield row | {"stretch": row["run_id"], "changed": "incomplete"}
                continue
            stretch, before = stretch + bool(changed), setting
            yield row | {"stretch": str(stretch), "changed": f"new {' and '.join(changed)}" if changed else ""}

    def _read_setting(self, run_id: str, benchmark: str) -> Row:
        run = RunFolder(self._lake, run_id)
        plan, manifest = Plan.of(run), run.manifest()
        part = plan.part(benchmark)
        covered = next(row for row in manifest["coverage"] if row["benchmark"] == benchmark)
        judge = JudgeMark.in_run(run, plan, part)
        drifts = [
            each for each in self._drifts if each.judge == judge.label and each.found_at <= manifest["started_at"]
        ]
        is_whole = covered["items"] == covered["dataset_items"]
        return {
            "dataset": part.version,
            "sample": None if is_whole else (covered["items"], plan.seed),
            "judge": (judge, drifts),
        }


def _point(row: Row) -> Row:
    marks = {name: row[name] for name in ("started", "stretch", "changed", "regressed")}
    return point(row, row["model"], row["run_id"]) | marks


def _cells(row: Row) -> list[Cell | str]:
    marked = ", ".join(filter(None, ["regressed" if row["regressed"] else "", row["changed"]]))
    return [
        *(row[name] for name in ("run_id", "model", "benchmark", "condition", "metric")),
        *figure_cells(row),
        marked,
    ]
