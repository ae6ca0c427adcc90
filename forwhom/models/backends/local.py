"""A model in this process: gathers waiting calls into batches for one worker thread."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from forwhom.core.text import excerpt
from forwhom.models.calls import Reply, Request, estimate_tokens
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop, Stopped, cancel_all

if TYPE_CHECKING:
    from forwhom.models.backends.transformers_models import Embedder, LanguageModel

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
        from forwhom.models.backends.transformers_models import Embedder, LanguageModel

        self._stop.check()
        if self._loaded is None:
            self._loaded = Embedder(self._spec) if requests[0].embed else LanguageModel(self._spec, self._seed)
            self._loaded.model.register_forward_pre_hook(lambda *_: self._stop.check())
        started = time.monotonic()
        replies = self._loaded.complete(requests)
        return [replace(reply, seconds=(time.monotonic() - started) / len(requests)) for reply in replies]
