"""Staged files to one batch of new rows."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TypedDict

import duckdb

from forwhom.core.clock import now
from forwhom.core.files import sync
from forwhom.dataset.raw_kinds import KINDS
from forwhom.lake import tables
from forwhom.lake.parquet import Table
from forwhom.lake.raw import BatchManifest, RawFile, raw_tables, spilling
from forwhom.lake.root import Lake
from forwhom.lake.view_definitions import literal
from forwhom.lake.views import scan


class Ingested(TypedDict):
    table: str
    files: int
    read: int
    kept: int
    dropped: Counter[str]  # by reason


def merge(lake: Lake, kind: str, files: Sequence[RawFile], staging: Path, folder: Path) -> BatchManifest:
    """Write the batch to `folder`, and return its manifest. Of rows with one id, the first ever read stays."""
    folder.mkdir()
    with spilling(folder) as db:
        staged = partial(staged_tables, staging, files)
        added = {}
        for name in KINDS[kind].stored:
            select = _new_rows(db, staged(name), raw_tables(lake, kind, name))
            select = KINDS[kind].completed(select, **{each: scan(staged(each)) for each in KINDS[kind].helping})
            target = folder / f"{name}.parquet"
            options = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 8192"
            added[name] = db.execute(f"COPY ({select}) TO {literal(str(target))} ({options})").fetchall()[0][0]
            sync(target)
    drops = drops_of(files, added["rows"])
    rows = [{"stage": f"ingest {kind}", "reason": reason, "rows": count} for reason, count in drops.most_common()]
    Table(folder / "drops.parquet", tables.DROPS).write(rows)
    return {"created_at": now(), "added": added, "drops": drops, "files": list(files)}


def staged_tables(staging: Path, files: Sequence[RawFile], name: str) -> list[Table]:
    return [Table(staging / file["fingerprint"] / f"{name}.parquet") for file in files]


def drops_of(files: Sequence[RawFile], added: int) -> Counter[str]:
    """A row that a file kept and the table did not gain is a duplicate."""
    duplicates = Counter(duplicate=sum(file["kept"] for file in files) - added)
    return sum((Counter(file["drops"]) for file in files), Counter[str]()) + duplicates


def _new_rows(db: duckdb.DuckDBPyConnection, staged: Sequence[Table], earlier: Sequence[Table]) -> str:
    """Only ids are joined and grouped. The texts stream past, so that memory does not grow with them."""
    placed = f"SELECT *, file_index::BIGINT * (1::BIGINT << 40) + file_row_number AS place FROM {scan(staged)}"
    known = f"UNION ALL SELECT id, -1 FROM {scan(earlier)}" if earlier else ""
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE firsts AS
            SELECT min(place) AS place FROM (SELECT id, place FROM ({placed}) {known}) GROUP BY id"""
    )
    db.execute("SET disabled_optimizers = 'join_order, build_side_probe_side'")
    return f"SELECT * EXCLUDE (place) FROM ({placed}) SEMI JOIN firsts USING (place)"
