"""Starting each flow for a command. A flow is imported only once Prefect's server is starting."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from forwhom.api.queries import Run, RunFailed
from forwhom.config.settings import Config
from forwhom.dataset.build_plan import BuildPlan
from forwhom.dataset.loading import load_files
from forwhom.dataset.raw_batches import Ingested
from forwhom.dataset.regression_sets import RegressionSet
from forwhom.dataset.validator import start_validator
from forwhom.engine.record import record_failure
from forwhom.lake.datasets import Dataset
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.runtime.runner import Runner
from forwhom.sources.raw_rows import Selection

if TYPE_CHECKING:
    from forwhom.evaluation.training import TrainingJob
    from forwhom.nights.suite import NightlySuite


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

    def night(self, suite: "NightlySuite", night_id: str) -> None:
        self._start_for_validating()
        from forwhom.flows.nightly import nightly

        self.call(lambda: nightly(suite.name, str(suite.config.path), str(suite.lake.path), night_id=night_id))

    def train(self, job: "TrainingJob") -> None:
        self.start_server()
        from forwhom.flows.train import train

        self.call(lambda: train(job))

    def finish(self, run: RunFolder, *, with_report: bool = True) -> Run:
        """Do what is left of a run whose lock the caller holds. However it ends, the manifest says how."""
        cause: BaseException | None = None
        try:
            server = self.start_server()
            from forwhom.flows.by_kind import finisher

            self.watch_over(finisher(run, self._expectations, with_report=with_report, server=server))
        except (KeyboardInterrupt, Exception) as error:
            cause = error
            record_failure(run, error)
        if not run.manifest().status.is_done:
            raise RunFailed(Run(run)) from cause
        return Run(run)

    def try_to_finish(self, run: RunFolder) -> None:
        """Finish a run that serves another. Short of an interrupt, any failure is left in its manifest."""
        with suppress(RunFailed):
            self.finish(run, with_report=False)
        if run.manifest().status == RunStatus.INTERRUPTED:
            raise KeyboardInterrupt

    def _start_for_validating(self) -> None:
        self.start_server()
        start_validator()
