"""Choosing a run's first sample, and changing it, so that the flow asks the items that are new to it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from forwhom.evaluation.confirming import confirming_runs
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.samples import SAMPLE, Pools, Sample
from forwhom.evaluation.workload import Shard, Workload, workloads
from forwhom.lake.runs import SHARED, RunFolder
from forwhom.lake.tables import Row

Samples = Mapping[str, Sample]  # by benchmark

_PAID_ELSEWHERE = {"cached": True, "cost": 0.0, "budgeted": 0.0, "attempts": 0}


def pools_of(workload: Workload, *, beyond_limit: bool = False) -> Pools:
    """Headlines with items of their own, as U-SafeBench's two have, can each be asked as far as it needs."""
    plan, part, benchmark = workload.plan, workload.part, workload.benchmark
    changes: dict[str, Any] = {"is_sampled": False} | ({"limit": None} if beyond_limit else {})
    whole = Workload(workload.run, plan.model_copy(update=changes), part)
    first, *others = benchmark.score_rules.gating.grouped or benchmark.score_rules.gating.headlines[:1]
    if not others or part.has_other_ways:
        return {first: whole.column("item_id")}
    pools = defaultdict(list)
    for item in (item for shard in whole.shards(0) for item in whole.items_of(shard).values()):
        pools[benchmark.score_names(item, part.conditions[0])[0]].append(item.item_id)
    return dict(pools)


def first_sample(workload: Workload) -> Sample:
    pools = pools_of(workload)
    return Sample().grown(pools, pools).placed(workload.column("item_id"))


def samples_of(run: RunFolder) -> dict[str, Sample]:
    """A run that has none asks all of its plan."""
    return {
        name: each.sample or Sample(asked=each.column("item_id"), reach=len(each.column("item_id")))
        for name, each in workloads(run, Plan.of(run)).items()
    }


def leaves_items_out(workload: Workload, sample: Sample) -> bool:
    return not {*workload.column("item_id")} - {*sample.added} <= {*sample.asked}


def write_samples(run: RunFolder, samples: Samples) -> None:
    run.write(SAMPLE, {name: each.model_dump() for name, each in samples.items()})


def resample(run: RunFolder, samples: Samples) -> None:
    """The caller holds the run's lock, and has reopened it."""
    plan, before, placed, is_short = Plan.of(run), samples_of(run), dict[str, Sample](), False
    for name, workload in workloads(run, plan).items():
        kept = before[name].model_dump(include={"added", "reach"})
        placed[name] = samples[name].model_copy(update=kept).placed(workload.column("item_id"))
        is_short |= leaves_items_out(workload, placed[name])
        numbers = workload.shard_numbers(placed[name].added[len(before[name].added) :])
        for number in {numbers[item_id] for item_id in {*placed[name].asked} ^ {*before[name].asked}}:
            for model in range(len(plan.models)):
                run.mark(Shard(name, model, number).name, None)
    if is_short:  # first, so that a kill cannot leave a sample that passes for the whole
        run.update(stopped_early=True)
    write_samples(run, placed)
    run.update(plan=plan.model_copy(update={"is_sampled": True}).model_dump(mode="json"), stopped_early=is_short)


def complete(run: RunFolder) -> None:
    """Have it ask all of its plan. What was asked to guard its groups is not paid for again."""
    own = workloads(run, Plan.of(run))
    for workload in own.values():
        for journal, rows in _guards_calls(workload):
            log = run.call_log(journal)
            for row in rows:  # under the same ids, so that doing it twice adds none twice
                log.append(row | _PAID_ELSEWHERE | {"run_id": run.run_id, "finished_at": str(row["finished_at"])})
            log.compact()
    resample(run, {name: sample.completed(pools_of(own[name])) for name, sample in samples_of(run).items()})


def _guards_calls(workload: Workload) -> Iterator[tuple[str, list[Row]]]:
    """By the journal of the run that would have made them."""
    numbers, repeats, found = workload.shard_numbers(), workload.plan.repeats, defaultdict[str, list[Row]](list)
    for guards in confirming_runs(workload.run):
        for log in guards.call_logs():
            log.compact()
        for model in range(len(workload.plan.models)):
            lane = Shard(workload.part.name, model, 0)
            for table in (each for each in guards.tables("calls") if each.name.startswith(lane.prefix)):
                for row in (row for row in table.rows() if row["sample"] < repeats and row["item_id"] in numbers):
                    own = Shard(lane.benchmark, model, numbers[row["item_id"]])
                    found[table.name if table.name.endswith(SHARED) else own.name].append(row)
    yield from found.items()
