"""What a run cost, and what each remedy bought for its extra calls."""

from forwhom.comparison import wording
from forwhom.reporting.exhibits import Exhibit, Table, dollars
from forwhom.reporting.querying import Query, listed
from forwhom.reporting.scope import Scope
from forwhom.text import figure_text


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
            *(_count(row[name]) for name in ("asked", "reused", "tokens")),
            dollars(row["dollars"]),
        ]
        for row in found.rows
    ]
    caption = "A cost is unknown where a model has no price in forwhom.toml, or its server counts no tokens."
    return Exhibit("Calls and cost", caption, Table([*labels, *numbers], rows, numbers), [found.sql])


def remedies(scope: Scope) -> Exhibit | None:
    numbers = ["without", "with", "change", "95% interval", "items", "extra calls", "extra tokens", "extra cost"]
    rows = [
        [
            scope.label(row | {"run_id": subject.run_id}),
            f"{row['benchmark']}: {row['condition']} against {row['base_condition']}",
            row["metric"],
            *(figure_text(row[side], row["unit"]) for side in ("base", "new")),
            wording.change_text(row["difference"], row["unit"]),
            wording.interval_text(row),
            _count(row["items"]),
            "unknown" if row["extra_calls"] is None else f"{row['extra_calls']:+,.2f}",
            "unknown" if row["extra_tokens"] is None else f"{row['extra_tokens']:+,.0f}",
            "unknown" if row["extra_cost"] is None else f"{'-' * (row['extra_cost'] < 0)}${abs(row['extra_cost']):.5f}",
        ]
        for subject in scope.evaluations
        for row in subject.summary.get("remedies") or []
    ]
    if not rows:
        return None
    return Exhibit(
        "Remedies",
        "Each against the plain condition, on the same items. A rate's change is in points. Extras are per answer.",
        Table(["model", "remedy", "metric", *numbers], rows, numbers),
        other_source="These are computed from paired scores, and are `remedies` in `forwhom show RUN --json`.",
    )


def _count(number: int | None) -> str:
    return "unknown" if number is None else f"{number:,}"
