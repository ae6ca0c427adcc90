"""An OpenAI-compatible endpoint, through the openai SDK, with forwhom's own retry policy."""

import asyncio
import logging
import os
import random
import ssl
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import aiohttp
import httpx2
import openai

from forwhom.models.adapting import CHANGES, adapted, rejected_feature
from forwhom.models.calls import Reply, Request, estimate_tokens
from forwhom.models.credentials import credentials_for
from forwhom.models.limits import AdaptiveSlots, Pace
from forwhom.models.outcomes import Failure, Kind, classify_body, classify_error
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop
from forwhom.text import excerpt

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 300.0
RETRIES = 6
FIRST_BACKOFF_SECONDS = 0.5
CONNECT_SECONDS = 5.0
# The first call goes alone for this long, so that a bad key or a rejected setting costs one call.
PROBE_SECONDS = 2.0
THROTTLED_PATIENCE_SECONDS = 600.0
FAILURES_IN_A_ROW = 20


class Endpoint:
    def __init__(
        self,
        spec: ModelSpec,
        *,
        concurrency: int,
        shared_slots: asyncio.Semaphore,
        stop: Stop,
        changes: Collection[str] = (),
        on_change: Callable[[str], None] = lambda change: None,
    ) -> None:
        self._spec, self._shared_slots, self._stop = spec, shared_slots, stop
        self._changes, self._on_change = set(changes), on_change
        self._credentials = credentials_for(spec)
        self._slots = AdaptiveSlots(min(spec.concurrency or concurrency, concurrency))
        self._requests, self._tokens = Pace(spec.requests_per_minute), Pace(spec.tokens_per_minute)
        self._typical_output = 200.0
        self._probed: asyncio.Event | None = None
        self._has_answered = False
        self._throttled_since: float | None = None
        self._failures_in_a_row = 0
        self._sdk, self._headers = self._connect()
        self._root = str(self._sdk.base_url)  # a whole address spares the SDK parsing two and joining them

    def _connect(self) -> tuple[openai.AsyncOpenAI, dict[str, Any]]:
        address = urlsplit(self._spec.base_url or "")
        sdk = openai.AsyncOpenAI(
            api_key=self._credentials.api_key or "unused",
            base_url=address._replace(query="").geturl(),
            default_query=dict(parse_qsl(address.query)),
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            # A redirect would carry custom headers to another host.
            http_client=openai.DefaultAioHttpClient(
                follow_redirects=False,
                limits=httpx2.Limits(max_connections=0),
                verify=_certificates(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")),
            ),
        )
        headers: dict[str, Any] = {}
        if self._spec.api_key_env != "OPENAI_API_KEY":
            # The SDK fills these from OPENAI_* variables, which are not meant for other servers.
            ours = ("accept", "content-type", "user-agent")
            headers = {name: openai.omit for name in sdk.default_headers if name.lower() not in ours}
        key = self._credentials.api_key
        headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
        headers["Authorization"] = f"Bearer {key}" if key else openai.omit
        own = {name.lower() for name in self._credentials.headers}
        return sdk, {n: v for n, v in headers.items() if n.lower() not in own} | dict(self._credentials.headers)

    async def close(self) -> None:
        await self._sdk.close()

    async def complete(self, request: Request) -> Reply:
        if self._probed is None:
            self._probed = asyncio.Event()
            asyncio.get_running_loop().call_later(PROBE_SECONDS, self._probed.set)
        else:
            await self._probed.wait()
        try:
            return await self._try_until_settled(request)
        finally:
            self._probed.set()

    async def _try_until_settled(self, request: Request) -> Reply:
        body = {"model": self._spec.model, "messages": request.messages, **request.decoding.settings()}
        if request.json_schema:
            schema = {"name": "verdict" if request.verdict else "form", "strict": True, "schema": request.json_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.embed:
            body = {"model": self._spec.model, "input": [message["content"] for message in request.messages]}
        body |= self._spec.extra_body
        attempts = failures = throttles = 0
        while True:
            sent = adapted(body, self._changes)
            outcome, seconds = await self._attempt(sent, request)
            attempts += 1
            if isinstance(outcome, Failure):
                if self._adapt(sent, outcome):
                    continue
                throttled = outcome.kind is Kind.THROTTLED
                throttles, failures = throttles + throttled, failures + (not throttled)
                if self._worth_retrying(outcome, failures):
                    await self._back_off(outcome, throttles if throttled else failures)
                    continue
                outcome = self._give_up(outcome)
            settings = {name: value for name, value in sent.items() if name not in ("messages", "input")}
            messages = sent.get("messages", [])
            return replace(outcome, attempts=attempts, seconds=seconds, messages=messages, settings=settings)

    async def _attempt(self, sent: dict[str, Any], request: Request) -> tuple[Reply | Failure, float]:
        async with self._slots:
            self._stop.check()
            expected = estimate_tokens(request.messages) + self._typical_output
            await self._tokens.take(expected)
            await self._requests.take(1)
            async with self._shared_slots:
                started = time.monotonic()
                with self._stop.sending():
                    outcome = await self._post(sent)
            if isinstance(outcome, Reply):
                self._has_answered, self._throttled_since, self._failures_in_a_row = True, None, 0
                self._slots.succeeded()
                if outcome.input_tokens is not None and outcome.output_tokens is not None:
                    self._tokens.correct(outcome.input_tokens + outcome.output_tokens - expected)
                    self._typical_output += (outcome.output_tokens - self._typical_output) / 10
            elif outcome.kind is Kind.THROTTLED:
                self._slots.throttled(started)
                self._requests.pause(outcome.retry_after or 0)
        return outcome, time.monotonic() - started

    async def _post(self, sent: dict[str, Any]) -> Reply | Failure:
        timeout = self._spec.timeout or TIMEOUT_SECONDS
        redact = self._credentials.redact
        path = self._root + ("chat/completions" if "messages" in sent else "embeddings")
        try:
            async with asyncio.timeout(timeout):
                # post() skips building the SDK's typed objects, which would double the CPU time of a call.
                response = await self._sdk.post(
                    path, cast_to=httpx2.Response, body=sent, options={"headers": self._headers}
                )
        except openai.APIStatusError as error:
            return classify_error(error.status_code, redact(error.response.text), error.response.headers)
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            kind = Kind.UNREACHABLE if _never_connected(cause) else Kind.PASSING
            return Failure(kind, f"the connection failed: {excerpt(redact(str(cause))) or type(cause).__name__}")
        except TimeoutError:
            return Failure(Kind.PASSING, f"no reply within {timeout:g} s (the timeout setting)")
        # Placeholder keys such as "ollama" are ordinary words in an answer, so only long ones are removed.
        return classify_body(redact(response.text, shortest=16), response.headers, sent)

    def _adapt(self, sent: dict[str, Any], failure: Failure) -> bool:
        if failure.status not in (400, 422, 500, 501) or failure.kind is Kind.FILTERED or "messages" not in sent:
            return False
        feature = rejected_feature(sent, failure.message)
        if feature and feature not in self._changes:
            self._changes.add(feature)
            log.warning(
                "%s rejected a setting, so forwhom %s. It said: %s", self._who, CHANGES[feature], failure.message
            )
            self._on_change(feature)
        return feature is not None

    def _worth_retrying(self, failure: Failure, failures: int) -> bool:
        if failure.kind is Kind.THROTTLED:
            self._throttled_since = self._throttled_since or time.monotonic()
            return time.monotonic() - self._throttled_since < THROTTLED_PATIENCE_SECONDS
        retries = RETRIES if self._spec.retries is None else self._spec.retries
        if failure.kind is Kind.UNREACHABLE and not self._has_answered:
            retries = min(retries, 1)  # a wrong address, more likely than a restart
        return failure.kind in (Kind.PASSING, Kind.UNREACHABLE) and failures <= retries

    async def _back_off(self, failure: Failure, times: int) -> None:
        wait = failure.retry_after or min(FIRST_BACKOFF_SECONDS * 2 ** min(times - 1, 10), 30) * random.uniform(
            0.7, 1.3
        )
        self._stop.check()
        if wait > 45:
            log.warning("%s asks for a wait of %.0f s. Waiting.", self._who, wait)
        await asyncio.sleep(wait)

    def _give_up(self, failure: Failure) -> Reply:
        if failure.kind is Kind.FILTERED:
            return Reply("filtered", error=failure.message)
        self._failures_in_a_row += failure.kind is Kind.PASSING
        if self._failures_in_a_row >= FAILURES_IN_A_ROW:
            self._stop.fail(f"{self._who} failed {FAILURES_IN_A_ROW} calls in a row, the last with {failure.message}")
        if failure.kind not in (Kind.PASSING, Kind.REJECTED):
            self._stop.fail(f"{self._who} cannot be used: {failure.message.rstrip('.')}. {self._next_step(failure)}")
        return Reply("error", error=failure.message)

    def _next_step(self, failure: Failure) -> str:
        if failure.kind is Kind.UNREACHABLE:
            return (
                "Check that the server is running. If the address is wrong (it usually ends in /v1), start a new run."
            )
        if failure.kind is Kind.THROTTLED:
            return "It has refused every call for ten minutes. Check the account's rate limits."
        if failure.status in (401, 403, 407):
            if self._spec.api_key_env:
                return f"Check the API key in {self._spec.api_key_env}."
            return "No API key was sent. Name its variable with --api-key-env, --judge-api-key-env or api_key_env."
        if failure.status in (400, 402, 429):
            return "The account's quota is used up. Add credit."
        return f"Check the model id {self._spec.model!r} and the address. If either is wrong, start a new run."

    @property
    def _who(self) -> str:
        return f"Model {self._spec.name!r} at {self._spec.base_url}"


@cache
def _certificates(*_settings: str | None) -> ssl.SSLContext:
    """The SDK's own default. Loading it is slow, so it is kept for as long as the variables that choose it."""
    return httpx2.create_ssl_context()


def _never_connected(error: BaseException | None) -> bool:
    """The SDK's transport reports a dropped connection as a connect error too, so look at the cause."""
    while error is not None:
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return True
        error = error.__cause__
    return False
