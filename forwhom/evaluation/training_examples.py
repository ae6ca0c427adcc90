"""A dataset as chat-format examples, for fine-tuning a benchmark's helper model."""

import asyncio
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from forwhom.benchmarks.base import Benchmark, Training
from forwhom.benchmarks.conditions import items_of
from forwhom.benchmarks.items import Item
from forwhom.benchmarks.trial import Trial
from forwhom.core.errors import ForwhomError
from forwhom.core.files import replacing
from forwhom.core.prompts import Prompts
from forwhom.core.text import folded
from forwhom.lake.call_cache import CallCache
from forwhom.lake.datasets import Dataset
from forwhom.lake.pools import Pools
from forwhom.models.backends.selection import backend_for
from forwhom.models.budget import Budget
from forwhom.models.calls import Unscored, all_of
from forwhom.models.client import Client, Place
from forwhom.models.encoder import Encoder
from forwhom.models.journal import Journal
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop, Stopped

AT_ONCE = 16


def question_key(item: Item) -> str:
    return folded(item.request())


async def write_training(
    benchmark: Benchmark[Any],
    training: Training,
    dataset: Dataset,
    prompts: Prompts,
    options: BaseModel,
    spec: ModelSpec | None,
    output: Path,
    max_cost: float | None,
    left_out: Collection[str] = (),
) -> int:
    """Embeddings go to the lake's cache, so an export that fails does not pay for them again."""
    stop, cache, encoder = Stop(), CallCache(dataset.lake, "export", reuse=True), None
    if spec:
        backend = backend_for(spec, stop, seed=0, concurrency=AT_ONCE, shared_slots=asyncio.Semaphore(AT_ONCE))
        client = Client("encoder", spec, backend, Budget(max_cost, 0, stop), stop)
        encoder = Encoder(client, Place(Journal(), {}), cache, {})
    trial = Trial("", 0, 0, prompts, Pools(dataset.pools), options, encoder)
    items = [item for item in items_of(dataset, benchmark) if question_key(item) not in left_out]
    try:
        with replacing(output) as scratch, scratch.open("w", encoding="utf-8") as file:
            for start in range(0, len(items), AT_ONCE):
                examples = await all_of(training.example(item, trial) for item in items[start : start + AT_ONCE])
                file.writelines(json.dumps({"messages": messages}) + "\n" for messages in examples)
    except (Stopped, Unscored) as failure:
        raise ForwhomError(stop.reason or f"Nothing was written: {failure}") from None
    finally:
        cache.close()
        if encoder:
            await encoder.client.backend.close()
    return len(items)
