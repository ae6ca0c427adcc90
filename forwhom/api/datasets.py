"""The commands that make datasets: from published files, or from raw sources and a builder model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import cast

from forwhom.api.arguments import Names, Options, PathLike, Paths, estimates_if_dry
from forwhom.api.launcher import Launcher
from forwhom.api.queries import Run
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.locations import open_lake
from forwhom.config.new_lake import create_lake
from forwhom.config.settings import Config, explicit, settings_among
from forwhom.core.coroutines import run_apart
from forwhom.core.errors import UsageError
from forwhom.dataset.build_plan import plan_build
from forwhom.dataset.columns import Roles
from forwhom.dataset.raw_batches import Ingested
from forwhom.dataset.rebuild import estimate, plan_rebuild
from forwhom.engine.record import new_run
from forwhom.evaluation.dry_run import DryRun
from forwhom.lake.datasets import DatasetManifest
from forwhom.sources.read_options import reading_as
from forwhom.sources.tables import as_paths


def build(
    benchmark: str,
    files: Paths = (),
    *,
    name: str | None = None,
    group: Names | None = None,
    show: Names | None = None,
    hide: Names | None = None,
    encoding: str | None = None,
    mirror: PathLike | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> DatasetManifest:
    """Make a validated dataset from `files`, or else from the published files. Returns its row of `datasets`.

    The columns in `group` define groups of users. No model sees them, nor those in `hide`, unless they are in `show`.
    """
    if (roles := Roles.of(group, show, hide)) and not files:
        raise UsageError("--group, --show and --hide name columns of your own table. Give it with --from.")
    configured = Config(config)
    chosen = configured.settings({"benchmarks": benchmark, "mirror": mirror})
    store, plan = open_lake(lake, config), plan_build(get_benchmark(benchmark), as_paths(files), name, chosen.mirror)
    with reading_as(encoding), Launcher(configured) as launcher:
        create_lake(store)
        return launcher.dataset(store, replace(plan, roles=roles)).manifest()


def ingest(
    kind: str,
    paths: Paths,
    *,
    subreddit: Names | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    column: Mapping[str, str] | Sequence[str] | None = None,
    site: str | None = None,
    category: str | None = None,
    source: str | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    dask: str | None = None,
    mirror: PathLike | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Ingested:
    """Add raw files to `raw_reddit`, `raw_stackexchange` or `raw_queries`. Returns the rows read, kept and dropped."""
    from forwhom.dataset import raw_selection

    configured, store = Config(config), open_lake(lake, config)
    selection = raw_selection.selection_for(kind, subreddit, since, until, column, site, category, source, encoding)
    if workers is not None and workers < 1:
        raise UsageError("--workers must be at least 1.")
    named = [paths] if isinstance(paths, str | Path) else paths
    chosen = configured.settings({"mirror": mirror, "dask": dask}, evaluating=False)
    files = raw_selection.files_for(kind, named, chosen.mirror)
    with Launcher(configured) as launcher:
        create_lake(store)
        return launcher.ingest(store, kind, files, selection, workers, chosen.dask)


@estimates_if_dry
def rebuild(
    benchmark: str,
    *,
    model: str,
    name: str,
    base_url: str | None = None,
    api_key_env: str | None = None,
    option: Options | None = None,
    options: Options | None = None,
    limit: int | None = None,
    seed: int | None = None,
    prompts: PathLike | None = None,
    max_tokens: int | None = None,
    no_cache: bool | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    max_cost: float | None = None,
    min_scored: float | None = None,
    dask: str | None = None,
    dry_run: bool = False,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Run | DryRun:
    """Make a new dataset by the paper's recipe. Returns the run that made it, or with `dry_run` an estimate."""
    flags = settings_among(locals(), but=["model"])
    configured, store = Config(config), open_lake(lake, config)
    chosen = configured.settings(flags)
    plan, texts = plan_rebuild(benchmark, model, name, configured, store, chosen, explicit(flags), Path())
    if dry_run:
        return cast(DryRun, run_apart(estimate(store, plan, texts[benchmark])))
    with Launcher(configured) as launcher, new_run(store, plan, texts) as folder:
        return launcher.finish(folder)
