"""From the bytes of an application's response to its events. A body that is no stream is one event."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2

from forwhom.core.tuning import tuning
from forwhom.models.applications.replies import Event
from forwhom.models.applications.settings import ApplicationSpec
from forwhom.models.dialects.replies import MAX_REPLY_BYTES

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


async def read_into(received: Received, response: httpx2.Response, app: ApplicationSpec) -> None:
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
                if received.events[-1].is_last(app) and not received.events[-1].ending:  # an agent may go on
                    lingering.reschedule(asyncio.get_running_loop().time() + tuning().stream_linger_seconds)
            # An event that no blank line ends is dropped. It is whole only if it is the one that ends the stream.
            if rest := watched.unended.removeprefix("data:").strip():
                received.events.append(Event.of(rest))
                if not received.events[-1].is_last(app):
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
