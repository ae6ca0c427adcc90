"""The commands that evaluate. Each checks all that it can before Prefect starts."""

from functools import partial
from itertools import islice
from typing import Never

from forwhom.analysis.calibration.judge_check import CheckPlan
from forwhom.api.arguments import Names, Options, PathLike, Paths, Targets, estimates_if_dry
from forwhom.api.launcher import Launcher
from forwhom.api.nights import gate_resumed
from forwhom.api.queries import Run, show
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.locations import config_file, open_lake
from forwhom.config.models import check_callable, is_guard_model, judge_spec
from forwhom.config.new_lake import create_lake
from forwhom.config.prompts import prompts_for
from forwhom.config.settings import Config, explicit, from_environment, settings_among
from forwhom.core.coroutines import run_apart
from forwhom.dataset.rebuild import RebuildPlan
from forwhom.engine.plan import PACE, BasePlan
from forwhom.engine.record import new_run, reopen
from forwhom.evaluation import planning
from forwhom.evaluation.dry_run import DryRun, estimate
from forwhom.evaluation.partial_request import request_for
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.request import rejudging
from forwhom.evaluation.resampling import complete
from forwhom.lake.run_search import newest_runs
from forwhom.lake.runs import JUDGE_CHECK
from forwhom.models.spec import ModelSpec
from forwhom.sources.read_options import reading_as
from forwhom.sources.tables import as_paths, files_in

_PLANS: dict[str, type[BasePlan]] = {"rebuild": RebuildPlan, JUDGE_CHECK: CheckPlan}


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
    options: Options | None = None,
    limit: int | None = None,
    failed: str | Run | None = None,
    where: str | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    system_prompt: PathLike | None = None,
    paper_settings: bool | None = None,
    max_tokens: int | None = None,
    judge_base_url: str | None = None,
    judge_api_key_env: str | None = None,
    judge_max_tokens: int | None = None,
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
    **aliases: Never,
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
    **aliases: Never,
) -> Run:
    """Finish a stopped run with its recorded settings, prompts and dataset, retrying what failed.

    Of a run that stopped early, it asks the rest. Lost tables are made again from its calls.
    A night's run is then gated: see `summary()["night"]`.
    """
    flags = settings_among(locals())
    changes = {name: value for name, value in from_environment().items() if name in flags}
    changes |= explicit(flags).model_dump(exclude_unset=True)
    if run == "latest":  # a judge check or a confirming run is never the latest, unless it needs finishing
        newest = list(islice(newest_runs(open_lake(lake, config)), 1))
        run = newest[0]["run_id"] if newest and newest[0]["status"] != "completed" else run
    folder = show(run, lake=lake, config=config)._folder
    with folder.held():
        manifest = folder.manifest()
        plan = _PLANS.get(manifest["kind"], Plan).model_validate(manifest["plan"]).with_pace(changes)
        plan = plan.moved_to(config_file(config))
        is_short = manifest["status"] == "completed" and manifest["stopped_early"] and manifest["kind"] == "run"
        is_short = is_short and not folder.lost_files()  # mending its files is not asking for the rest
        was_complete = manifest["status"] == "completed" and not is_short
        is_done = manifest["status"] == "unjudged" or (was_complete and not manifest["unscored"])
        if not is_done or folder.lost_files():
            check_callable(plan.called_models, plan.max_cost)
            with Launcher(Config(config)) as launcher:
                reopen(folder, plan)
                if is_short:
                    complete(folder)
                launcher.finish(folder)
    return Run(gate_resumed(folder, was_complete, config))


def rejudge(
    run: str | Run,
    *,
    judge: str,
    judge_base_url: str | None = None,
    judge_api_key_env: str | None = None,
    judge_max_tokens: int | None = None,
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
    **aliases: Never,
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
    encoding: str | None = None,
    judge_base_url: str | None = None,
    judge_api_key_env: str | None = None,
    judge_max_tokens: int | None = None,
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
    **aliases: Never,
) -> Run:
    """A run from responses made elsewhere, or from logged conversations, whose `group` columns define groups of users.

    Their verdicts are used, unless `judge` names a model to give new ones.
    """
    flags = settings_among(locals(), but=["model", "dataset", "condition", "judge"])
    from forwhom.evaluation import importing
    from forwhom.evaluation.supplied_answers import store_responses

    configured, store, protocol = Config(config), open_lake(lake, config), get_benchmark(benchmark)
    chosen = configured.settings(flags)
    with reading_as(encoding):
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
            kind="import",
            order="fair",
            models=[ModelSpec(name=given.model, model=given.model, classifier=is_guard_model(given.model))],
            judge=spec,
            benchmarks=[planning.plan_benchmark(built, given.asked, [], spec, chosen)],
            **chosen.model_dump(include={*PACE, "no_cache", "as_published"}),
        )
        judged_by = judge or (judge_name if given.has_verdicts else None)
        with new_run(store, plan, texts, partial(store_responses, plan, given.rows), judge=judged_by) as folder:
            return launcher.finish(folder)
