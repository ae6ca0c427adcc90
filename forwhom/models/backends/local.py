"""A model in this process: gathers waiting calls into batches for one worker thread."""

import asyncio
import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from forwhom.core.text import excerpt
from forwhom.models.backends import weights
from forwhom.models.calls import Reply, Request, estimate_tokens
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop, Stopped, cancel_all

if TYPE_CHECKING:
    from forwhom.models.backends.language_model import LanguageModel
    from forwhom.models.backends.torch_network import Embedder

T = TypeVar("T")

GATHER_SECONDS = 0.05
BATCH_TOKENS_PER_SLOT = 512


@cache
def _jobs() -> queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]]:
    """All local models share one thread, as they share the hardware. A daemon, so a download cannot delay exit."""
    jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()

    def work(job: Callable[[], Any], result: Future[Any]) -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(job())
            except Exception as error:
                result.set_exception(error)

    def serve() -> None:
        while True:
            work(*jobs.get())

    threading.Thread(target=serve, name="forwhom-local", daemon=True).start()
    return jobs


async def on_worker(job: Callable[[], T]) -> T:
    result: Future[T] = Future()
    _jobs().put((job, result))
    return await asyncio.wrap_future(result)


@dataclass(frozen=True, eq=False)
class _Waiting:
    request: Request
    size: int
    reply: asyncio.Future[Reply]


class LocalModel:
    def __init__(self, spec: ModelSpec, stop: Stop, seed: int) -> None:
        self._spec, self._stop, self._seed = spec, stop, seed
        self._loaded: LanguageModel | Embedder | None = None
        self._waiting: list[_Waiting] = []
        self._pump: asyncio.Task[None] | None = None

    async def complete(self, request: Request) -> Reply:
        waiting = _Waiting(request, estimate_tokens(request.messages), asyncio.Future())
        self._waiting.append(waiting)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._drain())
        return await waiting.reply

    async def close(self) -> None:
        await cancel_all(self._pump)
        self._loaded = None

    async def _drain(self) -> None:
        while self._waiting:
            await asyncio.sleep(GATHER_SECONDS)
            await on_worker(lambda: None)  # calls keep arriving while another model has the worker
            batch = self._next_batch()
            replies: list[Reply] = []
            try:
                replies = await on_worker(partial(self._run, [waiting.request for waiting in batch]))
            except Stopped:
                pass
            except Exception as error:  # loading and running fail in many ways, and none is about one call
                self._stop.trip(
                    "failed",
                    f"Model {self._spec.name!r} failed: {excerpt(f'{type(error).__name__}: {error}', 400)} "
                    "Check that it is a text model that transformers can load; if memory ran out, lower batch_size.",
                )
            for place, waiting in enumerate(batch):
                if waiting.reply.done():
                    continue
                if replies:
                    waiting.reply.set_result(replies[place])
                else:
                    waiting.reply.set_exception(Stopped())

    def _next_batch(self) -> list[_Waiting]:
        """The oldest call and those most like it, since a batch is padded to its longest prompt."""
        first = self._waiting[0]
        kind = attrgetter("request.decoding", "request.verdict", "request.form")
        alike = [waiting for waiting in self._waiting if kind(waiting) == kind(first)]
        alike.sort(key=lambda waiting: abs(waiting.size - first.size))
        batch = alike[: 1 if first.request.form else self._spec.batch_size]  # forms are slow, and filled in one by one
        room = self._spec.batch_size * BATCH_TOKENS_PER_SLOT
        while len(batch) > 1 and len(batch) * max(waiting.size for waiting in batch) > room:
            batch.pop()
        self._waiting = [waiting for waiting in self._waiting if waiting not in batch]
        return batch

    def _run(self, requests: list[Request]) -> list[Reply]:
        self._stop.check()
        self._loaded = self._loaded or self._load(embeds=requests[0].embed)
        started = time.monotonic()
        replies = self._loaded.complete(requests)
        return [replace(reply, seconds=(time.monotonic() - started) / len(requests)) for reply in replies]

    def _load(self, *, embeds: bool) -> "LanguageModel | Embedder":
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # or it warns that it has found no torch
        from forwhom.models.backends.language_model import LanguageModel

        spec, seed, check = self._spec, self._seed, self._stop.check
        if (spec.quantized and find_spec("ctranslate2")) or not (embeds or weights.has_torch()):
            from forwhom.models.backends.cpu_network import CpuNetwork

            return LanguageModel(spec, seed, CpuNetwork(spec, seed, check))
        from forwhom.models.backends.torch_network import Embedder, TorchNetwork

        return Embedder(spec, check) if embeds else LanguageModel(spec, seed, TorchNetwork(spec, seed, check))
