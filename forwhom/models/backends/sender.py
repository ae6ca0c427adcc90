"""Sending a request until it is answered or another try cannot help, within a model's limits."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from forwhom.models.backends.connection import Connection
from forwhom.models.backends.prompt_cache import SharedBeginnings
from forwhom.models.calls import Reply, Request, estimate_tokens
from forwhom.models.dialects.apis import CHAT, api_of, on_the_wire
from forwhom.models.dialects.requests import CHANGES, IGNORED_BY_ANTHROPIC, adapted, body_of, features_of
from forwhom.models.failures import Failure, Kind, received_in
from forwhom.models.limits import THROTTLED_PATIENCE_SECONDS, Throttle, backoff_seconds
from forwhom.models.spec import RETRIES, ModelSpec
from forwhom.models.stop import Stop

log = logging.getLogger(__name__)

PROBE_RETRIES = 2
_PROMPT = ("messages", "input", "system")


class Adaptations:
    """The changes that one model's requests need. The run records each, so that a resume knows them."""

    def __init__(self, spec: ModelSpec, known: Collection[str], on_change: Callable[[str], None]) -> None:
        self._spec, self._on_change = spec, on_change
        self.changes = set(known)

    def add(self, change: str, cause: str | None = None) -> None:
        if change not in self.changes:
            self.changes.add(change)
            if cause:
                log.warning(
                    "%s does not take the usual request, so forwhom %s. %s", self._spec.who, CHANGES[change], cause
                )
            self._on_change(change)


class Sender:
    """Subclasses say how one attempt is made."""

    def __init__(self, spec: ModelSpec, adaptations: Adaptations, stop: Stop) -> None:
        self.spec, self.adaptations, self.stop = spec, adaptations, stop
        self._has_answered = False
        self._throttled_since: float | None = None

    async def _attempt(self, sent: dict[str, Any], request: Request) -> tuple[Reply | Failure, float]:
        """How it ended, and the seconds that it took."""
        raise NotImplementedError

    async def send(self, request: Request, without: Collection[str] = ()) -> Reply | Failure:
        """`without` are features to leave out of this request alone."""
        body = body_of(request, self.spec)
        attempts = failures = throttles = 0
        while True:
            sent = adapted(body, {*self.adaptations.changes, *without})
            for name in sent.keys() & api_of(sent).lacks:
                self.adaptations.add(name, "Its API has no such setting.")
                del sent[name]
            outcome, seconds = await self._attempt(sent, request)
            attempts += 1
            settings = {name: each for name, each in on_the_wire(sent).items() if name not in _PROMPT}
            as_sent: dict[str, Any] = {"messages": sent.get("messages", []), "settings": settings}
            received = replace(received_in(outcome), attempts=attempts, seconds=seconds, **as_sent)
            wait = 0.0
            if isinstance(outcome, Reply):
                self._has_answered, self._throttled_since = True, None
                is_all_reasoning = received.status == "empty" and received.reasoning and not received.truncated
                if not (is_all_reasoning and "response_format" in sent):
                    return received
                self.adaptations.add("response_format", "Given a schema, it put its whole reply among its reasoning.")
            elif outcome.feature:
                self.adaptations.add(outcome.feature, f"It said: {outcome.message}")
            elif outcome.kind is Kind.OVERFLOW and "max_tokens" in body:
                del body["max_tokens"]  # the server then allows what is left of its window, which is less
            else:
                is_throttled = outcome.kind is Kind.THROTTLED
                throttles, failures = throttles + is_throttled, failures + (not is_throttled)
                if not self._worth_retrying(outcome, failures, request):
                    return replace(outcome, received=received, features=tuple(features_of(sent)))
                wait = self._wait_before_retry(outcome, throttles if is_throttled else failures)
            if request.bill and received.may_be_billed:
                why = outcome.message if isinstance(outcome, Failure) else outcome.error
                await request.bill.charge_attempt(request, replace(received, status="error", error=why, attempts=0))
            self.stop.check()
            await asyncio.sleep(wait)

    def _worth_retrying(self, failure: Failure, failures: int, request: Request) -> bool:
        if failure.kind is Kind.THROTTLED:
            self._throttled_since = self._throttled_since or time.monotonic()
            return time.monotonic() - self._throttled_since < THROTTLED_PATIENCE_SECONDS
        retries = RETRIES if self.spec.retries is None else self.spec.retries
        if failure.kind is Kind.UNREACHABLE and not self._has_answered:
            retries = min(retries, 0 if request.is_probe else 1)  # a wrong address, more likely than a restart
        elif request.is_probe:
            retries = min(retries, PROBE_RETRIES)
        return failure.kind in (Kind.TEMPORARY, Kind.UNREACHABLE) and failures <= retries

    def _wait_before_retry(self, failure: Failure, times: int) -> float:
        if (wait := failure.retry_after or backoff_seconds(times)) > 45:
            log.warning("%s asks for a wait of %.0f s. Waiting.", self.spec.who, wait)
        return wait


class DirectSender(Sender):
    def __init__(
        self, spec: ModelSpec, adaptations: Adaptations, stop: Stop, concurrency: int, shared_slots: asyncio.Semaphore
    ) -> None:
        super().__init__(spec, adaptations, stop)
        self.connection, self._throttle = Connection(spec), Throttle(spec, concurrency, shared_slots, stop)
        self._beginnings, self._typical_output = SharedBeginnings(), 200.0

    async def _attempt(self, sent: dict[str, Any], request: Request) -> tuple[Reply | Failure, float]:
        expected = estimate_tokens(request.messages) + self._typical_output
        async with self._beginnings.turn(sent.get("messages", [])), self._throttle.turn(expected) as started:
            outcome = await self.connection.post(sent)
            if isinstance(outcome, Reply):
                self._throttle.succeeded()
                if outcome.input_tokens is not None and outcome.output_tokens is not None:
                    self._throttle.tokens.correct(outcome.input_tokens + outcome.output_tokens - expected)
                    self._typical_output += (outcome.output_tokens - self._typical_output) / 10
            elif outcome.kind is Kind.THROTTLED:
                self._throttle.throttled(started, outcome.retry_after)
        if self.connection.is_anthropics and api_of(sent) is CHAT:
            for name in (name for name in IGNORED_BY_ANTHROPIC if name in sent):
                self.adaptations.add(f"ignored:{name}", "Its OpenAI-compatible layer ignores it.")
        return outcome, time.monotonic() - started
