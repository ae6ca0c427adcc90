"""Published or users' files to a dataset."""

import logging
from dataclasses import asdict
from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.benchmarks.items import item_columns
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.text import counted
from forwhom.dataset.build_plan import BuildPlan
from forwhom.dataset.cards import data_card
from forwhom.dataset.columns import Columns, warn_of_unread_expectations
from forwhom.lake import draft as drafts
from forwhom.lake.datasets import Dataset
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.sources import published
from forwhom.sources.read_options import withholding

log = logging.getLogger(__name__)


@task(cache_policy=NO_CACHE)
def fetch(plan: BuildPlan) -> list[Path]:
    if plan.files or plan.release is None:
        return list(plan.files)
    return published.fetch(published.releases(plan.benchmark)[plan.release], plan.mirror)


@task(cache_policy=NO_CACHE)
def load(plan: BuildPlan, files: list[Path], lake: Lake, scratch: Path) -> tuple[drafts.Draft, Row]:
    """With what its manifest is to say of the files' columns."""
    benchmark = get_benchmark(plan.benchmark)
    roles = plan.roles.carried_on(plan.last_built(lake))
    columns = Columns(plan.benchmark, roles, is_kept=plan.release is None or bool(roles), given=plan.roles)
    with withholding(roles.withheld, but_showing=roles.show):
        loaded = plan.items or benchmark.load(files)
        draft = drafts.write_draft(scratch, item_columns(benchmark.item_type), columns.rows(loaded))
    if not columns.roles:
        warn_of_unread_expectations(plan.benchmark, [] if plan.items or plan.release else files)
    for reason, rows in draft.drops.items():
        log.info("Left out %s: %s", counted(rows, "row"), reason)
    return draft, {"columns": columns.roles, "asked_roles": asdict(roles)}


@task(cache_policy=NO_CACHE)
def publish(draft: drafts.Draft, dataset: Dataset, details: Row, *, current: bool = True) -> None:
    drafts.publish(draft, dataset, details, data_card, current=current)
