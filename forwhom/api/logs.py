"""The commands for production logs."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from forwhom.api.arguments import PathLike
from forwhom.api.launcher import Launcher
from forwhom.api.queries import Run
from forwhom.config.locations import open_lake
from forwhom.config.new_lake import create_lake
from forwhom.config.settings import Config, RunSettings
from forwhom.core.errors import UsageError
from forwhom.evaluation.result_files import RESPONSE
from forwhom.lake.root import Lake
from forwhom.sources.records import Column
from forwhom.sources.tables import as_paths, files_in, read_records

if TYPE_CHECKING:
    from forwhom.logs.erasing import Erased


def hold_responses(named: Sequence[PathLike]) -> bool:
    """Whether these are answers to a dataset's items, which name an item and lack the question."""
    with suppress(UsageError):
        first = next(read_records(files_in(as_paths(named))[0], [Column("item_id", ("item", "id")), RESPONSE]))
        return "item_id" in first.values and first.values.keys().isdisjoint(["messages", "input", "role", "trace_id"])
    return False


def review_logs(
    named: Sequence[PathLike], config: Config, lake: Lake, settings: RunSettings, dataset: str | None, limit: int | None
) -> Run:
    from forwhom.logs.plan import ReviewPlan, kinds_tested
    from forwhom.logs.reading.files import log_files
    from forwhom.logs.storing import new_review

    kinds = kinds_tested(lake, dataset or settings.dataset, is_named=bool(dataset))
    files, (plan, prompts) = log_files(named), ReviewPlan.checked(config, settings, kinds, limit=limit)
    create_lake(lake)
    with (
        Launcher(config) as launcher,
        new_review(lake, plan, prompts, files, launcher.watch, launcher.watch_over) as run,
    ):
        return launcher.finish(run)


def erase(user: str, *, lake: PathLike | None = None, config: PathLike | None = None) -> "Erased":
    """Remove one user's conversations, facts and verdicts from the lake, and keep them from being read again."""
    from forwhom.logs import erasing
    from forwhom.reports.logs import write_review_report

    if not (store := open_lake(lake, config)).exists():
        raise UsageError(f"There is no lake at {store.path}. Name yours with --lake.")
    return erasing.erase(store, str(user), lambda run: write_review_report(run, run.report))
