"""One batch at the OpenAI Batch API, and the record by which it is found again after a restart."""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import openai

from forwhom.core.clock import now
from forwhom.core.text import counted, excerpt
from forwhom.core.tuning import tuning
from forwhom.lake.call_logs import BatchFile
from forwhom.lake.tables import Row
from forwhom.models.backends.connection import Connection
from forwhom.models.dialects.apis import CHAT, api_of, on_the_wire
from forwhom.models.dialects.errors import read_error
from forwhom.models.failures import Failure, Kind
from forwhom.models.tokens import NoToken

log = logging.getLogger(__name__)
T = TypeVar("T")

POLL_SECONDS = 30.0
TRIES = 20  # about ten minutes
ENDED = ("completed", "failed", "expired", "cancelled")


class BatchFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def files_of(requests: Iterable[tuple[str, Row]]) -> Iterator[dict[str, bytes]]:
    """Lines by ticket, split at the API's limits."""
    lines: dict[str, bytes] = {}
    size = 0
    for ticket, sent in requests:
        call = {"custom_id": ticket, "method": "POST", "url": f"/v1/{api_of(sent).path}", "body": on_the_wire(sent)}
        line = json.dumps(call).encode() + b"\n"
        if lines and (len(lines) == tuning().batch_requests or size + len(line) > tuning().batch_bytes):
            yield lines
            lines, size = {}, 0
        lines[ticket], size = line, size + len(line)
    if lines:
        yield lines


class Batch:
    """Each step is recorded before the next, so that none is taken twice."""

    def __init__(self, file: BatchFile, connection: Connection) -> None:
        self._file, self._sdk, self._redact = file, connection.sdk, partial(connection.redact, shortest=16)
        self._has_tokens = connection.has_tokens
        self._sent_with: Row = {"extra_headers": connection.headers, "timeout": 600}
        self.record: Row = file.read() or {"made_at": now(), "tickets": {}}

    @property
    def has_ended(self) -> bool:
        return "status" in self.record

    @property
    def ending(self) -> str:
        reason = f": {self.record['errors']}" if self.record["errors"] else ""
        return f"the batch {self.record.get('batch_id')} ended as {self.record['status']}{reason}"

    @property
    def queue_limit(self) -> int | None:
        """The limit on queued tokens, if it failed for passing one. Only the message has the number."""
        errors = self.record.get("errors") or ""
        named = re.search(r"limit\D{0,12}?(\d[\d,]*) ?(?:enqueued )?tokens", errors, re.IGNORECASE)
        return int(named[1].replace(",", "")) if named and "token_limit_exceeded" in errors else None

    async def send(self, lines: dict[str, bytes], reserved: Mapping[str, float]) -> None:
        """Submit it, and wait for its end."""
        content = (f"forwhom-{self._file.path.stem}.jsonl", b"".join(lines.values()), "application/jsonl")
        file = await self._patiently(lambda: self._sdk.files.create(file=content, purpose="batch", **self._sent_with))
        tickets = {ticket: reserved[ticket] for ticket in lines}
        endpoint = json.loads(next(iter(lines.values())))["url"]
        self._note(tickets=tickets, input_file_id=file.id, uploaded_at=file.created_at, endpoint=endpoint)
        await self._patiently(self._create_once)
        log.info("Submitted batch %s, of %s. It may take a day.", self.record["batch_id"], counted(len(lines), "call"))
        await self.wait()

    async def _create_once(self) -> None:
        """An earlier try may have gone through though its answer was lost, and its file then tells which it was."""
        if self.record.get("was_tried"):
            async for batch in self._sdk.batches.list(limit=100, **self._sent_with):  # the newest first
                if batch.input_file_id == self.record["input_file_id"]:
                    return self._note(batch_id=batch.id)
                if batch.created_at < self.record["uploaded_at"]:
                    break
        self._note(was_tried=True)
        endpoint = self.record.get("endpoint", f"/v1/{CHAT.path}")
        arguments = {"input_file_id": self.record["input_file_id"], "endpoint": endpoint, "completion_window": "24h"}
        return self._note(batch_id=(await self._sdk.batches.create(**arguments, **self._sent_with)).id)

    async def wait(self) -> None:
        """Until it has ended, and its results are on disk."""
        if "batch_id" not in self.record:
            await self._patiently(self._create_once)
        pause, retrieve = tuning().batch_first_poll_seconds, self._sdk.batches.retrieve
        while not self.has_ended:
            await asyncio.sleep(pause)
            pause = min(2 * pause, POLL_SECONDS)
            batch = await self._patiently(lambda: retrieve(self.record["batch_id"], **self._sent_with))
            if batch.status in ENDED:
                file_ids = filter(None, (batch.output_file_id, batch.error_file_id))
                self._file.store_results(self._redact("\n".join([await self._download(each) for each in file_ids])))
                errors = (f"{each.message} ({each.code})" for each in (batch.errors and batch.errors.data) or [])
                self._note(status=batch.status, errors=excerpt(self._redact("; ".join(errors)), 400))

    def give_up(self, reason: str) -> None:
        """So that a resume submits its calls anew."""
        self._note(status="failed", errors=reason)

    def lines(self) -> dict[str, Row]:
        """By ticket, in whatever order they came. One that cannot be read counts as missing."""
        found = {}
        for text in self._file.results().splitlines():
            with suppress(ValueError, LookupError, TypeError):
                line = json.loads(text)
                found[line["custom_id"]] = line
        return found

    async def _download(self, file_id: str) -> str:
        return (await self._patiently(lambda: self._sdk.files.content(file_id, **self._sent_with))).text

    async def _patiently(self, request: Callable[[], Awaitable[T]]) -> T:
        for tried in range(TRIES):
            try:
                return await request()
            except openai.APIStatusError as error:
                failure = read_error(error.status_code, self._redact(error.response.text), error.response.headers, {})
            except openai.APIConnectionError as error:
                failure = Failure(Kind.UNREACHABLE, f"the connection failed: {type(error.__cause__).__name__}")
            except NoToken as problem:
                failure = problem.failure
            if failure.status == 401 and self._has_tokens and not tried:
                continue  # with a new one
            is_new = not self.record["tickets"] and failure.kind is Kind.UNREACHABLE and tried > 0  # a wrong address
            if is_new or failure.kind not in (Kind.TEMPORARY, Kind.THROTTLED, Kind.UNREACHABLE):
                break
            await asyncio.sleep(failure.retry_after or min(tuning().batch_first_poll_seconds * 2**tried, POLL_SECONDS))
        raise BatchFailed(failure)

    def _note(self, **fields: Any) -> None:
        self.record |= fields
        self._file.write(self.record)
