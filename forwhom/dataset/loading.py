"""Reading a build's files into a draft."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

from forwhom.benchmarks.items import item_columns
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.text import counted
from forwhom.dataset.build_plan import BuildPlan
from forwhom.dataset.columns import Columns, Roles, warn_of_unread_expectations
from forwhom.lake.draft import Draft, write_draft
from forwhom.lake.root import Lake
from forwhom.sources.read_options import withholding

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedFiles:
    files: list[Path]
    draft: Draft
    roles: dict[str, list[str]]  # by column
    asked: Roles
    authorship: str | None

    @property
    def details(self) -> dict[str, object]:
        """What the dataset's manifest is to say of the files' columns and authors."""
        authorship = {"authorship": self.authorship} if self.authorship else {}
        return {"columns": self.roles, "asked_roles": asdict(self.asked), **authorship}


def load_files(plan: BuildPlan, files: list[Path], lake: Lake, scratch: Path) -> LoadedFiles:
    benchmark = get_benchmark(plan.benchmark)
    roles = plan.roles.carried_on(plan.last_built(lake))
    columns = Columns(plan.benchmark, roles, is_kept=plan.release is None or bool(roles), given=plan.roles)
    with withholding(roles.withheld, but_showing=roles.show):
        loaded = plan.items or benchmark.load(files)
        draft = write_draft(scratch, item_columns(benchmark.item_type), columns.rows(loaded))
    if not columns.roles:
        warn_of_unread_expectations(plan.benchmark, [] if plan.items or plan.release else files)
    for reason, rows in draft.drops.items():
        log.info("Left out %s: %s", counted(rows, "row"), reason)
    return LoadedFiles(files, draft, columns.roles, roles, columns.authorship)
