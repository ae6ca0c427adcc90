"""Verdicts from earlier runs, by call key. Only a saving: deleting it loses nothing."""

import json
import logging
import sqlite3
from pathlib import Path
from typing import Any

from forwhom.models.calls import Reply, Request
from forwhom.models.journal import reply_columns, reply_from

log = logging.getLogger(__name__)


class CallCache:
    def __init__(self, path: Path, run_id: str, *, reuse: bool) -> None:
        self._path, self._run_id, self._reuse = path, run_id, reuse
        path.parent.mkdir(parents=True, exist_ok=True)
        self._db: sqlite3.Connection | None = None
        self._broken = False

    def get(self, key: str, request: Request) -> Reply | None:
        # A run's own entries are skipped, so that which calls it makes does not depend on their timing.
        query = "SELECT reply FROM calls WHERE key = ? AND run_id != ?"
        found = self._execute(query, key, self._run_id) if self._reuse else None
        return reply_from(json.loads(found[0]) | {"messages": request.messages}) if found else None

    def put(self, key: str, reply: Reply) -> None:
        stored = json.dumps(reply_columns(reply) | {"messages": None})
        self._execute("INSERT OR REPLACE INTO calls VALUES (?, ?, ?)", key, self._run_id, stored)

    def _execute(self, statement: str, *values: str) -> Any:
        if self._broken:
            return None
        try:
            if self._db is None:
                self._db = sqlite3.connect(self._path, isolation_level=None)
                self._db.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                    "CREATE TABLE IF NOT EXISTS calls (key TEXT PRIMARY KEY, run_id TEXT, reply TEXT)"
                )
            return self._db.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            self._broken = True
            log.warning("Going on without the verdict cache (%s). %s is safe to delete.", error, self._path.parent)
            return None

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
