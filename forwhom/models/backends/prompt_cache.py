"""Ordering calls so that a provider's prompt cache hits.

A provider caches the start of a long prompt only once it has read it, so calls that begin alike and go out together
all pay in full. Here one of them goes first.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from forwhom.models.calls import Message

BLOCK_CHARACTERS = 4096  # about 1,024 tokens, which is the shortest prompt that OpenAI caches
PATIENCE_SECONDS = 30.0  # so that one slow call cannot hold up those that begin like it
REMEMBERED = 20_000


def _beginnings(messages: Sequence[Message]) -> list[bytes]:
    """A hash of its first block, of its first two, and so on."""
    text, so_far, found = "".join(message["content"] for message in messages), hashlib.blake2b(digest_size=8), []
    for end in range(BLOCK_CHARACTERS, len(text) + 1, BLOCK_CHARACTERS):
        so_far.update(text[end - BLOCK_CHARACTERS : end].encode(errors="replace"))
        found.append(so_far.digest())
    return found


class SharedBeginnings:
    def __init__(self) -> None:
        self._sent: dict[bytes, asyncio.Event] = {}  # each is set once the first call that had it has ended

    @asynccontextmanager
    async def turn(self, messages: Sequence[Message]) -> AsyncIterator[None]:
        beginnings, ended = _beginnings(messages), asyncio.Event()
        # Claimed before waiting, so a call only ever waits for earlier ones.
        firsts = {self._sent.setdefault(each, ended) for each in beginnings} - {ended}
        try:
            if unfinished := [each for each in firsts if not each.is_set()]:
                with suppress(TimeoutError):
                    async with asyncio.timeout(PATIENCE_SECONDS):
                        for first in unfinished:
                            await first.wait()
            yield
        finally:
            ended.set()
            while len(self._sent) > REMEMBERED:
                del self._sent[next(iter(self._sent))]
