"""From a run that is asked for, or a rejudging, to one that is recorded and ready for the flow."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.conditions import asked_of_each, needs_of, study_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import CHECK_RATES
from forwhom.benchmarks.ways import CHECKS
from forwhom.config.models import assistant_spec, check_callable, judge_spec, target_spec
from forwhom.config.new_lake import create_lake
from forwhom.config.prompts import prompts_for
from forwhom.config.settings import Config, RunSettings
from forwhom.core.errors import ForwhomError, UsageError
from forwhom.dataset.build_plan import BuildPlan, find_dataset
from forwhom.engine.plan import PACE
from forwhom.engine.record import new_run
from forwhom.evaluation import planning
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.resampling import first_sample, leaves_items_out, write_samples
from forwhom.evaluation.studies import find_study
from forwhom.evaluation.supplied_answers import copy_responses
from forwhom.evaluation.ways import ways_of_each
from forwhom.evaluation.workload import WANTED, Selection, Workload
from forwhom.lake.datasets import Dataset
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder, origin_of
from forwhom.models.backends.weights import is_fine_tuned
from forwhom.models.spec import BUILT_IN_JUDGE, ModelSpec

log = logging.getLogger(__name__)

# A plan takes each setting that it has a field for, except those that it holds in full, and not by name.
_COPIED = (Plan.model_fields.keys() & RunSettings.model_fields.keys()) - {"models", "judge", "benchmarks"}


class RunRequest:
    """A run that is asked for. Making one checks all that can be checked without its datasets."""

    selection: Selection | None = None  # a partial run's, once it is planned

    def __init__(self, config: Config, lake: Lake, settings: RunSettings) -> None:
        self.lake = lake
        self.settings = chosen = planning.with_defaults(settings, config)
        self._benchmarks = selected = [get_benchmark(name) for name in chosen.benchmarks]
        self._asked = asked_of_each(selected, chosen.conditions)
        self._options = planning.options_of_each(selected, chosen.options)
        self._models = [self._model(name, config) for name in chosen.models]
        if chosen.tools and not any(each.judges_actions for each in selected):
            log.warning("Only `care` gives a model tools, so they have no effect here.")
        planning.check_applications(self._models, chosen)
        self._ways = {spec.name: ways_of_each(selected, self._asked, spec, chosen.told) for spec in self._models}
        self.judge = self._judge(chosen.judge or "", config)
        if planning.is_first_run(settings):  # which has to fit any laptop
            self._models = [spec.changed(lambda _: {"quantized": True}) for spec in self._models]
            self.judge = self.judge.changed(lambda spec: {"quantized": spec.model == BUILT_IN_JUDGE})
        self.prompts = prompts_for(selected, chosen, self.judge)
        self._parts = {each.name: self._needs(each, config) for each in selected}
        planning.check_judge(self.judge, selected)
        assisting = [spec for part in self._parts.values() for spec in (part["encoder"], part["helper"]) if spec]
        check_callable([*self._models, self.judge, *assisting], chosen.max_cost)

    def _model(self, name: str, config: Config) -> ModelSpec:
        return target_spec(name, config, self.settings)

    def _judge(self, name: str, config: Config) -> ModelSpec:
        return judge_spec(name, config, self.settings)

    def _needs(self, benchmark: Benchmark[Any], config: Config) -> dict[str, Any]:
        """What its conditions call for, as fields of its plan."""
        options, conditions = self._options[benchmark.name], self._asked[benchmark.name].names
        batched = [spec.name for spec in (*self._models, *self.judge.called) if spec.batch]
        if batched and (study := study_of(benchmark)) in conditions:
            raise UsageError(
                f"A {study} makes hundreds of calls one after another, and in a batch each could take a day. "
                f"Use {batched[0]!r} without `batch`."
            )
        needs = needs_of(benchmark, conditions, options)
        helper = needs.helper and assistant_spec(needs.helper, config, self.settings)
        training = benchmark.data_layout.training
        if helper and training and training.tuned_option and is_fine_tuned(helper):
            options = options.model_copy(update={training.tuned_option: True})
        return {
            "guide_run_id": needs.guide and find_study(self.lake, benchmark, needs.guide).run_id,
            "encoder": needs.encoder and assistant_spec(needs.encoder, config, self.settings),
            "helper": helper,
            "options": options.model_dump(mode="json"),
        }

    @property
    def conditions(self) -> dict[str, Sequence[str]]:
        return {benchmark: asked.names for benchmark, asked in self._asked.items()}

    @property
    def check_rates(self) -> set[str]:
        """The figures that it will have on what an application knows."""
        told = (
            way for spec in self._models if spec.application for own in self._ways[spec.name].values() for way in own
        )
        return {CHECK_RATES[CHECKS[way]] for way in told if way in CHECKS}

    def datasets(self) -> list[Dataset | BuildPlan]:
        name, mirror = self.settings.dataset, self.settings.mirror
        return [find_dataset(self.lake, each, name, self._asked[each.name].names, mirror) for each in self._benchmarks]

    def plan(self, build: Callable[[Lake, BuildPlan], Dataset]) -> Plan:
        wanted = self.datasets()
        create_lake(self.lake)
        return self._plan_on([each if isinstance(each, Dataset) else build(self.lake, each) for each in wanted])

    def _plan_on(self, datasets: Sequence[Dataset]) -> Plan:
        parts = [
            planning.plan_benchmark(
                each,
                self._asked[each.benchmark],
                [*filter(None, [self._parts[each.benchmark]["helper"]]), *self._models],
                self.judge,
                self.settings,
                {model: ways[each.benchmark] for model, ways in self._ways.items()},
                **self._parts[each.benchmark],
            )
            for each in datasets
        ]
        settings = self.settings.model_dump(include=_COPIED)
        return Plan(kind=RunKind.RUN, models=self._models, judge=self.judge, benchmarks=parts, order="fair", **settings)

    def new_run(self, plan: Plan, sample_start: int | None = None, **details: Any) -> AbstractContextManager[RunFolder]:
        """With `sample_start`, it asks only the items of a first look, from that place in its order."""
        planned = {workload.part.name: workload for workload in self.workloads(plan)}
        # Before there is a run, since a study may turn out to be of no use.
        guides = {name: workload.guide for name, workload in planned.items()}
        samples = {n: first_sample(each, sample_start) for n, each in planned.items() if sample_start is not None}
        is_short = any(leaves_items_out(planned[name], sample) for name, sample in samples.items())
        plan = plan.model_copy(update={"is_sampled": is_short})

        def store_inputs(run: RunFolder) -> None:
            if is_short:
                write_samples(run, samples)
            if self.selection:
                run.write(WANTED, self.selection)
            for benchmark, guide in guides.items():
                if guide:
                    run.write(f"guides/{benchmark}", guide.entries)

        prompts = {part.name: self.prompts[part.name] for part in plan.benchmarks}
        details |= {"suite": self.settings.suite, "partial": plan.partial, "stopped_early": is_short}
        return new_run(self.lake, plan, prompts, store_inputs, **details)

    def workloads(self, plan: Plan) -> list[Workload]:
        """Of the run before it is recorded."""
        return [Workload(RunFolder(self.lake, "planned"), plan, part, self.selection) for part in plan.benchmarks]


@contextmanager
def rejudging(
    source: RunFolder, judge: str, config: Config, settings: RunSettings, **details: Any
) -> Iterator[RunFolder]:
    """A new run with the source's responses and the prompts that got them, and today's judge prompts."""
    earlier = Plan.of_evaluation(source)
    selected = [get_benchmark(part.name) for part in earlier.benchmarks]
    spec = judge_spec(judge, config, settings)
    prompts = source.prompts()
    if earlier.as_published and not settings.prompts and all(each.is_as_written("judge") for each in prompts.values()):
        settings = settings.model_copy(update={"as_published": True})
    else:
        todays = prompts_for(selected, settings, spec, asking=False)
        # A suite says what its policy is. A command that names none keeps the run's.
        prompts = {name: todays[name].after(own, keeps_policy=not settings.suite) for name, own in prompts.items()}
    planning.check_judge(spec, selected)
    for part in earlier.benchmarks:
        planning.check_rubric_judge(spec, part.dataset, part.has_rubrics)
    check_callable([spec], settings.max_cost)
    parts = [
        part.model_copy(update={"judge_decoding": planning.judge_decoding(benchmark, spec, settings)})
        for part, benchmark in zip(earlier.benchmarks, selected, strict=True)
    ]
    changes = {"kind": RunKind.REJUDGE, "judge": spec, "benchmarks": parts, "no_cache": True}
    is_imported = not earlier.benchmarks[0].decoding
    changes["as_published"] = settings.as_published if is_imported else earlier.as_published
    plan = earlier.model_copy(update=changes | settings.model_dump(include=set(PACE)))
    details |= {
        "suite": source.manifest().suite,
        "source_run_id": source.run_id,
        "origin_run_id": origin_of(source),
        "partial": earlier.partial,
        "stopped_early": source.manifest().stopped_early,
    }
    with ExitStack() as stack:
        with source.held():
            source.require_whole()
            if not source.tables("responses"):
                raise ForwhomError(f"Run {source.run_id} has no responses yet. Run `forwhom resume {source.run_id}`.")
            run = stack.enter_context(new_run(source.lake, plan, prompts, partial(copy_responses, source), **details))
        yield run
