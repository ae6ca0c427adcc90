"""The lake's Parquet files. A reader sees a whole file or none."""

import hashlib
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forwhom.core.errors import Damaged
from forwhom.lake.files import damaged, read_json
from forwhom.lake.paths import LakePath, local_copy, stored, writing
from forwhom.lake.tables import DEFAULTS, Columns, Row, arrow_schema

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa
    import pyarrow.parquet as pq

BATCH_ROWS = 2000


@dataclass(frozen=True, order=True)
class Table:
    """One Parquet file, which need not exist yet."""

    path: LakePath
    columns: Columns = field(default_factory=dict, compare=False)  # needed to write it, and for DEFAULTS

    @property
    def name(self) -> str:
        return self.path.stem

    def exists(self) -> bool:
        return self.path.exists()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def write(self, rows: "Sequence[Mapping[str, Any]] | pl.DataFrame") -> None:
        import pyarrow.parquet as pq

        table = as_arrow(rows, self.columns)
        with writing(self.path) as scratch:
            pq.write_table(table, scratch, compression="zstd")

    def write_if_any(self, rows: "Sequence[Mapping[str, Any]] | pl.DataFrame") -> None:
        if len(rows):
            self.write(rows)
        else:
            self.remove()

    def local_copy(self) -> Path:
        try:
            return local_copy(self.path)
        except FileNotFoundError as error:
            raise damaged(self.path, error.strerror or error) from None

    @contextmanager
    def opened(self) -> Iterator["pq.ParquetFile"]:
        import pyarrow.parquet as pq

        source = self.local_copy()
        try:
            with pq.ParquetFile(source) as file:
                yield file
        except (OSError, ValueError) as error:
            raise damaged(self.path, error) from None

    def row_count(self) -> int:
        with self.opened() as file:
            return int(file.metadata.num_rows)

    def batches(self, columns: Sequence[str] | None = None, size: int = BATCH_ROWS) -> Iterator["pa.RecordBatch"]:
        with self.opened() as file:
            yield from file.iter_batches(size, columns=columns)

    def arrow(self, columns: Sequence[str] | None = None) -> "pa.Table":
        import pyarrow as pa

        with self.opened() as file:
            table = file.read(columns)
        for name, value in DEFAULTS.items():
            if name in self.columns and name in (columns or [name]) and name not in table.column_names:
                table = table.append_column(name, pa.repeat(value, len(table)))
        return table

    def column(self, name: str) -> list[Any]:
        return list(self.arrow([name])[name].to_pylist())

    def rows(self, columns: Sequence[str] | None = None) -> list[Row]:
        """Empty if it has not been written."""
        return list(self.arrow(columns).to_pylist(maps_as_pydicts="strict")) if self.exists() else []

    def at(self, column: str, places: Sequence[int]) -> list[Any]:
        """A column's values in these rows. Only the row groups that hold them are read."""
        ascending, values, start = sorted(places), dict[int, Any](), 0
        with self.opened() as file:
            metadata = file.metadata
            for group in range(metadata.num_row_groups):
                end = start + metadata.row_group(group).num_rows
                if wanted := ascending[bisect_left(ascending, start) : bisect_left(ascending, end)]:
                    # Not take(), which would import pandas before a run's first call.
                    cells = file.read_row_group(group, [column])[column]
                    values |= {place: cells[place - start].as_py() for place in wanted}
                start = end
        return [values[place] for place in places]


def as_arrow(rows: "Sequence[Mapping[str, Any]] | pl.DataFrame", columns: Columns) -> "pa.Table":
    """Through Polars, since PyArrow imports pandas to read Python's objects, which takes a second."""
    import polars as pl

    schema = arrow_schema(columns)
    frame = rows.select(schema.names) if isinstance(rows, pl.DataFrame) else pl.from_dicts(rows, pl.Schema(schema))
    return frame.to_arrow().cast(schema)


def is_whole(path: LakePath, *, every_row: bool = False) -> bool:
    """There, and not torn. Parquet's index is the last thing written, so unless asked, only that is read."""
    if not isinstance(path, Path) and not every_row:  # an upload is never torn
        return bool((found := stored(path)) and found.size)
    try:
        if path.suffix == ".json":
            return read_json(path) is not None
        with Table(path).opened() as file:
            if every_row:
                deque(file.iter_batches(BATCH_ROWS), maxlen=0)
            return True
    except (Damaged, FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError):
        return False


class RowStream:
    """Writes rows in batches, and hashes the content that comes with each."""

    def __init__(self, path: Path, columns: Columns) -> None:
        import pyarrow.parquet as pq

        self._columns = columns
        self._writer = pq.ParquetWriter(path, arrow_schema(columns), compression="zstd")
        self._batch: list[Row] = []
        self._tables: list[pa.Table] = []
        self.hash = hashlib.sha256()
        self.count = 0

    def add(self, row: Row, content: str) -> None:
        self.hash.update(content.encode() + b"\n")
        self.count += 1
        self._batch.append(row)
        if len(self._batch) == BATCH_ROWS:
            self._flush()

    def add_table(self, table: "pa.Table", content: bytes) -> None:
        """`content` is its rows', each on a line. A stream takes rows or tables, and not both."""
        self.hash.update(content)
        self.count += len(table)
        self._tables.append(table)
        if sum(map(len, self._tables)) >= BATCH_ROWS:
            self._flush()

    def _flush(self) -> None:
        import pyarrow as pa

        if tables := [as_arrow(self._batch, self._columns)] if self._batch else self._tables:
            self._writer.write_table(pa.concat_tables(tables))
        self._batch, self._tables = [], []

    def close(self) -> None:
        self._flush()
        self._writer.close()
