"""A run that is asked for on some items only. It is marked partial, since its figures are not the model's."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from forwhom.benchmarks.conditions import plain
from forwhom.benchmarks.figures import group_of
from forwhom.benchmarks.registry import BUILT_IN, get_benchmark
from forwhom.config.models import with_files
from forwhom.config.settings import Config, RunSettings, explicit, from_environment
from forwhom.core.errors import UsageError, unknown
from forwhom.core.prompts import POLICY, Prompts
from forwhom.dataset.build_plan import BuildPlan
from forwhom.evaluation import selections
from forwhom.evaluation.confirming import can_ask_again
from forwhom.evaluation.plan import Plan, Wanted
from forwhom.evaluation.request import RunRequest
from forwhom.evaluation.ways import Ways
from forwhom.lake.datasets import REGRESSION_SET, Dataset, current_dataset, describe_datasets, regression_sets
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.models.spec import ModelSpec

log = logging.getLogger(__name__)

_RECORDED = {"seed", "repeats", "sessions_between", "paper_settings", "as_published", "max_tokens"}


@dataclass(frozen=True)
class Choice:
    """The items of a partial run. Without `wanted` they are all of its datasets', for `where` to narrow."""

    label: str = ""
    wanted: Mapping[Dataset, Sequence[Wanted]] = field(default_factory=dict)
    where: str | None = None
    failed_in: RunFolder | None = None


class PartialRequest(RunRequest):
    def __init__(self, config: Config, lake: Lake, settings: RunSettings, choice: Choice) -> None:
        self._choice = choice
        self._earlier = Plan.of(choice.failed_in) if choice.failed_in else None
        super().__init__(config, lake, _settings_for(choice, settings))
        for name, earlier in choice.failed_in.prompts().items() if choice.failed_in and not settings.suite else ():
            if POLICY in earlier.texts and name in self.prompts:
                self.prompts[name] = Prompts({POLICY: earlier.texts[POLICY]} | self.prompts[name].texts)
        for dataset, wanted in choice.wanted.items():
            self._narrow_ways(dataset.benchmark, wanted)

    def _model(self, name: str, config: Config) -> ModelSpec:
        """One that the earlier run named by flags alone is reached as it was then."""
        chosen, earlier = self.settings, self._earlier.models if self._earlier else []
        known = {spec.name: spec for spec in earlier if spec.base_url or spec.application}
        if name not in known or name in config.file.models or chosen.base_url or chosen.api_key_env:
            return super()._model(name, config)
        prompt = None if chosen.suite else known[name].system_prompt
        return with_files(known[name].model_copy(update={"system_prompt": prompt}), chosen.system_prompt, chosen.tools)

    def _judge(self, name: str, config: Config) -> ModelSpec:
        chosen, earlier = self.settings, self._earlier and self._earlier.judge
        is_set_today = name in (*config.file.models, *config.file.panels) or chosen.judge_base_url
        if earlier and earlier.name == name and earlier.base_url and not (is_set_today or chosen.judge_api_key_env):
            return earlier
        return super()._judge(name, config)

    def _narrow_ways(self, benchmark: str, wanted: Sequence[Wanted]) -> None:
        """Each model keeps the ways and conditions that it is wanted in, and some model has to take each."""
        kinds = {Wanted("", each.condition and plain(each.condition), each.told, each.model) for each in wanted}
        taken = set()
        for model, own in self._ways.items():
            kept: Ways = {}
            for way, name in ((way, name) for way, names in own[benchmark].items() for name in names):
                if covering := {kind for kind in kinds if kind.covers(name, way, model)}:
                    kept.setdefault(way, []).append(name)
                    taken |= covering
            own[benchmark] = kept or dict([*own[benchmark].items()][:1])  # in which it is then asked nothing
        for kind in sorted(kinds - taken, key=str):
            raise UsageError(
                f"Some of {self._choice.label} need --told {kind.told} under {kind.condition}, in which "
                f"{' and '.join(self._ways)} cannot be asked. Give --told or --condition to ask them another way."
            )

    def datasets(self) -> list[Dataset | BuildPlan]:
        return [*self._choice.wanted] or super().datasets()

    def _plan_on(self, datasets: Sequence[Dataset]) -> Plan:
        choice, label = self._choice, self._choice.label
        wanted = choice.wanted or {each: [*map(Wanted, each.items.column("item_id"))] for each in datasets}
        if choice.where is not None:
            met = selections.matching(datasets, choice.where)
            wanted = {d: [w for w in own if (d.benchmark, w.item_id) in met] for d, own in wanted.items()}
            label = f"{label or 'the items'} where {' '.join(choice.where.split())}"
        self.selection = {dataset.benchmark: own for dataset, own in wanted.items() if own}
        if not self.selection:
            raise UsageError(f"None of {choice.label} meets --where, so there is nothing to ask.")
        plan = super()._plan_on([each for each in datasets if each.benchmark in self.selection])
        self._warn_of_other_prompts()
        return plan.model_copy(update={"partial": label, "failed_in": choice.failed_in and choice.failed_in.run_id})

    def _warn_of_other_prompts(self) -> None:
        """A run records its prompts, and not the folder that they came from."""
        if source := self._choice.failed_in:
            before = source.prompts()
            changed = [
                f"{benchmark}/{name}.txt"
                for benchmark, own in self.prompts.items()
                for name, text in own.texts.items()
                if before[benchmark].texts.get(name, text) != text
            ]
            earlier = {spec.name: spec.system_prompt for spec in Plan.of(source).models}
            changed += [
                f"the system prompt of {spec.name}"
                for spec in self._models
                if earlier.get(spec.name, spec.system_prompt) != spec.system_prompt
            ]
            if changed:
                log.warning("These differ from run %s: %s.", source.run_id, ", ".join(changed))


