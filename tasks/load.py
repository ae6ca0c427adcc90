"""Published or users' files to a dataset."""

import logging
from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.benchmarks.items import item_columns, to_row
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.text import counted
from forwhom.dataset.build_plan import Recipe
from forwhom.lake import draft as drafts
from forwhom.lake.datasets import Dataset
from forwhom.lake.tables import Row
from forwhom.sources import published

log = logging.getLogger(__name__)


@task(cache_policy=NO_CACHE)
def fetch(recipe: Recipe) -> list[Path]:
    if recipe.files or recipe.release is None:
        return list(recipe.files)
    return published.fetch(published.releases(recipe.benchmark)[recipe.release], recipe.mirror)


@task(cache_policy=NO_CACHE)
def load(recipe: Recipe, files: list[Path], scratch: Path) -> drafts.Draft:
    benchmark = get_benchmark(recipe.benchmark)
    loaded = benchmark.arranged(recipe.items) if recipe.items else benchmark.load(files)
    draft = drafts.write_draft(scratch, item_columns(benchmark.item_type), map(to_row, loaded))
    for reason, rows in draft.drops.items():
        log.info("Left out %s: %s", counted(rows, "row"), reason)
    return draft


@task(cache_policy=NO_CACHE)
def publish(draft: drafts.Draft, dataset: Dataset, details: Row) -> None:
    drafts.publish(draft, dataset, details)
