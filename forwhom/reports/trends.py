"""Each headline figure over the runs that came before. A line joins only runs that are comparable."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from forwhom.analysis.comparison.comparability import JudgeIdentity
from forwhom.analysis.groups.wording import told_text
from forwhom.analysis.wording import METRIC_HEADERS, metric_cells
from forwhom.evaluation.plan import Plan
from forwhom.lake.manifest import Metric
from forwhom.lake.nights import Drift, stored_drifts
from forwhom.lake.root import Lake
from forwhom.lake.run_search import run_ids
from forwhom.lake.runs import RunFolder
from forwhom.lake.view_definitions import literal
from forwhom.reports import charts
from forwhom.reports.cards import Card, Panel, Table, axis_of, mark
from forwhom.reports.labels import figure_label
from forwhom.reports.queries import Query, listed
from forwhom.reports.scope import Scope
from forwhom.reports.scorecard import Block

Setting = dict[str, object]  # what has to stay the same for two runs to be comparable

MOST_RUNS = 60


class _Point(Metric):
    started: str
    status: str
    regressed: bool


def trends(scope: Scope, blocks: Sequence[Block]) -> tuple[Card | None, list[charts.Mark]]:
    """Also gives the marks of all its charts, each with its `benchmark`."""
    figures = {
        (row["benchmark"], row["condition"], row["metric"]): (block.part, row)
        for block in blocks
        for row in block.figures
    }
    if not figures or len(run_ids(scope.views.lake)) < 2:
        return None, []
    found, setting_of = (
        _history(scope, list(figures)),
        cache(partial(_setting, scope.views.lake, stored_drifts(scope.lake))),
    )
    models = list(dict.fromkeys(column.model + told_text(column.told) for column in scope.columns))
    panels, cells, every = [], [], list[charts.Mark]()
    for key, (part, figure) in figures.items():
        own = [row for row in found.rows if (row["benchmark"], row["condition"], row["metric"]) == key]
        lines = [[row for row in own if _line(row) == model] for model in models]
        if all(len(line) < 2 for line in lines):
            continue
        marks, axis = [], axis_of(part, figure)
        for row, stretch, changed in (each for line in lines for each in _stretches(line, setting_of)):
            more = {"started": row["started"], "stretch": stretch, "changed": changed, "regressed": row["regressed"]}
            marks.append(mark(row, _line(row), row["run_id"]) | more)
            marked = ", ".join(filter(None, ["regressed" if row["regressed"] else "", changed]))
            cells.append([row["run_id"], _line(row), *key, *metric_cells(row), marked])
        every += [each | {"benchmark": part.name} for each in marks]
        panels.append(Panel(f"{part.labels.title}: {figure_label(figure)}", charts.trend(marks, axis, models)))
    if not panels:
        return None, []
    headers = ["run", "model", "benchmark", "condition", "metric", *METRIC_HEADERS, "marked"]
    caption = (
        "Completed runs of the same suite and model, with 95% bands. A cross marks a run in which the figure, or any "
        "group's share of it, regressed. The line breaks where the dataset, the sample or the judge changed, or the "
        "judge drifted."
    )
    source = "Changes of dataset, sample and judge are read from each run's plan and prompts, and from `nights`."
    return Card("Everyone", caption, Table(headers, cells, METRIC_HEADERS), [found.sql], panels, source), every


def _line(row: Metric) -> str:
    return row["model"] + told_text(row["told"])


def _history(scope: Scope, figures: list[tuple[str, str, str]]) -> Query[_Point]:
    summaries = [each.summary for each in scope.evaluations if each.summary["metrics"]]
    own = listed(each["run_id"] for each in summaries)
    wanted = ",\n                  ".join("(" + ", ".join(map(literal, key)) + ")" for key in figures)
    return scope.views.ask(f"""
        WITH gates AS (  -- a run's comparison is this page's, or else its night's, or else its newest
            SELECT comparison_id, new_run_id AS run_id, model, benchmark, told, condition, metric, verdict
            FROM comparisons JOIN runs ON run_id = new_run_id
            WHERE base_run_id != new_run_id AND compared_at > finished_at
            QUALIFY rank() OVER (PARTITION BY new_run_id ORDER BY
                (comparison_id IN {scope.comparison_ids}) IS NOT TRUE,
                (comparison_id IN (SELECT comparison_id FROM nights)) IS NOT TRUE, compared_at DESC) = 1
        ), verdicts AS (
            FROM gates UNION ALL
            SELECT comparison_id, new_run_id, model, benchmark, told, condition, metric, verdict
            FROM groups SEMI JOIN gates USING (comparison_id) WHERE verdict = 'regressed'
        ), second_looks AS (  -- a night that judged its own answers again stands by the later verdicts
            SELECT run_id, source_run_id FROM runs SEMI JOIN nights USING (run_id) WHERE source_run_id IS NOT NULL
        )
        SELECT metrics.*, strftime(started_at, '%Y-%m-%dT%H:%M:%S.%gZ') AS started, status,
               coalesce(regressed, false) AS regressed
        FROM metrics JOIN runs USING (run_id)
        LEFT JOIN (SELECT run_id, model, benchmark, told, condition, metric, bool_or(verdict = 'regressed') AS regressed
                   FROM verdicts GROUP BY ALL) USING (run_id, model, benchmark, told, condition, metric)
        WHERE slice = 'all' AND value IS NOT NULL AND (benchmark, condition, metric) IN (
                  {wanted})
          AND model IN {listed(column.model for column in scope.columns)}
          AND (run_id IN {own} OR status = 'completed' AND partial IS NULL
              AND (kind != 'rejudge' OR run_id IN (SELECT run_id FROM second_looks))
              AND run_id NOT IN (SELECT source_run_id FROM second_looks)
              AND coalesce(suite, '') IN {listed(each["suite"] or "" for each in summaries)}
              AND started_at < {literal(max(each["started_at"] for each in summaries))})
        QUALIFY row_number() OVER (PARTITION BY model, benchmark, told, condition, metric
                                   ORDER BY started_at DESC) <= {MOST_RUNS}
        ORDER BY started_at, model, benchmark, told, condition, metric
    """)


def _stretches(line: list[_Point], setting_of: Callable[[str, str], Setting]) -> Iterator[tuple[_Point, str, str]]:
    """Each point with the name of its stretch of comparable runs, and what changed since the point before."""
    stretch, before = 0, None
    for row in line:
        if row["status"] != "completed":  # it is on the page for being reported on, and joins no line
            yield row, row["run_id"], "incomplete"
            continue
        setting = setting_of(row["run_id"], row["benchmark"])
        changed = [name for name in setting if before and before[name] != setting[name]]
        changed = [name for name in changed if name != "sample" or "dataset" not in changed]
        stretch, before = stretch + bool(changed), setting
        yield row, str(stretch), f"new {' and '.join(changed)}" if changed else ""


def _setting(lake: Lake, drifts: list[Drift], run_id: str, benchmark: str) -> Setting:
    run = RunFolder(lake, run_id)
    plan, manifest = Plan.of(run), run.manifest()
    covered = next(row for row in manifest.coverage or [] if row["benchmark"] == benchmark)
    judge = JudgeIdentity.in_run(run, plan, plan.part(benchmark))
    drifted = [each for each in drifts if each.judge == judge.label and each.found_at <= manifest.started_at]
    sample = None if covered["items"] == covered["dataset_items"] else (covered["items"], plan.seed)
    return {"dataset": covered["version"], "sample": sample, "judge": (judge, drifted)}
