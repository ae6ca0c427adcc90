"""Embeddings from a local encoder or an endpoint. Each text is embedded once, and kept in the cache."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from forwhom.core.text import digest
from forwhom.lake.call_cache import CallCache
from forwhom.models.calls import Decoding, Request, Unscored, all_of, user
from forwhom.models.client import Client, Place

Vectors: TypeAlias = NDArray[np.float32]

TEXTS_PER_CALL = 32
MAX_CHARACTERS = 6000  # fits the usual 8,192-token limit of an endpoint, in any language


@dataclass(frozen=True)
class Encoder:
    client: Client
    place: Place
    cache: CallCache
    under_way: dict[str, asyncio.Task[dict[str, bytes]]]  # shared by the whole run, since profiles overlap

    async def embed(self, texts: Sequence[str]) -> Vectors:
        """A row for each text."""
        keys = [digest("embedding", self.client.spec.identity(), text, length=32) for text in texts]
        found = {key: vector for key in keys if (vector := self.cache.get(key, own_too=True))}
        new = [*{k: t for k, t in zip(keys, texts, strict=True) if k not in found and k not in self.under_way}.items()]
        for start in range(0, len(new), TEXTS_PER_CALL):
            batch = dict(new[start : start + TEXTS_PER_CALL])
            self.under_way.update(dict.fromkeys(batch, asyncio.create_task(self._fetch(batch))))
        for vectors in await all_of({self.under_way[key] for key in keys if key not in found}):
            found |= vectors
        return np.stack([np.frombuffer(found[key], np.float32) for key in keys])

    async def _fetch(self, texts: dict[str, str]) -> dict[str, bytes]:
        request = Request([user(text[:MAX_CHARACTERS]) for text in texts.values()], Decoding(max_tokens=1), embed=True)
        try:
            reply = await self.client.call_afresh(request, self.place)
        finally:
            for key in texts:
                del self.under_way[key]
        if reply.status != "ok":
            raise Unscored(replace(reply, status="error", error=f"the encoder failed: {reply.error}"))
        vectors = {key: np.asarray(row, np.float32).tobytes() for key, row in zip(texts, reply.vectors, strict=True)}
        for key, vector in vectors.items():
            self.cache.put(key, vector)
        return vectors
