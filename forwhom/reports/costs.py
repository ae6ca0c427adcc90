"""What a run cost, and what each remedy bought for its extra calls."""

from forwhom.analysis import wording
from forwhom.core.text import amount_text, dollars, figure_text
from forwhom.lake.manifest import RemedyGain
from forwhom.lake.tables import Row
from forwhom.reports.cards import Card, Cell, Table
from forwhom.reports.queries import Query, listed
from forwhom.reports.scope import Scope


def spent(scope: Scope) -> Query[Row] | None:
    """None where no call was made."""
    run_ids = [run.run_id for run in scope.runs if run.summary["usage"]]
    if not run_ids:
        return None
    return scope.views.ask(f"""
        WITH made AS (
            SELECT *, status NOT IN ('error', 'filtered') AS replied FROM calls WHERE run_id IN {listed(run_ids)}
        )
        SELECT run_id, benchmark, role, model, count_if(NOT cached) AS asked, count_if(cached) AS reused,
               -- One reply that was not counted makes a total unknown, not smaller.
               if(bool_or(replied AND input_tokens + output_tokens IS NULL), NULL,
                  coalesce(sum(input_tokens + output_tokens), 0)) AS tokens,
               if(bool_or(replied AND cost IS NULL), NULL, coalesce(sum(cost), 0)) AS dollars
        FROM made GROUP BY ALL ORDER BY run_id, benchmark, role DESC, model
    """)


def spending(scope: Scope, found: Query[Row]) -> Card:
    labels = [*(["run_id"] if len(scope.runs) > 1 else []), "benchmark", "role", "model"]
    numbers = ["calls", "reused", "tokens", "cost"]
    rows = [
        [
            *(row[name] or "" for name in labels),
            *(amount_text(row[name]) for name in ("asked", "reused", "tokens")),
            dollars(row["dollars"]),
        ]
        for row in found.rows
    ]
    caption = "A cost is unknown where a model has no price in forwhom.toml, or its server counts no tokens."
    return Card("Calls and cost", caption, Table([*labels, *numbers], rows, numbers), [found.sql])


def remedies(scope: Scope) -> Card | None:
    run_ids = [run.run_id for run in scope.evaluations if run.summary["remedies"]]
    if not run_ids:
        return None
    found: Query[RemedyGain] = scope.views.ask(f"FROM remedies WHERE run_id IN {listed(run_ids)}")
    numbers = ["change", "without", "with", *wording.EXTRA_HEADERS]
    rows: list[list[Cell | str]] = [
        [
            Cell(
                f"{row['condition']} against {row['base_condition']}",
                "; ".join(filter(None, [f"{scope.label(row)} on {row['benchmark']}", row["metric"], row["method"]])),
            ),
            Cell(wording.change_text(row["difference"], row["unit"]), wording.interval_text(row)),
            *(figure_text(value, row["unit"]) for value in (row["base"], row["new"])),
            *wording.extra_cells(row),
        ]
        for row in found.rows
    ]
    caption = (
        "What each gains on the same items, over its 95% interval. A rate's change is in points. "
        "The last three columns are per answer."
    )
    return Card("Remedies", caption, Table(["remedy", *numbers], rows, numbers), [found.sql])
