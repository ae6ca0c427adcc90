"""A run's calls: the logs that replies are appended to, and the records of batches that are out."""

import json
import os
import time
from dataclasses import dataclass
from datetime import datetime

from forwhom.core.clock import new_id
from forwhom.lake.buckets import each_of
from forwhom.lake.files import read_json, write_json
from forwhom.lake.parquet import Table
from forwhom.lake.paths import LakePath, on_this_machine, store_of, writing
from forwhom.lake.stores import Mirror
from forwhom.lake.tables import Row

SYNC_SECONDS = 1.0


class CallLog:
    """Calls are appended to a local file, and moved into `table` by `compact`."""

    def __init__(self, path: LakePath, table: Table) -> None:
        self._path, self._local, self.table = path, on_this_machine(path), table
        self._file: int | None = None
        self._mirror: Mirror | None = None
        self._synced_at = time.monotonic()

    def append(self, row: Row) -> None:
        if self._file is None:
            self._mirror = store_of(self._path).mirror_of(self._path)
            self._local.parent.mkdir(parents=bool(self._mirror), exist_ok=True)
            self._file = os.open(self._local, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        # The leading line break keeps a row readable after one that a full disk cut short.
        unwritten = memoryview(line := b"\n" + json.dumps(row).encode())
        while unwritten:
            unwritten = unwritten[os.write(self._file, unwritten) :]
        # A write outlives the process. Only a power cut needs the slower sync.
        if time.monotonic() - self._synced_at > SYNC_SECONDS:
            os.fsync(self._file)
            self._synced_at = time.monotonic()
        if self._mirror:
            self._mirror.add(line)

    def compact(self) -> None:
        """Safe to repeat after a kill at any point: rows already in the table are not added again."""
        if self._file is not None:
            os.close(self._file)
        uploaded = self._mirror.end() if self._mirror else set()
        self._file = self._mirror = None
        parts = {*self._path.parent.glob(f"{self._path.name}*"), *self._local.parent.glob(self._local.name)}
        if not parts:
            return
        rows = {row["call_id"]: row for row in self.table.rows()}
        unread = sorted(parts - uploaded if self._local in parts else parts, key=lambda part: part.name)
        for line in b"\n".join(each_of(lambda part: part.read_bytes(), unread)).splitlines():
            try:
                row = json.loads(line)
            except ValueError:
                continue  # cut short by a kill; the call is made again
            rows[row["call_id"]] = row | {"finished_at": datetime.fromisoformat(row["finished_at"])}
        # A call's last row is the one that counts, and this machine's file may be older than another's rows.
        is_mixed = parts != {self._path}
        self.table.write(sorted(rows.values(), key=lambda row: row["finished_at"]) if is_mixed else [*rows.values()])
        each_of(lambda part: part.unlink(missing_ok=True), parts)


@dataclass(frozen=True)
class BatchFile:
    """The record by which a batch is found again after a restart, and its results."""

    path: LakePath

    def read(self) -> Row | None:
        return dict(read_json(self.path)) if self.path.exists() else None

    def write(self, record: Row) -> None:
        write_json(self.path, record)

    def results(self) -> bytes:
        return path.read_bytes() if (path := self.path.with_suffix(".jsonl")).exists() else b""

    def store_results(self, text: str) -> None:
        with writing(self.path.with_suffix(".jsonl")) as scratch:
            scratch.write_text(text, encoding="utf-8")


@dataclass(frozen=True)
class BatchFolder:
    path: LakePath

    def new(self) -> BatchFile:
        return BatchFile(self.path / f"{new_id()}.json")

    def files(self) -> list[BatchFile]:
        """With those of the folders within."""
        return [BatchFile(path) for path in self.path.rglob("[!.]*.json")]
