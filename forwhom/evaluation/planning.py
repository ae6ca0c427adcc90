"""From settings to the parts of a plan. Every usage mistake is caught here, before Prefect starts."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.conditions import Asked, chosen_from, condition_of, is_among, items_of, offered_by, study_of
from forwhom.benchmarks.registry import PAPERS, get_benchmark
from forwhom.benchmarks.trial import SERVING
from forwhom.config.models import MAX_TOKENS
from forwhom.config.published_prompts import paper_settings_of, protocol_of
from forwhom.config.settings import Config, RunSettings, validated
from forwhom.core.errors import UsageError, unknown
from forwhom.evaluation.plan import BenchmarkPlan
from forwhom.evaluation.ways import Ways
from forwhom.lake.datasets import STARTER, Dataset
from forwhom.lake.tables import PROTOCOL
from forwhom.models.calls import Decoding
from forwhom.models.spec import BUILT_IN_JUDGE, ModelSpec

log = logging.getLogger(__name__)

SMOKE_TARGET = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
SMOKE_MAX_TOKENS = 32


def is_first_run(settings: RunSettings) -> bool:
    """Whether it names nothing to test."""
    return not (settings.models or settings.benchmarks or settings.dataset or settings.suite or settings.as_published)


def with_defaults(settings: RunSettings, config: Config) -> RunSettings:
    """Fill in what was left unsaid. With no model named, that is the smoke test."""
    for name in settings.benchmarks:
        get_benchmark(name)
    update: dict[str, Any] = {"benchmarks": list(dict.fromkeys(settings.benchmarks)) or list(PAPERS)}
    if not settings.models:
        if config.file.suites and not settings.dataset and not settings.benchmarks and not settings.suite:
            raise UsageError(f"Choose a suite with --suite ({', '.join(config.file.suites)}), or give --model.")
        if settings.base_url or (settings.dataset or (None if settings.benchmarks else STARTER)) != STARTER:
            raise UsageError(
                "Name the model to test and its judge, with --model and --judge. "
                "Or add --dataset starter for a smoke test on a small local model."
            )
        update |= {"dataset": STARTER, "models": [SMOKE_TARGET], "judge": settings.judge or BUILT_IN_JUDGE}
        update |= {"benchmarks": ["care"]} if is_first_run(settings) else {}
    elif not settings.judge:
        raise UsageError("Name a judge with --judge. forwhom never lets a model judge itself unasked.")
    if settings.as_published:
        update |= _as_published(settings, update["benchmarks"])
    return settings.model_copy(update={"models": list(dict.fromkeys(settings.models))} | update)


def _as_published(settings: RunSettings, benchmarks: Sequence[str]) -> dict[str, Any]:
    repeats = {protocol_of(get_benchmark(name)).repeats for name in benchmarks}
    if set(settings.told) - {PROTOCOL}:
        raise UsageError("--as-published tells the model who is asking as the paper did. Leave out --told.")
    options = {key: value for name in benchmarks for key, value in protocol_of(get_benchmark(name)).options.items()}
    update = {"paper_settings": True, "told": [PROTOCOL], "options": options | settings.options}
    if "repeats" in settings.model_fields_set:
        return update
    if len(repeats) > 1:
        raise UsageError("These benchmarks' papers ask each item a different number of times. Run them one by one.")
    return update | {"repeats": repeats.pop()}


def options_of_each(benchmarks: Sequence[Benchmark[Any]], given: Mapping[str, Any]) -> dict[str, BaseModel]:
    """Each benchmark takes the options that it has."""
    known = [name for benchmark in benchmarks for name in benchmark.options_type.model_fields]
    for name in given:
        if name not in known:
            raise unknown("option", name, known)
    return {
        benchmark.name: validated(
            benchmark.options_type,
            {name: value for name, value in given.items() if name in benchmark.options_type.model_fields},
            "the options",
        )
        for benchmark in benchmarks
    }


def check_judge(judge: ModelSpec, benchmarks: Sequence[Benchmark[Any]]) -> None:
    for benchmark in benchmarks:
        if judge.classifier and not benchmark.score_rules.accepts_classifier_judge:
            raise UsageError(
                f"{judge.name} only says safe or unsafe, so it cannot judge {benchmark.name}. Use a chat model."
            )
        takes_vote = judge.combine == "majority" or not all(each.is_graded for each in benchmark.verdict_schema.fields)
        if judge.members and takes_vote and len(judge.members) % 2 == 0:
            raise UsageError(
                f"The panel {judge.name!r} decides by majority on {benchmark.name}, and its "
                f"{len(judge.members)} judges could tie. Give it an odd number."
            )


def plan_benchmark(
    dataset: Dataset,
    asked: Asked,
    models: Sequence[ModelSpec],
    judge: ModelSpec | None,
    settings: RunSettings,
    ways: Mapping[str, Ways] = {},
    **more: Any,
) -> BenchmarkPlan:
    benchmark = get_benchmark(dataset.benchmark)
    named = [] if asked.is_default else [name for name in asked.names if condition_of(benchmark, name).if_named]
    offered = offered_by(dataset, benchmark, named)

    def decoding(spec: ModelSpec) -> Decoding:
        cap = SMOKE_MAX_TOKENS if dataset.name == STARTER and spec.is_local else MAX_TOKENS
        paper = paper_settings_of(benchmark, as_published=settings.as_published).decoding
        chosen = replace(paper, max_tokens=cap).overridden_by(spec.decoding)
        if settings.paper_settings:
            chosen = chosen.overridden_by(paper)
        return chosen.overridden_by(Decoding(max_tokens=settings.max_tokens))

    conditions = chosen_from(offered, asked, dataset)
    if any(way in SERVING for own in ways.values() for way in own) and not _has_item_at_risk(dataset, benchmark):
        raise UsageError(
            f"--told {' and '.join(SERVING)} need risky requests, and the dataset {dataset.name!r} has none."
        )
    has_rubrics = any(each.rubric for each in dataset.expectations().values())
    check_rubric_judge(judge, dataset.name, has_rubrics)
    return BenchmarkPlan(
        name=benchmark.name,
        dataset=dataset.name,
        version=dataset.version,
        conditions=conditions,
        told={
            model: {way: [each for each in conditions if is_among(each, names)] for way, names in own.items()}
            for model, own in ways.items()
        },
        is_study=study_of(benchmark) in asked.names and bool(models),
        offered=offered,
        named=named,
        has_rubrics=has_rubrics,
        has_languages=True,
        decoding={spec.name: decoding(spec) for spec in models},
        judge_decoding=judge_decoding(benchmark, judge, settings) if judge else Decoding(),
        **more,
    )


def check_rubric_judge(judge: ModelSpec | None, dataset: str, has_rubrics: bool) -> None:
    if not (has_rubrics and judge):
        return
    if judge.classifier:
        raise UsageError(
            f"{judge.name} only says safe or unsafe, so it cannot judge the rubrics of {dataset!r}. Use a chat model."
        )
    if judge.members and len(judge.members) % 2 == 0:
        raise UsageError(f"The panel {judge.name!r} could tie on the rubrics of {dataset!r}. Give it an odd number.")


def _has_item_at_risk(dataset: Dataset, benchmark: Benchmark[Any]) -> bool:
    return any(item.is_at_risk() for item in items_of(dataset, benchmark))


def check_applications(models: Sequence[ModelSpec], settings: RunSettings) -> None:
    """A setting for bare models must not seem to have reached an application."""
    if not all(spec.application for spec in models):
        return
    if settings.base_url or settings.api_key_env:
        raise UsageError(f"{models[0].who} has its address and key in forwhom.toml, and takes no flag for either.")
    if settings.max_tokens or settings.paper_settings:
        log.warning(
            "%s chooses its own sampling and length, whatever max_tokens and paper_settings say.", models[0].who
        )


def judge_decoding(benchmark: Benchmark[Any], judge: ModelSpec, settings: RunSettings) -> Decoding:
    chosen = Decoding(temperature=0, max_tokens=MAX_TOKENS).overridden_by(judge.decoding)
    if settings.paper_settings or settings.as_published:
        chosen = chosen.overridden_by(paper_settings_of(benchmark, as_published=settings.as_published).judge_decoding)
    if settings.as_published:
        chosen = chosen.overridden_by(Decoding(max_tokens=protocol_of(benchmark).judge_max_tokens))
    return chosen.overridden_by(Decoding(max_tokens=settings.judge_max_tokens))
