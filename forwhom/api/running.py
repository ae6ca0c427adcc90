"""The commands that evaluate. Each checks all that it can before Prefect starts."""

from collections.abc import Sequence
from typing import Any

from forwhom.api.driving import driving, run_apart
from forwhom.api.reading import PathLike, Run, show
from forwhom.benchmarks.conditions import Asked, asked_of_each, plain
from forwhom.benchmarks.figures import group_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.building import Recipe, find_dataset
from forwhom.config import Config, RunSettings, explicit, from_environment, only
from forwhom.errors import ForwhomError, UsageError, unknown
from forwhom.evaluation import planning
from forwhom.evaluation.estimating import estimate
from forwhom.evaluation.naming import encoder_spec, is_guard_model, judge_spec, target_spec
from forwhom.evaluation.plan import Plan
from forwhom.lake.datasets import Dataset
from forwhom.lake.runs import RunFolder
from forwhom.locations import open_lake
from forwhom.models.spec import ModelSpec
from forwhom.sources.tables import as_paths, files_in
from forwhom.synthesis.rebuilding import RebuildPlan

_PACE = ("concurrency", "max_cost", "min_scored")
_JUDGING = (*_PACE, "judge_base_url", "judge_api_key_env", "judge_max_tokens", "prompts", "timeout", "retries")


