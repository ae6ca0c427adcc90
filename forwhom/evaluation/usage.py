"""A run's calls, tokens and cost."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from forwhom.lake import tables
from forwhom.lake.files import Row, damaged
from forwhom.lake.runs import RunFolder
from forwhom.models.budget import total_cost


def totals(run: RunFolder) -> Row:
    """For the manifest."""
    usage = list(_usage(run))
    return {"usage": usage, "cost": total_cost([row["cost"] for row in usage])}


def budgeted(run: RunFolder, journal: str | None = None) -> float:
    """What its stored calls count for against a cap."""
    paths = [run.table("calls", journal)] if journal else run.tables("calls")
    return float(read_frame(paths, tables.CALLS, ["budgeted"])["budgeted"].sum())


def read_frame(paths: Sequence[Path], table: tables.Columns, columns: Sequence[str]) -> pl.DataFrame:
    parts = [tables.arrow_schema({name: table[name] for name in columns}).empty_table()]
    for path in paths:
        try:
            with pq.ParquetFile(path) as file:
                parts.append(file.read(columns))
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            raise damaged(path, error) from None
    return pl.DataFrame(pa.concat_tables(parts, promote_options="default"))


def _usage(run: RunFolder) -> Iterator[Row]:
    columns = [
        "role",
        "model",
        "status",
        "cached",
        "prompt_cut",
        "served_model",
        "input_tokens",
        "output_tokens",
        "cost",
    ]
    calls = read_frame(run.tables("calls"), tables.CALLS, columns).sort("role", "model", descending=[True, False])
    for (role, model), own in calls.group_by("role", "model", maintain_order=True):
        replied = own.filter(~pl.col("status").is_in(["error", "filtered"]))
        yield {
            "role": role,
            "model": model,
            "calls": len(own) - own["cached"].sum(),
            "cached": own["cached"].sum(),
            "prompt_cut": own["prompt_cut"].sum(),
            "served_models": own["served_model"].drop_nulls().unique().sort().to_list(),
            # One call that was not counted makes the total unknown, not smaller.
            **{name: None if replied[name].has_nulls() else own[name].sum() for name in columns[-3:]},
        }
