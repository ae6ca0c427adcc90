"""Starting each flow for a command. A flow is imported only once Prefect's server is starting."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forwhom.api.queries import Run, RunFailed
from forwhom.config.settings import Config
from forwhom.dataset.build_plan import BuildPlan
from forwhom.dataset.loading import load_files
from forwhom.dataset.raw_batches import Ingested
from forwhom.dataset.regression_sets import RegressionSet
from forwhom.dataset.validator import start_validator
from forwhom.engine.progress import Watch
from forwhom.engine.record import record_failure
from forwhom.evaluation.head_start import head_start
from forwhom.lake.datasets import Dataset
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.runtime.runner import Runner, current_watch
from forwhom.sources.raw_rows import Selection

if TYPE_CHECKING:
    from forwhom.evaluation.training import TrainingJob
    from forwhom.lake.nights import NightFile
    from forwhom.nights.suite import NightlySuite

Work = Callable[[RunFolder, Watch], Coroutine[Any, Any, None]]


class Launcher(Runner):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self._expectations = config.own_expectations()

    def dataset(self, lake: Lake, wanted: Dataset | BuildPlan) -> Dataset:
        if isinstance(wanted, Dataset):
            return wanted
        with lake.scratch() if wanted.files else nullcontext() as scratch:
            # A bad row is told before Prefect is imported.
            loaded = load_files(wanted, [*wanted.files], lake, scratch) if scratch else None
            self._start_for_validating()
            from forwhom.flows.build import build

            return self.call(lambda: build(lake, wanted, self._expectations, loaded))

    def ingest(
        self, lake: Lake, kind: str, files: list[Path], selection: Selection, workers: int | None, dask: str | None
    ) -> Ingested:
        self._start_for_validating()
        from forwhom.flows.ingest import ingest

        return self.call(lambda: ingest(lake, kind, files, selection, self._expectations, workers, dask))

    def review(self, lake: Lake, benchmark: str, name: str) -> Row:
        self._start_for_validating()
        from forwhom.flows.review import review

        return self.call(lambda: review(str(lake.path), benchmark, name, self._expectations))

    def keep(self, lake: Lake, name: str, cases: RegressionSet) -> None:
        self._start_for_validating()
        from forwhom.flows.keep import keep

        self.call(lambda: keep(lake, name, cases, self._expectations))

    def night(self, suite: "NightlySuite", night: "NightFile") -> None:
        """With a private server, whose history nobody sees, the answers come first and the night's flow after."""
        from forwhom.nights.steps import get_answers, ledger_of

        if self.start_server().is_private:
            get_answers(suite, night, ledger_of(suite, night, partial(self._finish_step, night)), self)
        from forwhom.flows.nightly import nightly

        self.call(lambda: nightly(suite.name, str(suite.config.path), str(suite.lake.path), night_id=night.night_id))

    def _finish_step(self, night: "NightFile", run: RunFolder) -> None:
        from forwhom.analysis.calibration.judge_check import check_without_flow
        from forwhom.nights.turns import log_fault

        is_check = run.manifest().kind == RunKind.JUDGE_CHECK  # a few calls, which the evaluation has to wait for
        if error := self._attempt(run, check_without_flow if is_check else self._through_flow):
            log_fault(run.lake, night.night_id, error)

    def train(self, job: "TrainingJob") -> None:
        self.start_server()
        from forwhom.flows.train import train

        self.call(lambda: train(job))

    def finish(self, run: RunFolder, *, with_report: bool = True) -> Run:
        """Do what is left of a run whose lock the caller holds. However it ends, the manifest says how."""
        cause = self._attempt(run, partial(self._through_flow, with_report=with_report))
        if not run.manifest().status.is_done:
            raise RunFailed(Run(run)) from cause
        return Run(run)

    def try_to_finish(self, run: RunFolder) -> None:
        """Finish a run that serves another. Short of an interrupt, any failure is left in its manifest."""
        self._attempt(run, self._through_flow)
        if run.manifest().status == RunStatus.INTERRUPTED:
            raise KeyboardInterrupt

    def _attempt(self, run: RunFolder, work: Work) -> BaseException | None:
        """Returns what it raised, which is also put in the manifest."""
        try:
            self.start_server()
            self.watch_over(lambda: asyncio.run(work(run, current_watch())))
        except (KeyboardInterrupt, Exception) as error:
            record_failure(run, error)
            return error
        return None

    async def _through_flow(self, run: RunFolder, watch: Watch, *, with_report: bool = False) -> None:
        """An evaluation's first calls wait neither for the import of Prefect nor for its server."""
        server, has_answers = self.start_server(), run.manifest().kind.has_answers
        async with head_start(run, watch) if has_answers else nullcontext() as false_start:
            if not false_start:
                # Not on a thread, where the openai SDK would find httpx half imported.
                from forwhom.flows.by_kind import flow_of

                flow = flow_of(run)
                if has_answers:
                    start_validator()  # no earlier, or it would compete with that import for the cores
                await asyncio.to_thread(server.wait)
                with server.connected():
                    await flow(str(run.lake.path), run.run_id, self._expectations, with_report)
                return
        from forwhom.analysis.aggregation import store_figures

        store_figures(run).end_run(false_start)

    def _start_for_validating(self) -> None:
        self.start_server()
        start_validator()
