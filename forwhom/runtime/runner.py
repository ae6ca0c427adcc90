"""Running flows on a worker thread, while this one shows progress and answers signals.

A thread of its own also lets a flow run from a notebook, whose event loop is already busy.
"""

import contextvars
import logging
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Self, TypeVar

from forwhom.core.errors import ForwhomError
from forwhom.engine.progress import Watch
from forwhom.runtime.progress import showing_progress
from forwhom.runtime.server import Server

log = logging.getLogger(__name__)

T = TypeVar("T")
PREFECT_PATIENCE_SECONDS = 10

_watch: contextvars.ContextVar[Watch] = contextvars.ContextVar("watch")


def current_watch() -> Watch:
    """For a flow, whose parameters cannot carry it. One that Prefect's scheduler started is watched by nobody."""
    return _watch.get(Watch())


class Runner:
    """Prefect starts with the first flow, and a private server ends with the `with` block."""

    def __init__(self) -> None:
        self.watch = Watch()
        self._server: Server | None = None
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {n: signal.signal(n, self._interrupt) for n in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._server:
                self._server.close()
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)

    def start_server(self) -> Server:
        """Call this before importing a flow, since both take seconds."""
        self._server = self._server or Server()
        return self._server

    def call(self, flow: Callable[[], T]) -> T:
        with self.start_server().connected():
            return self.watch_over(flow)

    def watch_over(self, flow: Callable[[], T]) -> T:
        """For one that sees to its own connection with the server."""
        outcome: Future[T] = Future()
        self.watch.settled_at = None

        def work() -> None:
            _watch.set(self.watch)
            try:
                outcome.set_result(flow())
            except BaseException as error:
                outcome.set_exception(error)

        with showing_progress(self.watch) as refresh:
            threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
            while not wait([outcome], timeout=0.1).done:
                refresh()
                if (settled := self.watch.settled_at) and time.monotonic() - settled > PREFECT_PATIENCE_SECONDS:
                    log.warning("The Prefect server has stopped answering. The results are in the lake all the same.")
                    raise ForwhomError("The Prefect server stopped answering.")
        return outcome.result()

    def _interrupt(self, *_: object) -> None:
        again = self.watch.interrupted.is_set()
        self.watch.interrupted.set()
        if again or not self.watch.busy.is_set():
            raise KeyboardInterrupt
