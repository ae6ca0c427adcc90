"""An application's HTTP requests: filled in, sent once, and read to their end."""

import asyncio
import json
import re
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2

from forwhom.core.errors import UsageError
from forwhom.core.tuning import tuning
from forwhom.models.applications.replies import Event
from forwhom.models.applications.settings import ApplicationSpec, Call
from forwhom.models.applications.steps import Step
from forwhom.models.applications.templates import blanks_in, filled_address, filled_headers, filled_json
from forwhom.models.applications.tokens import Tokens
from forwhom.models.credentials import MASK, Credentials, masked, variables_of
from forwhom.models.dialects.replies import MAX_REPLY_BYTES
from forwhom.models.spec import ModelSpec

CONNECT_SECONDS = 5.0
MAX_STREAM_BYTES = 16 * MAX_REPLY_BYTES  # each word comes in an envelope of its own
_JSON_LINES = ("ndjson", "jsonl", "json-lines", "stream+json")


class Cut(Exception):
    """Not all of the reply came, or more than can be taken."""


@dataclass
class Received:
    """It is filled in as the reply arrives, so that a timeout leaves what had come."""

    events: list[Event] = field(default_factory=list)
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    is_stream: bool = False
    first_byte_at: float | None = None


def certificates(app: ApplicationSpec) -> ssl.SSLContext:
    context = httpx2.create_ssl_context()
    given = app.tls.model_dump(exclude_none=True) if app.tls else {}
    files = {name: Path(app.folder, Path(path).expanduser()) for name, path in given.items()}
    try:
        if "ca" in files:
            context.load_verify_locations(files["ca"])
        if "cert" in files or "key" in files:
            context.load_cert_chain(files.get("cert", ""), files.get("key"), password="")
    except OSError as error:
        named = ", ".join(map(str, files.values()))
        raise UsageError(f"The tls files cannot be used ({error.strerror}). They must be PEM files: {named}") from None
    return context


class Requests:
    def __init__(self, spec: ModelSpec, app: ApplicationSpec, credentials: Credentials) -> None:
        self._app, self._credentials, self._variables = app, credentials, variables_of(spec)
        self._client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            # Servers close an idle connection after a few seconds, and a turn that meets that cannot be sent again.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
            verify=certificates(app),
        )
        self._tokens = app.auth and Tokens(app.auth, self._variables, app.folder, self._client.post)

    async def close(self) -> None:
        await self._client.aclose()

    def redact(self, text: str, shortest: int = 4) -> str:
        tokens = self._tokens.issued if self._tokens else []
        for secret in (*tokens, *(each for each in self._credentials.secrets if len(each) >= shortest)):
            in_json = json.dumps(secret)[1:-1]
            for spelling in (secret, quote(secret, safe=""), in_json, in_json.replace("/", "\\/")):
                text = text.replace(spelling, MASK)
        return text

    def shown(self, call: Call, values: dict[str, Any]) -> dict[str, Any]:
        """The request, without its secrets."""
        method, url, headers, body = self._filled(call, values | dict.fromkeys([*self._variables, "token"], MASK))
        headers = masked(headers, self.redact)
        return {"method": method, "url": url.replace(quote(MASK), MASK), "headers": headers, "body": body}

    def _filled(self, call: Call, values: dict[str, Any]) -> tuple[str, str, dict[str, str], Any]:
        headers: dict[str, str] = {}
        if urlsplit(call.url or "").hostname == urlsplit(self._app.url or call.url or "").hostname:
            headers = dict(self._credentials.headers)
            if self._credentials.api_key:
                headers = {"Authorization": f"Bearer {self._credentials.api_key}"} | headers
            if self._tokens and "token" not in blanks_in([headers, call.model_dump()]):
                headers["Authorization"] = "Bearer {{ token }}"
        by_name = {name.title(): text for name, text in (headers | call.headers).items()}
        method = call.method or ("GET" if call.body is None else "POST")
        url = filled_address(call.url or "", values)
        return method, url, filled_headers(by_name, values), filled_json(call.body, values)

    async def send(self, call: Call, step: Step, values: dict[str, Any], received: Received) -> None:
        token = await self._tokens.current() if self._tokens else None
        method, url, headers, body = self._filled(call, values | self._variables | {"token": token})
        usual = {"Accept": "application/json, text/event-stream, */*", "User-Agent": "forwhom"}
        if body is not None:
            usual["Content-Type"] = "application/json"
        content = None if body is None else json.dumps(body, default=str).encode()
        # Not built by the client, whose one jar would carry a cookie from session to session.
        request = httpx2.Request(method, url, headers=usual | headers, content=content)
        cookies = httpx2.Cookies(step.session.cookies)
        cookies.set_cookie_header(request)
        response = await self._client.send(request, stream=True)
        try:
            self._client.cookies.clear()
            cookies.extract_cookies(response)
            received.status, received.headers = response.status_code, response.headers
            if self._tokens and token and response.status_code in (401, 403):
                self._tokens.refused(token)
            await self._read(response, received)
        finally:
            await response.aclose()

    async def _read(self, response: httpx2.Response, received: Received) -> None:
        kind = response.headers.get("content-type", "").lower() if response.is_success else ""
        received.is_stream = any(name in kind for name in ("text/event-stream", *_JSON_LINES))
        response.stream = watched = _Watched(response.stream, received)
        if "text/event-stream" not in kind:
            await response.aread()
            return _read_whole(response.text, received)
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as lingering:
                async for event in httpx2.EventSource(response):
                    received.events.append(Event.of(event.data, event.event))
                    if received.events[-1].is_last(self._app):
                        lingering.reschedule(asyncio.get_running_loop().time() + tuning().stream_linger_seconds)
                # An event that no blank line ends is dropped. It is whole only if it is the one that ends the stream.
                if rest := watched.unended.removeprefix("data:").strip():
                    received.events.append(Event.of(rest))
                    if not received.events[-1].is_last(self._app):
                        raise Cut("its stream was cut in the middle of an event")
        received.events = _unquoted(received.events)
        return None


