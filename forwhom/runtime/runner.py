"""Running flows on a worker thread, while this one shows progress and answers signals.

A thread of its own also lets a flow run from a notebook, whose event loop is already busy.
"""

import contextlib
import contextvars
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from forwhom.analysis.summary import DONE
from forwhom.api.queries import Run, RunFailed
from forwhom.config.settings import Config
from forwhom.core.errors import ForwhomError
from forwhom.dataset.build_plan import Recipe
from forwhom.dataset.validation import own_suites
from forwhom.dataset.validation_process import warm_up
from forwhom.engine.progress import Watch, current_watch
from forwhom.evaluation.order import record_failure
from forwhom.flows import by_kind
from forwhom.lake.datasets import Dataset
from forwhom.lake.root import Lake
from forwhom.lake.runs import JUDGE_CHECK, RunFolder
from forwhom.lake.tables import Row
from forwhom.reports.html import try_report
from forwhom.runtime.progress import showing_progress
from forwhom.runtime.server import Server
from forwhom.sources.cleaning import Selection

log = logging.getLogger(__name__)
T = TypeVar("T")

PREFECT_PATIENCE_SECONDS = 10


class Driver:
    def __init__(self, watch: Watch, suites: Path | None) -> None:
        self._watch, self._suites = watch, suites
        self._server: Server | None = None

    def dataset(self, lake: Lake, wanted: Dataset | Recipe) -> Dataset:
        if isinstance(wanted, Dataset):
            return wanted
        dataset: Dataset = self._on_worker("build", lambda flows: flows.build(lake, wanted))
        return dataset

    def ingest(
        self, lake: Lake, kind: str, files: list[Path], selection: Selection, workers: int | None, dask: str | None
    ) -> Row:
        counts: Row = self._on_worker("ingest", lambda flows: flows.ingest(lake, kind, files, selection, workers, dask))
        return counts

    def finish(self, run: RunFolder) -> Run:
        """Do what is left of a run whose lock the caller holds. However it ends, the manifest says how."""
        cause: BaseException | None = None
        try:
            self._on_worker(by_kind.flow_name(run), lambda _: by_kind.finish(run))
        except (KeyboardInterrupt, Exception) as error:
            cause = error
            record_failure(run, error)
        if run.manifest()["kind"] != JUDGE_CHECK and run.manifest()["status"] != "interrupted":
            try_report(run)
        if run.manifest()["status"] not in DONE:
            raise RunFailed(Run(run)) from cause
        return Run(run)

    def review(self, lake: Lake, benchmark: str, name: str) -> Row:
        made: Row = self._on_worker("review", lambda flows: flows.review(str(lake.path), benchmark, name))
        return made

    def night(self, *parameters: str | None) -> None:
        self._on_worker("nightly", lambda flows: flows.nightly(*parameters))

    def _on_worker(self, module: str, work: Callable[[ModuleType], T]) -> T:
        self._server = self._server or Server()
        if module not in ("check_judge", "evaluate"):
            warm_up()
        flows = import_module(f"forwhom.flows.{module}")  # which takes seconds, while the server starts
        outcome: Future[T] = Future()
        self._watch.settled_at = None

        def serve() -> None:
            current_watch.set(self._watch)
            own_suites.set(self._suites)
            try:
                outcome.set_result(work(flows))
            except BaseException as error:
                outcome.set_exception(error)

        with self._server.connected(), showing_progress(self._watch) as refresh:
            threading.Thread(target=contextvars.copy_context().run, args=[serve], daemon=True).start()
            while not wait([outcome], timeout=0.1).done:
                refresh()
                if self._watch.settled_at and time.monotonic() - self._watch.settled_at > PREFECT_PATIENCE_SECONDS:
                    log.warning("The Prefect server has stopped answering. The results are in the lake all the same.")
                    raise ForwhomError("The Prefect server stopped answering.")
        return outcome.result()

    def close(self) -> None:
        if self._server:
            self._server.close()


@contextlib.contextmanager
def driving(config: Config) -> Iterator[Driver]:
    """Prefect starts with the first flow, and a private server ends with this block."""
    watch, suites = Watch(), config.own_suites()

    def interrupt(*_: object) -> None:
        again = watch.interrupted.is_set()
        watch.interrupted.set()
        if again or not watch.busy.is_set():
            raise KeyboardInterrupt

    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, interrupt) for n in (signal.SIGINT, signal.SIGTERM)} if on_main_thread else {}
    try:
        with contextlib.closing(Driver(watch, suites)) as driver:
            yield driver
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