def run(
    benchmarks: str | Sequence[str] = (),
    *,
    lake: PathLike | None = None,
    config: PathLike | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Run | dict[str, Any]:
    """Evaluate models. `settings` are the flags of `forwhom run`, such as `model`, `judge` and `limit`.

    Raises RunFailed unless the run completes. With `dry_run` it calls no model, and returns an estimate as a dict.
    """
    configured, store = Config(config), open_lake(lake, config)
    chosen = planning.with_defaults(configured.settings({"benchmarks": benchmarks} | settings), configured)
    selected = [get_benchmark(name) for name in chosen.benchmarks]
    asked, options = asked_of_each(selected, chosen.conditions), planning.options_of_each(selected, chosen.options)
    prompts = planning.load_prompts(selected, chosen.prompts)
    wanted = [find_dataset(store, each, chosen.dataset, asked[each.name].names, chosen.mirror) for each in selected]
    models = [target_spec(name, configured, chosen) for name in chosen.models]
    judge = judge_spec(chosen.judge or "", configured, chosen)
    encoders = {
        each.name: encoder_spec(name, configured, chosen)
        for each in selected
        if (name := each.encoder_name(options[each.name], asked[each.name].names))
    }
    planning.check_judge(judge, selected)
    planning.check_callable([*models, judge, *encoders.values()], chosen.max_cost)
    with driving(configured) as driver:
        store.create()
        parts = [
            planning.plan_benchmark(
                driver.dataset(store, each),
                asked[each.benchmark],
                models,
                judge,
                chosen,
                options=options[each.benchmark].model_dump(mode="json"),
                encoder=encoders.get(each.benchmark),
            )
            for each in wanted
        ]
        copied = _values(chosen, *_PACE, "limit", "repeats", "seed", "paper_settings", "max_tokens", "no_cache")
        plan = Plan(kind="run", models=models, judge=judge, benchmarks=parts, **copied)
        if dry_run:
            return run_apart(estimate(store, plan, prompts))
        folder = RunFolder.new(store)
        with folder.held():
            planning.record(folder, plan, prompts, suite=chosen.suite)
            return driver.finish(folder)


def resume(run: str | Run, *, lake: PathLike | None = None, config: PathLike | None = None, **settings: Any) -> Run:
    """Finish a stopped run with its recorded settings, prompts and dataset, retrying what failed."""
    changeable = (*_PACE, "timeout", "retries")
    changes = {name: value for name, value in from_environment().items() if name in changeable}
    changes |= explicit(only(settings, *changeable)).model_dump(exclude_unset=True)
    folder = show(run, lake=lake, config=config)._folder
    with folder.held():
        manifest = folder.manifest()
        plan = (
            (RebuildPlan if manifest["kind"] == "rebuild" else Plan).model_validate(manifest["plan"]).with_pace(changes)
        )
        if manifest["status"] == "unjudged" or (manifest["status"] == "completed" and not manifest.get("unscored")):
            return Run(folder)
        planning.check_callable(plan.called_models, plan.max_cost)
        with driving(Config(config)) as driver:
            stale = dict.fromkeys(["message", "finished_at", "scored", "unscored", "cost", "coverage", "usage"])
            folder.update(status="running", plan=plan.model_dump(mode="json"), **stale)
            folder.metrics.unlink(missing_ok=True)
            return driver.finish(folder)


def rejudge(
    run: str | Run, *, judge: str, lake: PathLike | None = None, config: PathLike | None = None, **settings: Any
) -> Run:
    """A new run with the same responses and fresh verdicts, by today's judge prompts."""
    from forwhom.evaluation.given import copy_responses

    configured = Config(config)
    source = show(run, lake=lake, config=config)._folder
    earlier = Plan.of(source)
    flags = only(settings, *_JUDGING) | {"benchmarks": [part.name for part in earlier.benchmarks]}
    chosen = configured.settings(flags | {"paper_settings": earlier.paper_settings})
    selected = [get_benchmark(name) for name in chosen.benchmarks]
    prompts = planning.load_prompts(selected, chosen.prompts)
    spec = judge_spec(judge, configured, chosen)
    planning.check_judge(spec, selected)
    planning.check_callable([spec], chosen.max_cost)
    parts = [
        part.model_copy(update={"judge_decoding": planning.judge_decoding(get_benchmark(part.name), spec, chosen)})
        for part in earlier.benchmarks
    ]
    changes = {"kind": "rejudge", "judge": spec, "benchmarks": parts, "no_cache": True} | _values(chosen, *_PACE)
    with driving(configured) as driver:
        with source.held():
            if not source.tables("responses"):
                raise ForwhomError(f"Run {source.run_id} has no responses yet. Run `forwhom resume {source.run_id}`.")
            folder = RunFolder.new(source.lake)
            copy_responses(source, folder)
        with folder.held():
            plan = earlier.model_copy(update=changes)
            planning.record(folder, plan, prompts, source_run_id=source.run_id, suite=source.manifest().get("suite"))
            return driver.finish(folder)


def import_responses(
    benchmark: str,
    files: PathLike | Sequence[PathLike],
    *,
    model: str,
    dataset: str | None = None,
    condition: str | None = None,
    judge: str | None = None,
    judge_name: str = "imported",
    lake: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> Run:
    """A run from responses made elsewhere. Their verdicts are used, unless `judge` names a model to give new ones."""
    from forwhom.evaluation import importing
    from forwhom.evaluation.given import store_responses
    from forwhom.evaluation.workload import Workload

    configured, store, protocol = Config(config), open_lake(lake, config), get_benchmark(benchmark)
    chosen = configured.settings(only(settings, *_JUDGING, "mirror", "no_cache") | {"benchmarks": benchmark})
    if not model.strip():
        raise UsageError("Give --model the name of the model that wrote these responses.")
    if condition is not None and group_of(condition) not in protocol.conditions:
        raise unknown("condition", condition, protocol.conditions)
    paths = files_in(as_paths(files))
    responses = importing.read_responses(protocol, paths, condition)
    prompts = planning.load_prompts([protocol], chosen.prompts)
    spec = judge_spec(judge, configured, chosen) if judge else None
    if spec:
        planning.check_judge(spec, [protocol])
        planning.check_callable([spec], chosen.max_cost)
    asked = Asked([*dict.fromkeys(plain(response.condition) for response in responses)], insisted=True)
    wanted: Dataset | Recipe
    if (items := importing.embedded_items(responses)) and not dataset:
        wanted = Recipe(benchmark, None, tuple(paths), items=items, fallback_name="imported")
    else:
        wanted = find_dataset(store, protocol, dataset, asked.names, chosen.mirror)
    with driving(configured) as driver:
        built = driver.dataset(store, wanted)
        importing.check_against(built, protocol, responses)
        plan = Plan(
            kind="import",
            models=[ModelSpec(name=model, model=model, classifier=is_guard_model(model))],
            judge=spec,
            benchmarks=[planning.plan_benchmark(built, asked, [], spec, chosen)],
            **_values(chosen, *_PACE, "no_cache"),
        )
        folder = RunFolder.new(store)
        with folder.held():
            store_responses(Workload(folder, plan, plan.benchmarks[0]), (response.row() for response in responses))
            has_verdicts = any(response.verdict for response in responses)
            planning.record(folder, plan, prompts, judge=judge or (judge_name if has_verdicts else None))
            return driver.finish(folder)


def _values(settings: RunSettings, *names: str) -> dict[str, Any]:
    return settings.model_dump(include=set(names))
