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
from forwhom.core.files import sha256_of
from forwhom.core.prompts import Prompts
from forwhom.dataset.build_plan import plan_build
from forwhom.dataset.columns import Roles
from forwhom.dataset.raw_batches import Ingested
from forwhom.dataset.rebuild import RebuildPlan, estimate, plan_rebuild
from forwhom.engine.record import new_run
from forwhom.evaluation.dry_run import DryRun
from forwhom.lake.datasets import DatasetManifest
from forwhom.lake.root import Lake
from forwhom.sources.raw_rows import Selection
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
    """Add raw files to the view `raw_KIND`, such as `raw_reddit`. Returns the rows read, kept and dropped."""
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
    with Launcher(configured) as launcher:
        return _carry_out(plan, texts, store, None if dry_run else launcher)


@estimates_if_dry
def draft(
    *,
    product: PathLike,
    people: PathLike | None = None,
    source: Paths | None = None,
    language: Names | None = None,
    model: str | None = None,
    name: str = "ours",
    output: PathLike = "cases.xlsx",
    per_kind: int | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    encoding: str | None = None,
    seed: int | None = None,
    prompts: PathLike | None = None,
    max_tokens: int | None = None,
    no_cache: bool | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    max_cost: float | None = None,
    dask: str | None = None,
    dry_run: bool = False,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Run | DryRun:
    """Write cases for `care` into the sheet `output`, and build the dataset `name` from it. Returns the run.

    With `dry_run` it returns an estimate, for which the sources are ingested and no model is called.
    """
    from forwhom.benchmarks.care.drafting import inputs
    from forwhom.dataset import raw_selection

    flags = settings_among(locals(), but=["model"])
    configured, store = Config(config), open_lake(lake, config)
    chosen = configured.settings(flags, evaluating=False)
    with reading_as(encoding):
        inputs.product_in(page := Path(product).expanduser())
        if people:
            inputs.people_in(people := Path(people).expanduser())
    named = [source] if isinstance(source, str | Path) else source
    files = raw_selection.files_for("documents", named, None) if named else []
    given = {"product": page, "people": people, "languages": language, "per_kind": per_kind}
    given |= {"sheet": Path(output).expanduser(), "files": [*map(sha256_of, files)], "encoding": encoding}
    own = explicit(flags | {"options": {key: value for key, value in given.items() if value is not None}})
    builder = model or _usual_builder(configured, name, chosen.judge)
    plan, texts = plan_rebuild("care", builder, name, configured, store, chosen, own, Path())
    with Launcher(configured) as launcher:
        if files:
            create_lake(store)
            launcher.ingest(store, "documents", files, Selection(encoding=encoding), None, None)
        return _carry_out(plan, texts, store, None if dry_run else launcher)


def _usual_builder(config: Config, dataset: str, judge: str | None) -> str:
    suites = sorted(config.file.suites.values(), key=lambda suite: suite.dataset != dataset)
    named = ["builder" if "builder" in config.file.models else None, *(each.judge for each in suites), judge]
    if builder := next(filter(None, named), None):
        return builder
    raise UsageError("Name the model that writes the cases with --model. Use the strongest that you have.")


def _carry_out(plan: RebuildPlan, texts: dict[str, Prompts], lake: Lake, launcher: Launcher | None) -> Run | DryRun:
    """Without a launcher, only estimate it."""
    if launcher is None:
        return cast(DryRun, run_apart(estimate(lake, plan, texts[plan.benchmark])))
    with new_run(lake, plan, texts) as folder:
        return launcher.finish(folder)
