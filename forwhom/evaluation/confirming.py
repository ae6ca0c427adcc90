"""Runs that ask some of a finished run's items again, with its models, prompts and judge."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from forwhom.config.models import check_callable
from forwhom.engine.record import new_run
from forwhom.evaluation.plan import Ask, Plan
from forwhom.evaluation.supplied_answers import copy_responses
from forwhom.evaluation.workload import ASKS
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.run_search import made_from
from forwhom.lake.runs import RunFolder, origin_of


def can_ask_again(run: RunFolder) -> bool:
    """Imported answers come from a model that forwhom cannot reach."""
    plan = Plan.of(run)
    return plan.judge is not None and all(spec.name in plan.benchmarks[0].decoding for spec in plan.models)


def confirming_runs(source: RunFolder) -> list[RunFolder]:
    """Oldest first."""
    return [RunFolder(source.lake, run.run_id) for run in made_from(source, RunKind.CONFIRM)]


def has_answers_to_come(run: RunFolder) -> bool:
    coverage = run.manifest().coverage
    return not coverage or any(why["status"] == "pending" for row in coverage for why in row["unscored_by_status"])


def confirming(
    source: RunFolder, asks: Sequence[Ask], pace: Mapping[str, Any], config: Path | None, **details: Any
) -> AbstractContextManager[RunFolder]:
    """A new run of these answers, for the flow to finish."""
    plan, benchmarks = Plan.of(source).moved_to(config), {ask.key.benchmark for ask in asks}
    parts = [part for part in plan.benchmarks if part.name in benchmarks]
    changes = {"kind": RunKind.CONFIRM, "benchmarks": parts, "sampling_offset": len(confirming_runs(source)) + 1}
    plan = plan.with_pace({**pace}).model_copy(update=changes | {"dask": None, "min_scored": 0.5, "is_sampled": False})
    check_callable(plan.called_models, plan.max_cost)

    def store_inputs(run: RunFolder) -> None:
        run.write(ASKS, [[*ask.key, ask.repeat - plan.repeats] for ask in asks])
        origin = RunFolder(source.lake, origin_of(source))
        for guide in filter(origin.has, (f"guides/{part.name}" for part in parts)):
            run.write(guide, origin.read(guide))

    manifest, prompts = source.manifest(), source.prompts()
    details |= {"suite": manifest.suite, "source_run_id": source.run_id, "adaptations": manifest.adaptations}
    return new_run(source.lake, plan, {part.name: prompts[part.name] for part in parts}, store_inputs, **details)


def judged_again(
    further: RunFolder, rejudged: RunFolder, pace: Mapping[str, Any], **details: Any
) -> AbstractContextManager[RunFolder]:
    """A new run that gives a rejudged run these further answers of its original, for its own judge to score."""
    plan, prompts = Plan.of(rejudged), rejudged.prompts()
    parts = [plan.part(part.name) for part in Plan.of(further).benchmarks]
    changes = {"is_copy": True, "min_scored": 0, "judge": plan.judge, "benchmarks": parts, "no_cache": True}
    plan = Plan.of(further).model_copy(update=changes).with_pace({**pace})
    details |= {"suite": rejudged.manifest().suite, "source_run_id": rejudged.run_id, "copy_of": further.run_id}
    own = {part.name: prompts[part.name] for part in parts}
    return new_run(rejudged.lake, plan, own, partial(copy_responses, further), **details)
