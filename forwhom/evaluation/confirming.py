"""Runs that ask some of a finished run's items again, with its models, prompts and judge."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from forwhom.config.models import check_callable
from forwhom.engine.record import new_run, reopen
from forwhom.engine.usage import budgeted
from forwhom.evaluation.plan import Ask, Plan
from forwhom.lake.run_search import made_from
from forwhom.lake.runs import CONFIRM, RunFolder, origin_of


def can_ask_again(run: RunFolder) -> bool:
    """Imported answers come from a model that forwhom cannot reach."""
    plan = Plan.of(run)
    return plan.judge is not None and all(spec.name in plan.benchmarks[0].decoding for spec in plan.models)


def confirming_runs(source: RunFolder) -> list[RunFolder]:
    """Oldest first."""
    return [RunFolder(source.lake, run["run_id"]) for run in made_from(source, CONFIRM)]


def _has_answers_to_come(run: RunFolder) -> bool:
    coverage = run.manifest()["coverage"]
    return not coverage or any(why["status"] == "pending" for row in coverage for why in row["unscored_by_status"])


@contextmanager
def confirming(source: RunFolder, asks: Sequence[Ask], max_cost: float | None) -> Iterator[RunFolder]:
    """Yields a run for the flow to finish. One that was left unfinished comes first, as it may hold these answers."""
    earlier, plan = confirming_runs(source), Plan.of(source)
    parts = [part for part in plan.benchmarks if any(ask.benchmark == part.name for ask in asks)]
    changes = {"kind": CONFIRM, "benchmarks": parts, "sampling_offset": len(earlier) + 1, "max_cost": max_cost}
    plan = plan.model_copy(update=changes | {"dask": None, "min_scored": 0.5, "is_sampled": False})
    check_callable(plan.called_models, max_cost)
    if run := next((each for each in earlier if _has_answers_to_come(each)), None):
        with run.held():
            reopen(run, Plan.of(run).with_pace({"max_cost": None if max_cost is None else budgeted(run) + max_cost}))
            yield run
        return

    def store_inputs(run: RunFolder) -> None:
        run.write("asks", asks)
        origin = RunFolder(source.lake, origin_of(source))
        for guide in filter(origin.has, (f"guides/{part.name}" for part in parts)):
            run.write(guide, origin.read(guide))

    manifest, prompts = source.manifest(), source.prompts()
    details = {"suite": manifest["suite"], "source_run_id": source.run_id, "adaptations": manifest["adaptations"]}
    with new_run(source.lake, plan, {part.name: prompts[part.name] for part in parts}, store_inputs, **details) as run:
        yield run
