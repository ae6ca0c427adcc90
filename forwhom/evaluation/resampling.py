"""Choosing a run's first sample, and changing it, so that the flow asks the items that are new to it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from forwhom.evaluation.confirming import confirming_runs
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.samples import SAMPLE, Pools, Sample
from forwhom.evaluation.workload import Shard, Workload, workloads
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import SHARED, RunFolder
from forwhom.lake.tables import Row
from forwhom.stats.looks import next_size

Samples = Mapping[str, Sample]  # by benchmark

EARLIER_SAMPLE = "earlier-sample"  # the run's document that holds its samples as they were before it last grew
_PAID_ELSEWHERE = {"cached": True, "cost": 0.0, "budgeted": 0.0, "attempts": 0}


def pools_of(workload: Workload, start: int = 0, *, beyond_limit: bool = False) -> Pools:
    """Headlines with items of their own, as U-SafeBench's two have, can each be asked as far as it needs."""
    plan, part, benchmark = workload.plan, workload.part, workload.benchmark
    changes: dict[str, Any] = {"is_sampled": False} | ({"limit": None} if beyond_limit else {})
    whole = Workload(workload.run, plan.model_copy(update=changes), part)
    first, *others = benchmark.score_rules.gating.grouped or benchmark.score_rules.gating.headlines[:1]
    if not others or part.has_other_ways:
        return {first: _from(start, whole.column("item_id"))}
    pools = defaultdict(list)
    for item in (item for shard in whole.shards(0) for item in whole.items_of(shard).values()):
        pools[benchmark.score_names(item, part.conditions[0])[0]].append(item.item_id)
    return {name: _from(start, own) for name, own in pools.items()}


def _from(start: int, order: list[str]) -> list[str]:
    """Any stretch of a run's order is a fair sample, also where it goes round the end."""
    start %= len(order) or 1
    return order[start:] + order[:start]


def first_sample(workload: Workload, start: int) -> Sample:
    asked = [item_id for own in pools_of(workload, start).values() for item_id in own[: next_size(0, len(own))]]
    return Sample(asked=asked, start=start).placed(workload.column("item_id"))


def samples_of(run: RunFolder) -> dict[str, Sample]:
    """A run that has none asks all of its plan."""
    return {
        name: each.sample or Sample(asked=each.column("item_id"), reach=len(each.column("item_id")))
        for name, each in workloads(run, Plan.of(run)).items()
    }


def leaves_items_out(workload: Workload, sample: Sample) -> bool:
    return not {*workload.column("item_id")} - {*sample.added} <= {*sample.asked}


def write_samples(run: RunFolder, samples: Samples, document: str = SAMPLE) -> None:
    run.write(document, {name: each.model_dump() for name, each in samples.items()})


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


def grow(run: RunFolder, items: Mapping[str, Iterable[str]]) -> None:
    """Have it ask these items of each benchmark too. What its confirming runs asked of them is not paid for again."""
    write_samples(run, before := samples_of(run), EARLIER_SAMPLE)
    grown = {name: sample.with_items(items.get(name, [])) for name, sample in before.items()}
    for name, workload in workloads(run, Plan.of(run)).items():
        for journal, rows in _calls_made_elsewhere(workload, {*grown[name].asked} - {*before[name].asked}):
            log = run.call_log(journal)
            for row in rows:  # under the same ids, so that doing it twice adds none twice
                log.append(row | _PAID_ELSEWHERE | {"run_id": run.run_id, "finished_at": str(row["finished_at"])})
            log.compact()
    resample(run, grown)


def shrink_back(run: RunFolder) -> None:
    """Undo the last `grow`."""
    resample(run, {name: Sample.model_validate(each) for name, each in run.read(EARLIER_SAMPLE).items()})


def is_short_of_its_plan(run: RunFolder) -> bool:
    """Whether a resume asks the rest. One that has lost files only mends those."""
    manifest = run.manifest()
    has_ended = manifest.status == RunStatus.COMPLETED and not manifest.kind.is_given_its_answers
    return has_ended and manifest.stopped_early and not run.lost_files()


def items_left(run: RunFolder) -> dict[str, list[str]]:
    """By benchmark, those of its plan that it has not asked."""
    asked = {name: {*sample.asked} for name, sample in samples_of(run).items()}
    own = workloads(run, Plan.of(run))
    return {name: [each for each in own[name].column("item_id") if each not in asked[name]] for name in own}


def _calls_made_elsewhere(workload: Workload, item_ids: Collection[str]) -> Iterator[tuple[str, list[Row]]]:
    """By the journal of the run that would have made them."""
    numbers = {item_id: number for item_id, number in workload.shard_numbers().items() if item_id in item_ids}
    repeats, found = workload.plan.repeats, defaultdict[str, list[Row]](list)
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
