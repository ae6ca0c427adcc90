"""Published or users' files to a dataset."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.benchmarks.items import item_columns, to_row
from forwhom.benchmarks.registry import get_benchmark
from forwhom.building import Recipe, provenance
from forwhom.lake import draft as drafts
from forwhom.lake.datasets import Dataset
from forwhom.sources import published


@task(cache_policy=NO_CACHE)
def fetch(recipe: Recipe) -> list[Path]:
    if recipe.files or recipe.release is None:
        return list(recipe.files)
    return published.fetch(published.releases(recipe.benchmark)[recipe.release], recipe.mirror)


@task(cache_policy=NO_CACHE)
def load(recipe: Recipe, files: list[Path], scratch: Path) -> drafts.Draft:
    benchmark = get_benchmark(recipe.benchmark)
    loaded = benchmark.arranged(recipe.items) if recipe.items else benchmark.load(files)
    return drafts.write_draft(scratch, item_columns(benchmark.item_type), map(to_row, loaded))


@task(cache_policy=NO_CACHE)
def publish(draft: drafts.Draft, dataset: Dataset, origin: str, files: list[Path]) -> None:
    drafts.publish(draft, dataset, {"origin": origin} | provenance(files))
