"""An endpoint whose chat calls wait, holding no slot, and go out together through the Batch API."""

import asyncio
import contextlib
import json
import time
from collections.abc import Awaitable, Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from forwhom.errors import explain
from forwhom.lake.files import Row
from forwhom.models.batch_files import Batch, BatchFailed, files_of
from forwhom.models.calls import Reply, Request
from forwhom.models.endpoint import Endpoint
from forwhom.models.outcomes import Failure, Kind, classify_body, classify_error
from forwhom.models.rounds import Traffic
from forwhom.models.spec import ModelSpec


class BatchEndpoint(Endpoint):
    """Retrying and adapting are an endpoint's own. Each further try joins the next round."""

    def __init__(self, spec: ModelSpec, *, folder: Path, traffic: Traffic, **for_endpoint: Any) -> None:
        super().__init__(spec, **for_endpoint)
        self._folder, self._traffic = folder, traffic
        self._batch = partial(
            Batch, sdk=self._sdk, headers=self._headers, redact=partial(self._credentials.redact, shortest=16)
        )
        earlier = sorted(map(self._batch, folder.glob("[!.]*.json")), key=lambda batch: batch.record["made_at"])
        self._earlier = {ticket: batch for batch in earlier for ticket in batch.record["tickets"]}
        self._ended_before = {batch for batch in earlier if batch.has_ended}
        self._waiting: dict[str, tuple[Row, asyncio.Future[Batch], float]] = {}
        self._collecting: dict[Batch, asyncio.Task[None]] = {}
        self._rounds: asyncio.Task[None] | None = None
        self._lines = cache(Batch.lines)

    async def complete(self, request: Request) -> Reply:
        if request.embed:
            return await super().complete(request)
        return await self._try_until_settled(request)

    async def close(self) -> None:
        for task in filter(None, (self._rounds, *self._collecting.values())):
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
        await super().close()

    async def _back_off(self, failure: Failure, times: int) -> None:
        self._stop.check()

    async def _attempt(self, sent: Row, request: Request) -> tuple[Reply | Failure, float]:
        if request.embed:
            return await super()._attempt(sent, request)
        started, outcome = time.monotonic(), None
        if batch := self._earlier.pop(request.ticket, None):
            if batch not in self._collecting:
                self._collecting[batch] = asyncio.create_task(self._collect(batch))
            await asyncio.shield(self._collecting[batch])
            self._stop.check()
            outcome = self._outcome(batch, request.ticket, sent)
            if isinstance(outcome, Failure) and batch in self._ended_before:
                outcome = None  # it was told of then, and a resume tries again
        if outcome is None:
            turn: asyncio.Future[Batch] = asyncio.get_running_loop().create_future()
            self._waiting[request.ticket] = sent, turn, request.reserved
            self._traffic.stir()
            if self._rounds is None or self._rounds.done():
                self._rounds = asyncio.create_task(self._send_rounds())
            outcome = self._outcome(await turn, request.ticket, sent)
        if isinstance(outcome, Reply):
            self._failures_in_a_row = 0
        return outcome, time.monotonic() - started

    async def _send_rounds(self) -> None:
        while self._waiting:
            await self._traffic.lull()
            self._lines.cache_clear()
            most = None if self._spec.batch is True else self._spec.batch
            taken = {ticket: self._waiting.pop(ticket) for ticket in list(self._waiting)[:most]}
            if self._stop.status is not None:
                return
            files = files_of((ticket, body) for ticket, (body, *_) in taken.items())
            batches = {self._batch(Batch.new_path(self._folder)): lines for lines in files}
            reserved = {ticket: waiting[2] for ticket, waiting in taken.items()}
            await asyncio.gather(
                *(self._collect(b, partial(b.submit, lines, reserved)) for b, lines in batches.items())
            )
            for batch in batches if self._stop.status is None else []:
                for ticket in batch.record["tickets"]:
                    if not taken[ticket][1].done():
                        taken[ticket][1].set_result(batch)

    async def _collect(self, batch: Batch, submit: Callable[[], Awaitable[None]] | None = None) -> None:
        """Any fault here stops the run, which releases the calls that wait."""
        with self._traffic.under_way():
            try:
                if submit:
                    await submit()
                await batch.wait()
            except BatchFailed as error:
                failure = error.failure
                advice = self._next_step(failure)
                if failure.status == 404 and batch.record["tickets"]:
                    batch.give_up(failure.message)
                    advice = "The batch or its files are gone. Resuming submits its calls again."
                elif failure.status == 404:
                    advice = "Does it offer the Batch API?"
                elif failure.kind is Kind.REJECTED and "batch_id" not in batch.record:
                    batch.give_up(failure.message)
                self._stop.trip("failed", f"{self._who} cannot be used for a batch: {failure.message}. {advice}")
            except Exception as error:
                self._stop.trip("failed", explain(error))

    def _outcome(self, batch: Batch, ticket: str, sent: Row) -> Reply | Failure:
        line, status = self._lines(batch).get(ticket) or {}, batch.record["status"]
        if isinstance(response := line.get("response"), dict) and isinstance(response.get("status_code"), int):
            body, code = json.dumps(response.get("body")), response["status_code"]
            outcome = classify_body(body, {}, sent) if code == 200 else classify_error(code, body, {})
            is_throttled = isinstance(outcome, Failure) and outcome.kind is Kind.THROTTLED
            return Failure(Kind.PASSING, f"HTTP {code} in a batch") if is_throttled else outcome
        what = f"the batch {batch.record.get('batch_id')} ended as {status}"
        if status in ("failed", "cancelled"):
            return Failure(Kind.FATAL, f"{what}: {batch.record['errors'] or 'no reason was given'}")
        return Failure(Kind.PASSING, f"{what}, without an answer to this call")

    def _next_step(self, failure: Failure) -> str:
        if failure.kind is Kind.FATAL and failure.status is None:
            return "Resuming submits its calls again. For a limit on queued tokens, start anew with batch = 1000 or so."
        return super()._next_step(failure)
