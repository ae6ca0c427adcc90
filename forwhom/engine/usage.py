"""A run's calls, tokens and cost."""

import polars as pl

from forwhom.lake.manifest import Usage
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder, origin_of
from forwhom.lake.tables import rows_as
from forwhom.models.budget import total_cost

FILES_AT_ONCE = 25


def cost_of(usage: list[Usage]) -> float | None:
    return total_cost([row["cost"] for row in usage])


def budgeted(run: RunFolder, journal: str | None = None) -> float:
    """What its stored calls count for against a cap."""
    return float(run.frame("calls", ["budgeted"], [journal] if journal else None)["budgeted"].sum())


def served_models(run: RunFolder, model: str) -> frozenset[str]:
    """Those that a tested model's server has named so far, to this run or to the one that it confirms."""
    if run.manifest().kind == RunKind.CONFIRM:
        run = RunFolder(run.lake, origin_of(RunFolder(run.lake, origin_of(run))))
    calls = run.frame("calls", ["role", "model", "served_model"]).filter(role="target", model=model)
    return frozenset(calls["served_model"].drop_nulls().unique())


def usage_of(run: RunFolder) -> list[Usage]:
    amounts = ["input_tokens", "output_tokens", "cost"]
    who = ["role", "model"]
    columns = [*who, "status", "cached", "prompt_cut", "served_model", "budgeted", *amounts]
    replied, names = ~pl.col("status").is_in(["error", "filtered"]), [table.name for table in run.tables("calls")]
    sums = pl.concat(
        run.frame("calls", columns, names[start : start + FILES_AT_ONCE])
        .group_by(*who, "served_model", maintain_order=True)
        .agg(
            pl.col("cached", "prompt_cut").sum(),
            pl.col(amounts).filter(~pl.col("cached")).sum(),
            *((replied & pl.col(name).is_null()).any().alias(f"lacks_{name}") for name in amounts),
            calls=pl.len(),
            unconfirmed_cost=pl.col("budgeted").filter(~replied, pl.col("cost").is_null()).sum(),
        )
        for start in range(0, len(names) or 1, FILES_AT_ONCE)
    )
    usage = sums.group_by(who).agg(
        pl.col("calls").sum() - pl.col("cached").sum(),
        pl.col("cached", "prompt_cut", "unconfirmed_cost").sum(),
        pl.col("served_model").drop_nulls().unique().sort().alias("served_models"),
        *(pl.when(~pl.col(f"lacks_{name}").any()).then(pl.col(name).sum()) for name in amounts),
    )
    return rows_as(Usage, usage.sort(who, descending=[True, False]))
