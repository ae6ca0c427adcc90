"""A shard's record of calls. A reply is on disk before anything uses it, so resuming is replaying."""

import asyncio
import json
import os
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from forwhom.lake import tables
from forwhom.lake.files import read_json, read_rows, write_rows
from forwhom.lake.tables import Row
from forwhom.models.calls import Reply

SYNC_SECONDS = 1.0


class Journal:
    def __init__(self, log: Path, table: Path) -> None:
        """Calls are appended to `log`, and moved into the Parquet file `table` by `compact`."""
        self._log, self._table = log, table
        compact(log, table)
        rows = read_rows(table)
        self._latest = {row["key"]: reply_from(row) for row in rows}
        self._times = Counter(row["key"] for row in rows)
        self._file: int | None = None
        self._synced_at = time.monotonic()
        # Calls made or being made since it was opened, so that identical ones are made once.
        self.calls: dict[str, asyncio.Task[Reply]] = {}

    def earlier(self, key: str) -> Reply | None:
        """How this call last ended before the journal was opened."""
        return self._latest.get(key)

    def ticket(self, key: str) -> str:
        """Names the next making of a call."""
        return _ticket(self._table, key, self._times[key])

    def append(self, row: Row) -> None:
        if self._file is None:
            self._log.parent.mkdir(exist_ok=True)
            self._file = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        # The leading line break keeps a row readable after one that a full disk cut short.
        line = memoryview(b"\n" + json.dumps(row).encode())
        while line:
            line = line[os.write(self._file, line) :]
        # A write outlives the process. Only a power cut needs the slower sync.
        if time.monotonic() - self._synced_at > SYNC_SECONDS:
            os.fsync(self._file)
            self._synced_at = time.monotonic()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
        compact(self._log, self._table)


class UnsavedJournal(Journal):
    """For a dry run, which only needs identical calls to count once."""

    def __init__(self) -> None:
        self._latest, self.calls = {}, {}

    def append(self, row: Row) -> None:
        """Nothing is kept."""

    def close(self) -> None:
        """Nothing was opened."""


def compact(log: Path, table: Path) -> None:
    """Safe to repeat after a kill at any point: rows already in the table are not added again."""
    if not log.exists():
        return
    rows = {row["call_id"]: row for row in read_rows(table)}
    for line in log.read_bytes().splitlines():
        try:
            row = json.loads(line)
        except ValueError:
            continue  # cut short by a kill; the call is made again
        rows[row["call_id"]] = row | {"finished_at": datetime.fromisoformat(row["finished_at"])}
    write_rows(table, tables.CALLS, list(rows.values()))
    log.unlink()


_KEPT = ("status", "reasoning", "error", "truncated", "prompt_cut", "served_model", "messages", "tool_calls")


def reply_columns(reply: Reply) -> Row:
    return {name: getattr(reply, name) for name in _KEPT} | {"reply": reply.text}


def reply_from(row: Row) -> Reply:
    stored: dict[str, Any] = {name: row.get(name) for name in (*_KEPT, "input_tokens", "output_tokens")}
    return Reply(text=row["reply"], **stored)


def _ticket(table: Path, key: str, times: int) -> str:
    return f"{table.stem}-{key}-{times}"


def uncollected(batches: Sequence[Path], journals: Sequence[Path]) -> dict[str, float]:
    """What was reserved for each call that these batch records hold, and that no journal does yet."""
    records = [record for record in map(read_json, batches) if record.get("status") != "failed"]
    submitted = {ticket: amount for record in records for ticket, amount in record["tickets"].items()}
    for table in journals if submitted else []:
        for key, times in Counter(row["key"] for row in read_rows(table, ["key"])).items():
            for earlier in range(times):
                submitted.pop(_ticket(table, key, earlier), None)
    return submitted
