"""Reading and writing the lake's files. A reader sees a whole file or none."""

import hashlib
import json
import logging
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forwhom.core.errors import ForwhomError
from forwhom.core.files import replacing
from forwhom.lake.tables import Columns, Row, arrow_schema

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

log = logging.getLogger(__name__)


BATCH_ROWS = 2000


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error) from None
    if value in ({}, None):
        raise damaged(path, "it is empty")
    return value


def readable_json(paths: Iterable[Path]) -> Iterator[Any]:
    """What each file holds. A damaged one is named and left out."""
    for path in paths:
        try:
            yield read_json(path)
        except ForwhomError as error:
            log.warning("Left out: %s", error)


def write_rows(path: Path, columns: Columns, rows: Sequence[Mapping[str, Any]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with replacing(path) as scratch:
        pq.write_table(pa.Table.from_pylist(rows, arrow_schema(columns)), scratch, compression="zstd")


class RowStream:
    """Writes rows in batches, and hashes the content that comes with each."""

    def __init__(self, path: Path, columns: Columns) -> None:
        import pyarrow.parquet as pq

        self._schema = arrow_schema(columns)
        self._writer = pq.ParquetWriter(path, self._schema, compression="zstd")
        self._batch: list[Row] = []
        self.hash = hashlib.sha256()
        self.count = 0

    def add(self, row: Row, content: str) -> None:
        self.hash.update(content.encode() + b"\n")
        self.count += 1
        self._batch.append(row)
        if len(self._batch) == BATCH_ROWS:
            self._flush()

    def _flush(self) -> None:
        import pyarrow as pa

        if self._batch:
            self._writer.write_table(pa.Table.from_pylist(self._batch, self._schema))
            self._batch = []

    def close(self) -> None:
        self._flush()
        self._writer.close()


@contextmanager
def opened_parquet(path: Path) -> Iterator["pq.ParquetFile"]:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None


def is_whole(path: Path, *, every_row: bool = False) -> bool:
    """There, and not torn. Parquet's index is the last thing written, so unless asked, only that is read."""
    try:
        if path.suffix == ".json":
            return read_json(path) is not None
        with opened_parquet(path) as file:
            if every_row:
                deque(file.iter_batches(BATCH_ROWS), maxlen=0)
            return True
    except (ForwhomError, OSError):
        return False


def read_batches(path: Path, columns: Sequence[str] | None, size: int = BATCH_ROWS) -> Iterator["pa.RecordBatch"]:
    with opened_parquet(path) as file:
        yield from file.iter_batches(size, columns=columns)


def read_columns(path: Path, columns: Sequence[str] | None) -> "pa.Table":
    with opened_parquet(path) as file:
        return file.read(columns)


def read_rows(path: Path, columns: list[str] | None = None) -> list[Row]:
    """The rows of a Parquet file, or none if it has not been written."""
    rows: list[Row] = read_columns(path, columns).to_pylist(maps_as_pydicts="strict") if path.exists() else []
    return rows


def read_at(path: Path, column: str, places: Sequence[int]) -> list[Any]:
    """A column's values in these rows. Only the row groups that hold them are read."""
    ascending, values, start = sorted(places), dict[int, Any](), 0
    with opened_parquet(path) as file:
        metadata = file.metadata
        for group in range(metadata.num_row_groups):
            end = start + metadata.row_group(group).num_rows
            if wanted := ascending[bisect_left(ascending, start) : bisect_left(ascending, end)]:
                # Not take(), which would import pandas before a run's first call.
                stored = file.read_row_group(group, [column])[column]
                values |= {place: stored[place - start].as_py() for place in wanted}
            start = end
    return [values[place] for place in places]


def damaged(path: Path, cause: Exception | str) -> ForwhomError:
    advice = "Restore it from a backup, or move it out of the lake."
    if path.match("datasets/*/*/*/*") or path.match("datasets/*/*/current.json"):
        advice = "Build the dataset again as it was made, with `forwhom build` or `forwhom rebuild`, which mends it."
    elif path.parent.name in ("responses", "scores", "shards"):
        advice = f"Delete it, and `forwhom resume {path.parts[-3]}` makes it again from the run's calls."
    return ForwhomError(f"{path} is {'damaged' if path.exists() else 'missing'} ({cause}). {advice}")
