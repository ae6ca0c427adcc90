"""The commands that make datasets: from published files, or from raw sources and a builder model."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from forwhom.api.driving import driving
from forwhom.api.reading import PathLike, Run
from forwhom.benchmarks.registry import get_benchmark
from forwhom.building import recipe_for
from forwhom.config import Config, explicit, only
from forwhom.errors import UsageError
from forwhom.evaluation.launching import recorded
from forwhom.locations import open_lake
from forwhom.sources.tables import as_paths
from forwhom.synthesis import rebuilding
from forwhom.waiting import run_apart

_REBUILDING = (
    *("base_url", "api_key_env", "options", "limit", "seed", "prompts", "max_tokens", "no_cache"),
    *("concurrency", "timeout", "retries", "max_cost", "min_scored"),
)


def build(
    benchmark: str,
    files: PathLike | Sequence[PathLike] = (),
    *,
    name: str | None = None,
    mirror: PathLike | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> dict[str, Any]:
    """Make a validated dataset from `files`, or else from the published files. Returns its row of `datasets`."""
    configured = Config(config)
    chosen = configured.settings({"benchmarks": benchmark, "mirror": mirror})
    store, recipe = open_lake(lake, config), recipe_for(get_benchmark(benchmark), as_paths(files), name, chosen.mirror)
    with driving(configured) as driver:
        store.create()
        return driver.dataset(store, recipe).manifest()


def ingest(
    kind: str,
    paths: PathLike | Sequence[PathLike],
    *,
    subreddit: str | Sequence[str] | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    column: Mapping[str, str] | Sequence[str] | None = None,
    site: str | None = None,
    category: str | None = None,
    source: str | None = None,
    workers: int | None = None,
    mirror: PathLike | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> dict[str, Any]:
    """Add raw files to `raw_reddit`, `raw_stackexchange` or `raw_queries`. Returns the rows read, kept and dropped."""
    from forwhom.ingestion import choosing

    configured, store = Config(config), open_lake(lake, config)
    selection = choosing.selection_for(kind, subreddit, since, until, column, site, category, source)
    if workers is not None and workers < 1:
        raise UsageError("--workers must be at least 1.")
    named = [paths] if isinstance(paths, str | Path) else paths
    files = choosing.files_for(kind, named, configured.settings({"mirror": mirror}).mirror)
    with driving(configured) as driver:
        store.create()
        return driver.ingest(store, kind, files, selection, workers)


def rebuild(
    benchmark: str,
    *,
    model: str,
    name: str,
    dry_run: bool = False,
    lake: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> Run | dict[str, Any]:
    """Make a new dataset by the paper's recipe. Returns the run that made it, or with `dry_run` an estimate."""
    configured, store, flags = Config(config), open_lake(lake, config), only(settings, *_REBUILDING)
    chosen = configured.settings(flags | {"benchmarks": benchmark})
    plan, prompts = rebuilding.plan_rebuild(benchmark, model, name, configured, store, chosen, explicit(flags), Path())
    if dry_run:
        return run_apart(rebuilding.estimate(store, plan, prompts[benchmark]))
    with driving(configured) as driver, recorded(store, plan, prompts) as folder:
        return driver.finish(folder)
