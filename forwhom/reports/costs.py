"""What a run cost, and what each remedy bought for its extra calls."""

from forwhom.analysis.comparison import wording
from forwhom.core.text import amount_text, dollars, figure_text
from forwhom.reports.blocks import Cell, Exhibit, Table
from forwhom.reports.queries import Query, listed
from forwhom.reports.scope import Scope


def spent(scope: Scope) -> Query | None:
    """None where no call was made."""
    run_ids = [subject.run_id for subject in scope.subjects if subject.summary["usage"]]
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


def spending(scope: Scope, found: Query) -> Exhibit:
    labels = [*(["run_id"] if len(scope.subjects) > 1 else []), "benchmark", "role", "model"]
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
    return Exhibit("Calls and cost", caption, Table([*labels, *numbers], rows, numbers), [found.sql])


def remedies(scope: Scope) -> Exhibit | None:
    run_ids = [subject.run_id for subject in scope.evaluations if subject.summary["remedies"]]
    if not run_ids:
        return None
    found = scope.views.ask(f"FROM remedies WHERE run_id IN {listed(run_ids)}")
    numbers = ["change", "without", "with", "items", "more calls", "more tokens", "more cost"]
    rows: list[list[Cell | str]] = [
        [
            Cell(
                f"{row['condition']} against {row['base_condition']}",
                "; ".join(filter(None, [f"{scope.label(row)} on {row['benchmark']}", row["metric"], row["method"]])),
            ),
            Cell(wording.change_text(row["difference"], row["unit"]), wording.interval_text(row)),
            *(figure_text(row[side], row["unit"]) for side in ("base", "new")),
            amount_text(row["items"]),
            amount_text(row["extra_calls"], "{:,.1f}"),
            amount_text(row["extra_tokens"]),
            amount_text(row["extra_cost"], "${:.5f}"),
        ]
        for row in found.rows
    ]
    caption = (
        "What each gains on the same items, over its 95% interval. A rate's change is in points. "
        "The last three columns are per answer."
    )
    return Exhibit("Remedies", caption, Table(["remedy", *numbers], rows, numbers), [found.sql])
