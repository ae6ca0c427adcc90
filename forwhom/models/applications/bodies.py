"""Receiving an application's response, to its end."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import httpx2

from forwhom.core.tuning import tuning
from forwhom.models.dialects.replies import MAX_REPLY_BYTES
from forwhom.models.transcripts.events import Body, Cut, Event, body_of

MAX_STREAM_BYTES = 16 * MAX_REPLY_BYTES  # each word comes in an envelope of its own
AFTER_DONE_SECONDS = 2.0  # for an id that follows the event that the user has named as the last


@dataclass
class Received:
    """It is filled in as the reply arrives, so that a timeout leaves what had come."""

    body: Body = field(default_factory=lambda: Body([]))
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    first_byte_at: float | None = None
    was_left_open: bool = False


class Receiver:
    """Reads until the server closes the stream, since an agent may fall silent for as long as a tool takes.

    Only a server that has never closed one is given up on, once it has sent an event that closes streams.
    """

    def __init__(self, done: str | None) -> None:
        self._done, self._has_closed_one = done, False

    async def read_into(self, received: Received, response: httpx2.Response) -> None:
        kind, raw = response.headers.get("content-type", "").lower(), bytearray()
        is_events = response.is_success and "text/event-stream" in kind
        searched, patience = 0, None
        try:
            async with asyncio.timeout(None) as silence:
                async for chunk in response.aiter_bytes():
                    received.first_byte_at = received.first_byte_at or time.monotonic()
                    raw += chunk
                    if len(raw) > MAX_STREAM_BYTES:
                        raise Cut(f"its reply is over the limit of {MAX_STREAM_BYTES >> 20} MB")
                    if is_events and not patience and (self._done or not self._has_closed_one):
                        end = max(raw.rfind(b"\n\n") + 2, raw.rfind(b"\n\r\n") + 3, searched)
                        patience, searched = self._patience_after(raw[searched:end]), end if end > 2 else 0
                    if patience and not (silence.when() and re.fullmatch(rb"(:.*|\s)*", chunk)):  # a comment is no news
                        silence.reschedule(asyncio.get_running_loop().time() + patience)
            self._has_closed_one |= is_events
        except TimeoutError:
            received.was_left_open = True
        text = raw.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
        received.body = body_of(text, kind) if response.is_success else Body([Event.of(text)])

    def _patience_after(self, events: bytes | bytearray) -> float | None:
        with suppress(Cut):
            for event in body_of(events.decode(errors="replace"), "text/event-stream").events:
                if event.matches(self._done) if self._done else event.closes_the_stream:
                    return min(tuning().stream_linger_seconds, AFTER_DONE_SECONDS if self._done else float("inf"))
        return None