def _unquoted(events: list[Event]) -> list[Event]:
    """Some servers send each piece of text as a JSON string. One piece in quotes does not show that, and all do."""
    try:
        texts = {e.data: json.loads(e.data) for e in events if isinstance(e.data, str) and e.data and not e.is_sentinel}
    except ValueError:
        return events
    if not all(isinstance(text, str) for text in texts.values()):
        return events
    return [Event(texts.get(e.data, e.data), e.name) if isinstance(e.data, str) else e for e in events]


def _coded_line(line: str) -> Event:
    """Of the data stream of Vercel's AI SDK 4, in which a line is a code, a colon and JSON."""
    code, _, data = line.partition(":")
    try:
        value = json.loads(data)
    except ValueError:
        raise Cut("its stream was cut in the middle of a line") from None
    return Event({"tool_calls": [value]} if code == "9" else value, {"0": "text", "3": "error"}.get(code, code))


def _read_whole(text: str, received: Received) -> None:
    """Streams of lines often come under another content type, so they are known by their look."""
    if re.match(r'[0-9a-k]:["{\[]', text):
        received.events, received.is_stream = [_coded_line(line) for line in text.split("\n") if line.strip()], True
        return
    whole = Event.of(text)
    lines = [Event.of(line) for line in text.split("\n") if line.strip()]
    if lines and isinstance(lines[0].data, dict) and (received.is_stream or isinstance(whole.data, str)):
        if any(isinstance(line.data, str) and not line.is_sentinel for line in lines):
            raise Cut("its stream was cut, or has a line that is not JSON")
        received.events, received.is_stream = lines, True
    elif "json" in received.headers.get("content-type", "") and text.startswith('"'):
        try:
            received.events = [Event(json.loads(text))]
        except ValueError:
            raise Cut("its reply was cut") from None
    else:
        received.events = [whole]


class _Watched(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, received: Received) -> None:
        self._stream, self._received, self._tail = stream, received, b""

    @property
    def unended(self) -> str:
        """The data that follows the last blank line."""
        lines = self._tail.decode(errors="replace").replace("\r\n", "\n").rpartition("\n\n")[2].split("\n")
        is_plain = "content-encoding" not in self._received.headers
        return "".join(line for line in lines if line.startswith("data:") and is_plain)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            self._received.first_byte_at = self._received.first_byte_at or time.monotonic()
            if (size := size + len(chunk)) > MAX_STREAM_BYTES:
                raise Cut(f"its reply is over the limit of {MAX_STREAM_BYTES >> 20} MB")
            self._tail = (self._tail + chunk)[-65536:]
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
