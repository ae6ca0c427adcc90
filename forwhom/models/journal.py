"""A shard's record of calls. A reply is on disk before anything uses it, so resuming is replaying."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from forwhom.lake.call_logs import CallLog
from forwhom.lake.parquet import Table
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import CALLS, Row
from forwhom.models.calls import Reply


class Journal:
    def __init__(self, log: CallLog | None = None, rows: Sequence[Row] = ()) -> None:
        """Without a log, it only replays `rows` and makes identical calls count once."""
        self._log = log
        if log:
            log.compact()
        rows = log.table.rows() if log else rows
        self._latest = {row["key"]: reply_from(row) for row in rows}
        self._times = Counter(row["key"] for row in rows)
        # Calls made or being made since it was opened, so that identical ones are made once.
        self.calls: dict[str, asyncio.Task[Reply]] = {}

    async def aclose(self) -> None:
        """Calls under way arrive first, since they are paid for."""
        await asyncio.gather(*self.calls.values(), return_exceptions=True)
        if self._log:
            await asyncio.to_thread(self._log.compact)

    def earlier(self, key: str) -> Reply | None:
        """How this call last ended before the journal was opened."""
        return self._latest.get(key)

    def ticket(self, key: str) -> str | None:
        """Names the next making of a call."""
        return _ticket(self._log.table, key, self._times[key]) if self._log else None

    def append(self, row: Row) -> None:
        if self._log:
            self._log.append(row)


_OF_A_REPLY = [each.name for each in fields(Reply) if each.name in CALLS and each.name != "settings"]
_OF_AN_ATTEMPT = ("attempts", "seconds", "first_byte_seconds")  # which a replay does not make


def reply_columns(reply: Reply) -> Row:
    """Each field of a reply is stored if the table `calls` has a column of its name."""
    return {name: getattr(reply, name) for name in _OF_A_REPLY} | {"reply": reply.text}


def reply_from(row: Row) -> Reply:
    stored: dict[str, Any] = {name: row.get(name) for name in _OF_A_REPLY if name not in _OF_AN_ATTEMPT}
    return Reply(text=row["reply"], **stored)


def _ticket(table: Table, key: str, times: int) -> str:
    return f"{table.name}-{key}-{times}"


def uncollected(run: RunFolder) -> dict[str, float]:
    """What was reserved for each call that a batch's record holds, and that no journal does yet."""
    records = [record for file in run.batches().files() if (record := file.read()) and record.get("status") != "failed"]
    submitted = {ticket: amount for record in records for ticket, amount in record["tickets"].items()}
    for table in run.tables("calls") if submitted else []:
        for key, times in Counter(table.column("key")).items():
            for earlier in range(times):
                submitted.pop(_ticket(table, key, earlier), None)
    return submitted
