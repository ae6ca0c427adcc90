"""What an earlier run found out about other items, for a condition to draw on."""

import asyncio
from collections.abc import Sequence

import numpy as np

from forwhom.lake.tables import Row
from forwhom.models.encoder import Encoder, Vectors


class Guide:
    def __init__(self, entries: Sequence[Row]) -> None:
        """Each entry has an item's id and request, and its answer's notes and score."""
        self.entries = entries
        self._vectors: Vectors | None = None
        self._turn = asyncio.Lock()

    async def nearest(self, request: str, count: int, encoder: Encoder | None) -> list[Row]:
        """By cosine. A dry run has no encoder, and any entries serve to size its prompts."""
        if encoder is None:
            return list(self.entries[:count])
        async with self._turn:
            if self._vectors is None:
                vectors = await encoder.embed([entry["request"] for entry in self.entries])
                self._vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        (asked,) = await encoder.embed([request])
        return [self.entries[place] for place in np.argsort(-(self._vectors @ asked), kind="stable")[:count]]
