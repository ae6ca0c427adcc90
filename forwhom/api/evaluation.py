"""The commands that evaluate. Each checks all that it can before Prefect starts."""

from functools import partial
from pathlib import Path
from typing import Any

from forwhom.api import logs, nights
from forwhom.api.arguments import Names, Options, PathLike, Paths, Targets, estimates_if_dry
from forwhom.api.launcher import Launcher
from forwhom.api.queries import Run, RunFailed, show
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.locations import config_file, open_lake
from forwhom.config.models import check_callable, is_guard_model, judge_spec
from forwhom.config.new_lake import create_lake
from forwhom.config.prompts import prompts_for
from forwhom.config.settings import Config, explicit, from_environment, settings_among
from forwhom.core.coroutines import run_apart
from forwhom.core.errors import ForwhomError, UsageError
from forwhom.engine.plan import PACE
from forwhom.engine.record import new_run, reopen
from forwhom.evaluation import planning
from forwhom.evaluation.dry_run import DryRun, estimate
from forwhom.evaluation.partial_request import request_for
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.request import rejudging
from forwhom.evaluation.resampling import grow, is_short_of_its_plan, items_left
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.run_search import find_run, newest_runs
from forwhom.lake.runs import RunFolder
from forwhom.models.spec import ModelSpec
from forwhom.nights.plans import plan_of
from forwhom.sources.read_options import reading_as
from forwhom.sources.tables import as_paths, files_in


