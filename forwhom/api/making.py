"""The commands that make datasets: from published files, or from raw sources and a builder model."""

import os
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from forwhom.api.driving import driving, run_apart
from forwhom.api.reading import PathLike, Run
from forwhom.benchmarks.registry import get_benchmark
from forwhom.building import recipe_for
from forwhom.config import Config, explicit, only, validated
from forwhom.errors import UsageError
from forwhom.evaluation import planning
from forwhom.evaluation.naming import model_spec
from forwhom.evaluation.plan import STARTER
from forwhom.lake.datasets import check_name
from forwhom.lake.raw import batch_files
from forwhom.lake.runs import RunFolder
from forwhom.locations import open_lake
from forwhom.models.calls import Decoding
from forwhom.sources.published import releases
from forwhom.sources.tables import as_paths
from forwhom.synthesis import rebuilding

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
        return driver.ingest(store, kind, files, selection, workers or min(os.cpu_count() or 1, 4))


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
    configured, store, protocol = Config(config), open_lake(lake, config), get_benchmark(benchmark)
    construction, flags = rebuilding.construction_of(benchmark), only(settings, *_REBUILDING)
    chosen = configured.settings(flags | {"benchmarks": benchmark})
    # An evaluation's default limit, options and cap on answers mean something else here.
    own = explicit(flags)
    check_name(name)
    if name == STARTER or name in releases(benchmark):
        raise UsageError(f"{name!r} names a dataset that is not rebuilt. Give another --name.")
    options = validated(construction.options_type, own.options, "the options")
    if (kind := construction.raw_source(options)) and not batch_files(store, kind, "rows.parquet"):
        raise UsageError(f"{benchmark} is rebuilt from raw_{kind}, which is empty. Run `forwhom ingest {kind}` first.")
    prompts = planning.load_prompts([protocol], chosen.prompts, building=True)
    spec = model_spec(model, configured, chosen, chosen.base_url, chosen.api_key_env, "--base-url")
    planning.check_callable([spec], chosen.max_cost)
    decoding = Decoding(0.7, 0.95, planning.MAX_TOKENS).overridden_by(spec.decoding)
    plan = rebuilding.RebuildPlan(
        benchmark=benchmark,
        name=name,
        models=[spec],
        decoding=decoding.overridden_by(Decoding(max_tokens=own.max_tokens)),
        options={key: str(v.absolute()) if isinstance(v, Path) else v for key, v in options.model_dump().items()},
        limit=own.limit,
        **chosen.model_dump(include={"seed", "concurrency", "max_cost", "min_scored", "no_cache"}),
    )
    if dry_run:
        return run_apart(rebuilding.estimate(store, plan, prompts[benchmark]))
    with driving(configured) as driver:
        folder = RunFolder.new(store)
        with folder.held():
            planning.record(folder, plan, prompts, benchmarks=[benchmark])
            return driver.finish(folder)
