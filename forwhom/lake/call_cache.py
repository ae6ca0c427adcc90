"""Verdicts, builders' replies and embeddings from earlier runs, by key. Only a saving: deleting it loses nothing."""

import logging
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from forwhom.core.clock import now
from forwhom.core.errors import ForwhomError
from forwhom.core.text import digest
from forwhom.lake.files import read_json, write_json
from forwhom.lake.paths import on_this_machine
from forwhom.lake.root import Lake

log = logging.getLogger(__name__)

ENTRIES_A_COMMIT = 100
_FORGOTTEN, _COPIED = "forgotten.json", "copied.json"
_TABLE = "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, run_id TEXT, value BLOB)"


class CallCache:
    def __init__(self, lake: Lake | None, run_id: str | None, *, reuse: bool) -> None:
        """Without a lake, it is kept in memory. Without a run, it is only read."""
        self._path = _path_in(lake) if lake else Path(":memory:")
        self._run_id, self._reuse = run_id, reuse
        self._db: sqlite3.Connection | None = None
        self._unwritten: list[str | bytes] = []
        self._broken = run_id is None and not self._path.exists()

    def get(self, key: str, *, own_too: bool = False) -> bytes | None:
        """A run's own entries are skipped by default, so that its calls do not depend on their timing."""
        found = self._execute("SELECT value, run_id FROM entries WHERE key = ?", key)
        return bytes(found[0]) if found and (own_too if found[1] == self._run_id else self._reuse) else None

    def put(self, key: str, value: bytes, *, at_once: bool = True) -> None:
        """An entry that can wait shares a commit with others. A kill then costs a later run those few."""
        if self._run_id:
            self._unwritten += key, self._run_id, value
            if at_once or len(self._unwritten) == 3 * ENTRIES_A_COMMIT:
                self._write()

    def adopt(self, run_id: str, entries: Iterable[tuple[str, bytes]]) -> None:
        """Another run's, where the cache has none."""
        waiting = iter(entries)
        while some := list(islice(waiting, ENTRIES_A_COMMIT)):
            self._insert("IGNORE", [cell for key, value in some for cell in (key, run_id, value)])

    def _write(self) -> None:
        values, self._unwritten = self._unwritten, []
        if values:
            self._insert("REPLACE", values)

    def _insert(self, on_conflict: str, values: list[str | bytes]) -> None:
        rows = ", ".join(["(?, ?, ?)"] * (len(values) // 3))
        self._execute(f"INSERT OR {on_conflict} INTO entries VALUES {rows}", *values)

    def _execute(self, statement: str, *values: str | bytes) -> Any:
        if self._broken:
            return None
        try:
            if self._db is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._db = sqlite3.connect(self._path, isolation_level=None)
                self._db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_TABLE}")
            return self._db.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            self._broken = True
            log.warning("Going on without the cache (%s). %s is safe to delete.", error, self._path.parent)
            return None

    def close(self) -> None:
        self._write()
        if self._db is not None:
            self._db.close()


def _path_in(lake: Lake) -> Path:
    """SQLite needs a disk, so with a bucket each machine has its own, and starts afresh once verdicts are forgotten."""
    name = f"calls-{digest(forgotten_at(lake))}.sqlite" if lake.storage.is_shared else "calls.sqlite"
    return on_this_machine(lake.folder("cache")) / name


def mark_as_copy(lake: Lake) -> None:
    write_json(lake.folder("cache") / _COPIED, now())


def lacks_earlier_calls(lake: Lake) -> bool:
    """Whether its runs may have been made with another cache than this machine's."""
    return lake.storage.is_shared or (lake.folder("cache") / _COPIED).exists()


def forgotten_at(lake: Lake) -> str:
    """When its verdicts were last found stale. Empty if never."""
    return str(read_json(path)) if (path := lake.folder("cache") / _FORGOTTEN).exists() else ""


class StaleVerdicts(ForwhomError):
    pass


def forget_verdicts(lake: Lake, prefixes: Iterable[str]) -> None:
    if lacks_earlier_calls(lake):
        write_json(lake.folder("cache") / _FORGOTTEN, now())
    if lake.storage.is_shared:
        return
    path = _path_in(lake)
    try:
        with closing(sqlite3.connect(path if path.exists() else ":memory:", isolation_level=None)) as db:
            db.execute(_TABLE)
            db.executemany("DELETE FROM entries WHERE key GLOB ?", [[f"{prefix}*"] for prefix in prefixes])
    except sqlite3.Error as error:
        raise StaleVerdicts(
            f"The judge has changed, and its stored verdicts could not be dropped ({error}). Delete {path}."
        ) from None
