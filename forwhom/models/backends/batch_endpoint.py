"""An endpoint whose chat calls wait, holding no slot, and go out together through the Batch API."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from forwhom.core.errors import explain
from forwhom.lake.call_logs import BatchFolder
from forwhom.lake.tables import Row
from forwhom.models import rounds
from forwhom.models.backends.batch_api import Batch, BatchFailed, files_of
from forwhom.models.backends.endpoint import Endpoint
from forwhom.models.backends.sender import DirectSender, Sender
from forwhom.models.calls import Reply, Request
from forwhom.models.dialects.replies import read_reply
from forwhom.models.failures import Failure, Kind, next_step
from forwhom.models.rounds import RoundTimer
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import cancel_all

log = logging.getLogger(__name__)

_RESUBMIT = "Resuming submits its calls again."


class BatchEndpoint(Endpoint):
    def __init__(self, spec: ModelSpec, *, folder: BatchFolder, timer: RoundTimer, **for_endpoint: Any) -> None:
        super().__init__(spec, **for_endpoint)
        self._timer = timer
        self._batches = BatchSender(self._direct, folder, timer)

    async def complete(self, request: Request) -> Reply:
        if request.embed:
            return await super().complete(request)
        if request.ticket not in self._batches.submitted_earlier:
            # In a batch, each setting that the model rejects would take a day to learn of. A deployment that
            # takes batches alone rejects the probe, and so its end does not matter.
            with self._timer.under_way():
                await self._prober.probe(request)
        return await self._settle(request, self._batches)

    async def close(self) -> None:
        await self._batches.close()
        await super().close()


@dataclass(frozen=True)
class _Waiting:
    sent: Row
    request: Request
    batch: asyncio.Future[Batch]


class BatchSender(Sender):
    """Each attempt joins the next round."""

    def __init__(self, direct: DirectSender, folder: BatchFolder, timer: RoundTimer) -> None:
        super().__init__(direct.spec, direct.adaptations, direct.stop)
        self._folder, self._timer = folder, timer
        self._batch = partial(Batch, connection=direct.connection)
        earlier = sorted(map(self._batch, folder.files()), key=lambda batch: batch.record["made_at"])
        self.submitted_earlier = {ticket: batch for batch in earlier for ticket in batch.record["tickets"]}
        self._ended_before = {batch for batch in earlier if batch.has_ended}
        self._waiting: dict[str, _Waiting] = {}
        self._collecting: dict[Batch, asyncio.Task[None]] = {}
        self._rounds: asyncio.Task[None] | None = None
        self._lines = cache(Batch.lines)
        self._an_answer: dict[Batch, Reply | None] = {}
        self._most_tokens = rounds.queue_limit(self.spec, self.adaptations.changes)

    async def close(self) -> None:
        await cancel_all(self._rounds, *self._collecting.values())

    def _wait_before_retry(self, failure: Failure, times: int) -> float:
        return 0

    async def _attempt(self, sent: Row, request: Request) -> tuple[Reply | Failure, float]:
        started, outcome = time.monotonic(), None
        if batch := self.submitted_earlier.pop(request.ticket, None):
            if batch not in self._collecting:
                self._collecting[batch] = asyncio.create_task(self._collect(batch, batch.wait))
            await asyncio.shield(self._collecting[batch])
            self.stop.check()
            if batch.record["status"] != "failed":
                outcome = self._outcome(batch, request.ticket, sent)
            if isinstance(outcome, Failure) and batch in self._ended_before and outcome.kind is not Kind.BLOCKED:
                outcome = None  # it was told of then, and a resume tries again
        if outcome is None:
            waiting = self._waiting[request.ticket] = _Waiting(sent, request, asyncio.Future())
            self._timer.restart()
            if self._rounds is None or self._rounds.done():
                self._rounds = asyncio.create_task(self._send_rounds())
            outcome = self._outcome(await waiting.batch, request.ticket, sent)
        return outcome, time.monotonic() - started

    async def _send_rounds(self) -> None:
        while self._waiting:
            await self._timer.until_due()
            self._lines.cache_clear()
            if self.stop.status is not None:
                return
            sizes = [rounds.queued_tokens(waiting.request.messages) for waiting in self._waiting.values()]
            count = rounds.round_size(sizes, self.spec, self._most_tokens)
            taken = {ticket: self._waiting.pop(ticket) for ticket in list(self._waiting)[:count]}
            files = files_of((ticket, waiting.sent) for ticket, waiting in taken.items())
            reserved = {ticket: call.request.bill.reserved for ticket, call in taken.items() if call.request.bill}
            batches = {self._batch(self._folder.new()): lines for lines in files}
            sending = (self._collect(batch, partial(batch.send, lines, reserved)) for batch, lines in batches.items())
            await asyncio.gather(*sending)
            for batch in batches if self.stop.status is None else []:
                self._hand_out(batch, {ticket: taken[ticket] for ticket in batch.record["tickets"]})

    def _hand_out(self, batch: Batch, calls: dict[str, _Waiting]) -> None:
        """A batch that was too large for the provider's queue goes out again in parts."""
        if (limit := batch.queue_limit) and len(calls) > 1:
            tokens = sum(rounds.queued_tokens(waiting.request.messages) for waiting in calls.values())
            # One that seemed to fit shares the queue with others' batches, or has more tokens than were estimated.
            self._most_tokens = limit if tokens > limit else tokens // 2
            self.adaptations.add(f"{rounds.QUEUE_LIMIT}{limit}")
            log.warning("%s queues %s tokens at most, so its batches are cut to fit.", self.spec.who, f"{limit:,}")
            self._waiting = calls | self._waiting
        elif batch.record["status"] in ("failed", "cancelled") and not self._lines(batch):
            self.stop.trip("failed", f"{self.spec.who} cannot be used: {batch.ending}. {_RESUBMIT}")
        else:
            for waiting in calls.values():
                if not waiting.batch.done():
                    waiting.batch.set_result(batch)

    async def _collect(self, batch: Batch, until_ended: Callable[[], Awaitable[None]]) -> None:
        """Any fault here stops the run, which releases the calls that wait."""
        with self._timer.under_way():
            try:
                await until_ended()
            except BatchFailed as error:
                self._refused(batch, error.failure)
            except Exception as error:
                self.stop.trip("failed", explain(error))

    def _refused(self, batch: Batch, failure: Failure) -> None:
        advice = _RESUBMIT if failure.kind is Kind.REJECTED else next_step(failure, self.spec)
        if failure.status == 404 and batch.record["tickets"]:
            batch.give_up(failure.message)
            advice = f"The batch or its files are gone. {_RESUBMIT}"
        elif failure.status == 404:
            advice = "Does it offer the Batch API?"
        elif failure.kind is Kind.REJECTED and "batch_id" not in batch.record:
            batch.give_up(failure.message)
            if batch.queue_limit:
                return
        self.stop.trip("failed", f"{self.spec.who} cannot be used for a batch: {failure.message}. {advice}")

    def _outcome(self, batch: Batch, ticket: str, sent: Row) -> Reply | Failure:
        outcome = self._read(self._lines(batch).get(ticket) or {}, sent)
        if outcome is None:
            if batch.record["status"] == "cancelled":
                self.stop.trip("failed", f"{self.spec.who} cannot be used: {batch.ending}. {_RESUBMIT}")
            return Failure(Kind.TEMPORARY, f"{batch.ending}, without an answer to this call")
        if isinstance(outcome, Reply):
            return outcome
        if batch not in self._an_answer:
            others = (self._read(line, sent) for line in self._lines(batch).values())
            self._an_answer[batch] = next((each for each in others if isinstance(each, Reply)), None)
        kind = Kind.TEMPORARY if outcome.kind is Kind.THROTTLED else outcome.kind
        return replace(outcome, kind=kind, batch_answer=self._an_answer[batch])

    def _read(self, line: Row, sent: Row) -> Reply | Failure | None:
        if isinstance(response := line.get("response"), dict) and isinstance(response.get("status_code"), int):
            return read_reply(response["status_code"], json.dumps(response.get("body")), {}, sent, self.spec)
        return None
