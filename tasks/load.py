"""Published or users' files to a dataset."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.dataset.build_plan import BuildPlan
from forwhom.dataset.cards import data_card
from forwhom.dataset.loading import LoadedFiles, load_files
from forwhom.lake import draft as drafts
from forwhom.lake.datasets import Dataset
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.sources import published


@task(cache_policy=NO_CACHE)
def fetch(plan: BuildPlan) -> list[Path]:
    if plan.files or plan.release is None:
        return list(plan.files)
    return published.fetch(published.releases(plan.benchmark)[plan.release], plan.mirror)


@task(cache_policy=NO_CACHE)
def load(plan: BuildPlan, files: list[Path], lake: Lake, scratch: Path) -> LoadedFiles:
    return load_files(plan, files, lake, scratch)


@task(cache_policy=NO_CACHE)
def publish(draft: drafts.Draft, dataset: Dataset, details: Row, *, current: bool = True) -> None:
    drafts.publish(draft, dataset, details, data_card, current=current)