def _settings_for(choice: Choice, settings: RunSettings) -> RunSettings:
    """With the benchmarks, conditions and ways that the items are wanted in."""
    if not choice.wanted:
        return settings
    every, names = [each for own in choice.wanted.values() for each in own], [each.benchmark for each in choice.wanted]
    unused = {
        name for each in settings.benchmarks or BUILT_IN for name in get_benchmark(each).options_type.model_fields
    }
    unused -= {name for each in names for name in get_benchmark(each).options_type.model_fields}
    changes = {
        "benchmarks": names,
        "conditions": list(dict.fromkeys(each.condition for each in every if each.condition)) or settings.conditions,
        "told": ["all"] if every[0].told else settings.told,
        "options": {name: value for name, value in settings.options.items() if name not in unused},
    }
    return settings.model_copy(update=changes)


def of_regression_set(lake: Lake, name: str) -> Choice:
    if not (datasets := regression_sets(lake, name)):
        known = {
            each["dataset"] for each in describe_datasets(lake) if each["current"] and each["origin"] == REGRESSION_SET
        }
        raise UsageError(
            f"{unknown('regression set', name, sorted(known))} `forwhom keep RUN --name {name}` makes one."
        )
    return Choice(f"the cases of the regression set {name!r}", {each: selections.cases_in(each) for each in datasets})


def _of_failures(source: RunFolder, dataset: str | None) -> Choice:
    """In today's version of each dataset if that has them all, so that a mended rubric counts."""
    plan, wanted = Plan.of_evaluation(source), dict[Dataset, Sequence[Wanted]]()
    source.require_whole()
    for benchmark, failed in selections.failures_of(source).items():
        old = plan.part(benchmark).dataset_in(source.lake)
        new = current_dataset(source.lake, benchmark, dataset or old.name)
        if new and (moved := selections.moved(failed, old, new)):
            wanted[new] = moved
        elif dataset in (None, old.name):
            wanted[old] = failed
        else:
            raise UsageError(
                f"The dataset {dataset!r} lacks items that failed in run {source.run_id}. Leave out --dataset."
            )
    if not wanted:
        unscored = " `forwhom resume` retries its unscored answers." if source.manifest().unscored else ""
        raise UsageError(f"Nothing failed in run {source.run_id}, so there is nothing to ask again.{unscored}")
    return Choice(f"the items that failed in run {source.run_id}", wanted, failed_in=source)


def _recorded_settings(source: RunFolder, config: Config) -> dict[str, Any]:
    plan, suite = Plan.of_evaluation(source), source.manifest().suite
    return plan.model_dump(include=_RECORDED) | {
        "suite": suite if suite in config.file.suites else None,
        "benchmarks": [part.name for part in plan.benchmarks],
        "models": [spec.name for spec in plan.models if can_ask_again(source)],
        "judge": plan.judge and plan.judge.name,
    }


def request_for(
    config: Config, lake: Lake, flags: Mapping[str, Any], failed: RunFolder | None = None, where: str | None = None
) -> RunRequest:
    """What `forwhom run` is asked for, which may be a whole run."""
    if where is not None:
        selections.check_condition(where)
    given = from_environment() | explicit(flags).model_dump(exclude_unset=True)
    if failed:
        settings = config.settings(_recorded_settings(failed, config) | given)
        parts = (part for part in Plan.of(failed).benchmarks if part.name in settings.benchmarks)
        options = {name: value for part in parts for name, value in part.options.items()}
        settings = settings.model_copy(update={"options": options | settings.options})
        if not settings.models:
            raise UsageError(f"Run {failed.run_id} has imported answers. Name the model to ask with --model.")
        choice = _of_failures(failed, given.get("dataset"))
    elif (settings := config.settings(flags)).dataset and regression_sets(lake, settings.dataset):
        choice = of_regression_set(lake, settings.dataset)
        if not settings.models and config.file.suites:
            settings = config.settings({**flags, "suite": config.suite_named(None)})
    elif where is None:
        return RunRequest(config, lake, settings)
    else:
        return PartialRequest(config, lake, settings, Choice(where=where))
    choice = replace(choice, wanted=_as_flags_say(choice, given, settings.models), where=where)
    return PartialRequest(config, lake, settings.model_copy(update={"limit": given.get("limit")}), choice)


def _as_flags_say(choice: Choice, given: Mapping[str, Any], models: Sequence[str]) -> dict[Dataset, list[Wanted]]:
    """A flag that names conditions, ways or other models has the same items asked with those."""
    own = {d: wanted for d, wanted in choice.wanted.items() if d.benchmark in given.get("benchmarks", [d.benchmark])}
    if not own:
        raise UsageError(f"None of {choice.label} is of {' or '.join(given['benchmarks'])}.")
    named = {group_of(plain(name)) for name in given.get("conditions", [])}
    own = {d: wanted for d, wanted in own.items() if named & {*get_benchmark(d.benchmark).conditions}} or own
    freed: dict[str, Any] = {
        field: None for field, flag in (("condition", "conditions"), ("told", "told")) if flag in given
    }
    if {*models} != {spec.name for spec in (Plan.of(choice.failed_in).models if choice.failed_in else [])}:
        freed["model"] = None
    return {dataset: list(dict.fromkeys(each._replace(**freed) for each in wanted)) for dataset, wanted in own.items()}
