"""A run's calls on disk: the logs that replies are appended to, and the records of batches that are out."""

import json
import os
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from forwhom.core.clock import new_id
from forwhom.core.files import replacing
from forwhom.lake.files import read_json, write_json
from forwhom.lake.parquet import Table
from forwhom.lake.tables import Row

SYNC_SECONDS = 1.0


class CallLog:
    """Calls are appended to a local file, and moved into `table` by `compact`."""

    def __init__(self, path: Path, table: Table) -> None:
        self._path, self.table = path, table
        self._file: int | None = None
        self._synced_at = time.monotonic()

    def append(self, row: Row) -> None:
        if self._file is None:
            self._path.parent.mkdir(exist_ok=True)
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        # The leading line break keeps a row readable after one that a full disk cut short.
        line = memoryview(b"\n" + json.dumps(row).encode())
        while line:
            line = line[os.write(self._file, line) :]
        # A write outlives the process. Only a power cut needs the slower sync.
        if time.monotonic() - self._synced_at > SYNC_SECONDS:
            os.fsync(self._file)
            self._synced_at = time.monotonic()

    def compact(self) -> None:
        """Safe to repeat after a kill at any point: rows already in the table are not added again."""
        if self._file is not None:
            os.close(self._file)
            self._file = None
        if not self._path.exists():
            return
        rows = {row["call_id"]: row for row in self.table.rows()}
        for line in self._path.read_bytes().splitlines():
            try:
                row = json.loads(line)
            except ValueError:
                continue  # cut short by a kill; the call is made again
            rows[row["call_id"]] = row | {"finished_at": datetime.fromisoformat(row["finished_at"])}
        self.table.write(list(rows.values()))
        self._path.unlink()


@dataclass(frozen=True)
class BatchFile:
    """The record by which a batch is found again after a restart, and its results."""

    path: Path

    def read(self) -> Row | None:
        return dict(read_json(self.path)) if self.path.exists() else None

    def write(self, record: Row) -> None:
        write_json(self.path, record)

    def results(self) -> bytes:
        return path.read_bytes() if (path := self.path.with_suffix(".jsonl")).exists() else b""

    def store_results(self, text: str) -> None:
        with replacing(self.path.with_suffix(".jsonl")) as scratch:
            scratch.write_text(text, encoding="utf-8")


@dataclass(frozen=True)
class BatchFolder:
    path: Path

    def new(self) -> BatchFile:
        return BatchFile(self.path / f"{new_id()}.json")

    def files(self) -> list[BatchFile]:
        """With those of the folders within."""
        return [BatchFile(path) for path in self.path.rglob("[!.]*.json")]
