"""Raw tables. Each ingest adds a batch: a folder that appears whole, with rows that no earlier batch holds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from forwhom.lake.files import read_json
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.lake.views import connect, literal

MEMORY_LIMIT = "200MB"


def batch_files(lake: Lake, kind: str, name: str) -> Sequence[Path]:
    return sorted((lake.raw / kind).glob(f"*/{name}"))


def ingested_files(lake: Lake, kind: str) -> list[Row]:
    return [file for path in batch_files(lake, kind, "manifest.json") for file in read_json(path)["files"]]


@contextmanager
def spilling(folder: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """A database that joins tables of any size in fixed memory, with scratch space in `folder`."""
    with TemporaryDirectory(dir=folder, prefix=".spill-") as scratch, connect() as db:
        db.execute(
            f"SET memory_limit = '{MEMORY_LIMIT}'; SET temp_directory = {literal(scratch)};"
            "SET threads = 1; SET preserve_insertion_order = false"
        )
        yield db