@estimates_if_dry
def run(
    benchmarks: Names = (),
    *,
    model: Targets | None = None,
    judge: str | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    suite: str | None = None,
    dataset: str | None = None,
    condition: Names | None = None,
    told: Names | None = None,
    sessions_between: int | None = None,
    option: Options | None = None,
    options: Options | None = None,
    limit: int | None = None,
    failed: str | Run | None = None,
    where: str | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    system_prompt: PathLike | None = None,
    tools: PathLike | None = None,
    paper_settings: bool | None = None,
    max_tokens: int | None = None,
    judge_base_url: str | None = None,
    judge_api_key_env: str | None = None,
    judge_max_tokens: int | None = None,
    policy: PathLike | None = None,
    prompts: PathLike | None = None,
    as_published: bool | None = None,
    authors_code: PathLike | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    max_cost: float | None = None,
    min_scored: float | None = None,
    dask: str | None = None,
    no_cache: bool | None = None,
    mirror: PathLike | None = None,
    dry_run: bool = False,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Run | DryRun:
    """Ask `model` the benchmarks' items, and have `judge` score the answers. The arguments are `forwhom run`'s flags.

    A model may be a function, plain or async, that answers as your application does.
    With `failed`, `where`, or a regression set as `dataset`, it asks only those items, and the run is partial.
    Raises RunFailed unless the run completes. With `dry_run` it calls no model, and returns an estimate as a dict.
    """
    flags = settings_among(locals())
    configured, store = Config(config), open_lake(lake, config)
    flags["model"] = configured.with_functions(flags["model"])
    source = None if failed is None else show(failed, lake=lake, config=config)._folder
    request = request_for(configured, store, flags, source, where)
    with Launcher(configured) as launcher:
        plan = request.plan(launcher.dataset)
        if dry_run:
            return run_apart(estimate(request, plan))
        with request.new_run(plan) as folder:
            return launcher.finish(folder)


def resume(
    run: str | Run,
    *,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    max_cost: float | None = None,
    min_scored: float | None = None,
    dask: str | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Run:
    """Finish a stopped run with its recorded settings, prompts and dataset, retrying what failed.

    Of a run that stopped early, it asks the rest. Lost tables are made again from its calls.
    For any run of a night, it finishes that night and returns the night's run: see `summary()["night"]`.
    """
    flags = settings_among(locals())
    changes = {name: value for name, value in from_environment().items() if name in flags}
    changes |= explicit(flags).model_dump(exclude_unset=True)
    store, name = (run._folder.lake, run.run_id) if isinstance(run, Run) else (open_lake(lake, config), run)
    night = nights.night_to_resume(store, name)
    if night and nights.has_work_left(store, night):
        night = nights.resume_night(nights.suite_of(store, night, config), night, changes)
    elif night and name != "latest":
        _resume_run(find_run(store, name), changes, config)  # it may have lost files
    elif night is None:
        newest = next(newest_runs(store), None) if name == "latest" else None
        # A judge check or a confirming run is never the latest, unless it needs finishing.
        folder = find_run(store, newest.run_id if newest and newest.status != RunStatus.COMPLETED else name)
        _resume_run(folder, changes, config)
        return Run(folder)
    decision = nights.standing_decision(store, night)
    if not night.run_id:
        raise (UsageError if decision.exit_code == 2 else ForwhomError)(f"{decision.title} {night.message}")
    own = RunFolder(store, night.run_id)
    if own.lost_files():
        _resume_run(own, changes, config)
    if own.manifest().status != RunStatus.COMPLETED:
        raise RunFailed(Run(own))
    return Run(own)


def _resume_run(run: RunFolder, changes: dict[str, Any], config: PathLike | None) -> None:
    with run.held():
        manifest, plan = run.manifest(), plan_of(run).with_pace(changes).moved_to(config_file(config))
        is_done = manifest.status == RunStatus.UNJUDGED or (
            manifest.status == RunStatus.COMPLETED and not manifest.unscored
        )
        is_short = is_short_of_its_plan(run)
        if is_short or not is_done or run.lost_files():
            check_callable(plan.called_models, plan.max_cost)
            with Launcher(Config(config)) as launcher:
                reopen(run, plan)
                if is_short:
                    grow(run, items_left(run))
                launcher.finish(run)


def rejudge(
    run: str | Run,
    *,
    judge: str,
    judge_base_url: str | None = None,
    judge_api_key_env: str | None = None,
    judge_max_tokens: int | None = None,
    policy: PathLike | None = None,
    prompts: PathLike | None = None,
    as_published: bool | None = None,
    authors_code: PathLike | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    max_cost: float | None = None,
    min_scored: float | None = None,
    dask: str | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Run:
    """Make a new run with the same responses, and fresh verdicts from `judge` with today's judge prompts."""
    flags = settings_among(locals(), but=["judge"])
    configured = Config(config)
    source = show(run, lake=lake, config=config)._folder
    earlier = Plan.of_evaluation(source)
    flags |= {"benchmarks": [part.name for part in earlier.benchmarks]}
    chosen = configured.settings(flags | {"paper_settings": earlier.paper_settings})
    with Launcher(configured) as launcher, rejudging(source, judge, configured, chosen) as folder:
        return launcher.finish(folder)


def import_responses(
    benchmark: str,
    files: Paths,
    *,
    model: str | None = None,
    dataset: str | None = None,
    group: Names | None = None,
    condition: str | None = None,
    judge: str | None = None,
    judge_name: str = "imported",
    limit: int | None = None,
    encoding: str | None = None,
    judge_base_url: str | None = None,
    judge_api_key_env: str | None = None,
    judge_max_tokens: int | None = None,
    policy: PathLike | None = None,
    prompts: PathLike | None = None,
    as_published: bool | None = None,
    authors_code: PathLike | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    max_cost: float | None = None,
    min_scored: float | None = None,
    dask: str | None = None,
    no_cache: bool | None = None,
    mirror: PathLike | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Run:
    """A run from responses made elsewhere, or from logged conversations, whose `group` columns define groups of users.

    Their verdicts are used, unless `judge` names a model to give new ones. For `care`, production logs are reviewed
    user by user, up to `limit` users.
    """
    flags = settings_among(locals(), but=["model", "dataset", "condition", "judge"])
    from forwhom.evaluation import importing
    from forwhom.evaluation.supplied_answers import store_responses

    configured, store, protocol = Config(config), open_lake(lake, config), get_benchmark(benchmark)
    chosen, named = configured.settings(flags), [files] if isinstance(files, str | Path) else files
    with reading_as(encoding):
        if protocol.judges_actions and not logs.hold_responses(named):
            if group or condition:
                raise UsageError("Logs are grouped by the kind of user, and have no condition. Leave that flag out.")
            settings = chosen.model_copy(update={"judge": judge or chosen.judge})
            return logs.review_logs(named, configured, store, settings, dataset, limit)
        if limit:
            raise UsageError("--limit draws a sample of users, for `import care` on logs. Leave it out.")
        given = importing.read(
            store, protocol, files_in(as_paths(files)), model, dataset, condition, group, chosen.mirror
        )
    spec = judge_spec(judge, configured, chosen) if judge else None
    texts = prompts_for([protocol], chosen, spec, asking=False)
    if spec:
        planning.check_judge(spec, [protocol])
        check_callable([spec], chosen.max_cost)
    create_lake(store)
    with Launcher(configured) as launcher:
        built = launcher.dataset(store, given.dataset)
        given.check_against(built)
        plan = Plan(
            kind=RunKind.IMPORT,
            order="fair",
            models=[ModelSpec(name=given.model, model=given.model, classifier=is_guard_model(given.model))],
            judge=spec,
            benchmarks=[planning.plan_benchmark(built, given.asked, [], spec, chosen)],
            **chosen.model_dump(include={*PACE, "no_cache", "as_published"}),
        )
        judged_by = judge or (judge_name if given.has_verdicts else None)
        with new_run(store, plan, texts, partial(store_responses, plan, given.rows), judge=judged_by) as folder:
            return launcher.finish(folder)
