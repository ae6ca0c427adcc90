"""Grouping more records than fit in memory."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Generic, TypeVar

import duckdb

from forwhom.lake.raw import spilling

T = TypeVar("T")

_BATCH = 20_000
# A record that names no user is the user's whom all the others of its group name.
_GROUPED = """
    WITH sole AS (SELECT name, min(owner) AS owner FROM places GROUP BY name HAVING min(owner) = max(owner))
    SELECT places.name, coalesce(places.owner, sole.owner) AS whose, start, size
    FROM places LEFT JOIN sole USING (name) ORDER BY places.name, whose, start
"""


class Spill(Generic[T]):
    """The records lie in a file with no name, which even a killed process cannot leave behind.

    DuckDB sorts only their places.
    """

    def __init__(self, file: IO[bytes], db: duckdb.DuckDBPyConnection) -> None:
        self._file, self._db, self._size = file, db, 0
        self._places: list[tuple[str, str | None, int, int]] = []
        db.execute("CREATE TABLE places (name VARCHAR, owner VARCHAR, start BIGINT, size BIGINT)")

    def add(self, group: str, record: T, owner: str | None = None) -> None:
        size = self._file.write(pickle.dumps(record))
        self._places.append((group, owner, self._size, size))
        self._size += size
        if len(self._places) >= _BATCH:
            self._store_places()

    def groups(self) -> Iterator[list[T]]:
        """Each owner's records of each group, in the order in which they were added."""
        self._store_places()
        found = self._db.execute(_GROUPED)
        rows = (row for batch in iter(lambda: found.fetchmany(_BATCH), []) for row in batch)
        for _, places in groupby(rows, lambda row: row[:2]):
            yield [self._read(start, size) for _, _, start, size in places]

    def _read(self, start: int, size: int) -> Any:
        self._file.seek(start)
        return pickle.loads(self._file.read(size))

    def _store_places(self) -> None:
        import pyarrow as pa

        if self._places:
            columns = [pa.array(column) for column in zip(*self._places, strict=True)]
            self._db.from_arrow(pa.table(columns, ["name", "owner", "start", "size"])).insert_into("places")
            self._places = []


@contextmanager
def spill(scratch: Path) -> Iterator[Spill[Any]]:
    with TemporaryFile(dir=scratch) as file, spilling(scratch) as db:
        db.execute("SET memory_limit = '100MB'")  # as two are open at once
        yield Spill(file, db)
