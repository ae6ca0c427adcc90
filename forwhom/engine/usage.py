"""A run's calls, tokens and cost."""

from collections.abc import Iterator

import polars as pl

from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.models.budget import total_cost

FILES_AT_ONCE = 25


def totals(run: RunFolder) -> Row:
    """For the manifest."""
    usage = list(_usage(run))
    return {"usage": usage, "cost": total_cost([row["cost"] for row in usage])}


def budgeted(run: RunFolder, journal: str | None = None) -> float:
    """What its stored calls count for against a cap."""
    return float(run.frame("calls", ["budgeted"], [journal] if journal else None)["budgeted"].sum())


def _usage(run: RunFolder) -> Iterator[Row]:
    amounts = ["input_tokens", "output_tokens", "cost"]
    who = ["role", "model"]
    columns = [*who, "status", "cached", "prompt_cut", "served_model", "budgeted", *amounts]
    replied, names = ~pl.col("status").is_in(["error", "filtered"]), [table.name for table in run.tables("calls")]
    sums = pl.concat(
        run.frame("calls", columns, names[start : start + FILES_AT_ONCE])
        .group_by(*who, "served_model", maintain_order=True)
        .agg(
            pl.col("cached", "prompt_cut", *amounts).sum(),
            *((replied & pl.col(name).is_null()).any().alias(f"lacks_{name}") for name in amounts),
            calls=pl.len(),
            unconfirmed_cost=pl.col("budgeted").filter(~replied, pl.col("cost").is_null()).sum(),
        )
        for start in range(0, len(names) or 1, FILES_AT_ONCE)
    )
    for (role, model), own in sums.sort(who, descending=[True, False]).group_by(who, maintain_order=True):
        yield {
            "role": role,
            "model": model,
            "calls": int(own["calls"].sum()) - int(own["cached"].sum()),
            "cached": own["cached"].sum(),
            "prompt_cut": own["prompt_cut"].sum(),
            "unconfirmed_cost": own["unconfirmed_cost"].sum(),
            "served_models": own["served_model"].drop_nulls().unique().sort().to_list(),
            # One call that was not counted makes the total unknown, not smaller.
            **{name: None if own[f"lacks_{name}"].any() else own[name].sum() for name in amounts},
        }
