"""A night's run as a sample that grows, within the night's cap."""

import polars as pl

from forwhom.analysis.comparison.compare import Comparer
from forwhom.analysis.comparison.verdicts import INCONCLUSIVE, REGRESSED
from forwhom.core.text import counted, dollars
from forwhom.engine.usage import budgeted
from forwhom.evaluation.confirming import confirming_runs
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.resampling import Samples, pools_of, samples_of
from forwhom.evaluation.samples import Pools
from forwhom.evaluation.score_tables import item_keys
from forwhom.evaluation.workload import Workload, workloads
from forwhom.lake.runs import RunFolder
from forwhom.nights import floors, looks
from forwhom.nights.night import Night

SPARE = 0.8  # of what is left of the cap, the part that one look may use. Asking again about a group needs the rest
LEAST_GROWTH = 0.1


def may_stop_early(night: Night) -> bool:
    if night.suite.stop_early and night.suite.group_floors:
        night.note("stop_early has no effect on this suite, since group_floors need every item of every group.")
    return night.suite.stop_early and not night.suite.group_floors and night.baseline is not None


def next_samples(night: Night, comparer: Comparer) -> Samples | None:
    """None once the verdict is sure, or more items cannot be had."""
    run = comparer.new.run
    is_short = run.manifest()["stopped_early"]
    doubts = looks.doubts(comparer.figures, is_short=is_short)
    if is_short and not any(row["verdict"] == REGRESSED for row in comparer.figures):
        near = floors.unsettled(night.suite.floors, run.metric_rows())
        doubts += [looks.Doubt(row["benchmark"], row["metric"]) for row in near]
    if not doubts:
        return None
    samples, own = samples_of(run), workloads(run, Plan.of(run))
    growing: dict[str, tuple[Pools, set[str]]] = {}
    for name in {doubt.benchmark for doubt in doubts}:
        metrics = [doubt.metric for doubt in doubts if doubt.benchmark == name]
        planned = pools_of(own[name])
        for pools in (planned, _with_baselines_others(planned, own[name], comparer)):
            if headlines := looks.to_grow(samples[name].grown(pools, []).sizes, metrics):
                growing[name] = pools, headlines
                break
    if not growing:
        _note_too_small(night, comparer)
        return None

    def grown(share: float) -> Samples:
        return samples | {name: samples[name].grown(*each, share) for name, each in growing.items()}

    share = _affordable(night, run, _size(grown(1)) / _size(samples) - 1)
    if share < 1 and _size(grown(share)) < _size(samples) * (1 + LEAST_GROWTH):
        note_cap(night)
        return None
    return grown(share)


def _size(samples: Samples) -> int:
    return sum(len(each.asked) for each in samples.values())


def _affordable(night: Night, run: RunFolder, growth: float) -> float:
    """The share of a look that the cap allows, at the run's cost per item so far."""
    left, cost = night.settings.max_cost, budgeted(run) * growth
    return 1.0 if left is None or cost <= SPARE * left else SPARE * left / cost


def can_pay_for_all(night: Night, run: RunFolder) -> bool:
    return _affordable(night, run, _planned(run) / _size(samples_of(run)) - 1) == 1


def _planned(run: RunFolder) -> int:
    own = workloads(run, Plan.of(run)).values()
    return sum(len(each.column("item_id")) - len(each.sample.added if each.sample else []) for each in own)


def _with_baselines_others(planned: Pools, workload: Workload, comparer: Comparer) -> Pools:
    """After the items within the limit, those beyond it that the baseline has scores for."""
    if not workload.plan.limit:
        return planned
    sides = [each.base.frame for each in comparer.pairings if each.benchmark.name == workload.part.name]
    scored = pl.concat(side.drop_nulls("value").select("content") for side in sides)
    others = {*item_keys(workload).join(scored, "content", how="semi")["item_id"]}
    others -= {item_id for own in planned.values() for item_id in own}
    return {
        name: [*planned.get(name, []), *(item_id for item_id in own if item_id in others)]
        for name, own in pools_of(workload, beyond_limit=True).items()
    }


def note_cap(night: Night) -> None:
    night.lacks_items = True
    night.note(f"The verdict needs more items than the night's cap of {dollars(night.request.settings.max_cost)} buys.")


def _note_too_small(night: Night, comparer: Comparer) -> None:
    base = comparer.base.plan
    if base.limit and any(row["verdict"] == INCONCLUSIVE and row["items_needed"] for row in comparer.figures):
        night.note(
            f"The baseline has only {counted(base.limit, 'item')} of each benchmark, so the night could not go on "
            "asking. Pin a larger run, and a night then asks beyond its limit whenever it needs to. "
            "`forwhom nightly --dry-run` says how large."
        )


def note_size(night: Night) -> None:
    """What stopping early saved, or what going on added."""
    run = night.run
    if run is None or not Plan.of(run).is_sampled or run.manifest()["status"] != "completed":
        return
    samples, planned, parts = samples_of(run), _planned(run), [run, *confirming_runs(run)]
    if not run.manifest()["stopped_early"]:
        if _size(samples) > planned:
            night.note(f"{counted(planned, 'item')} could not decide it, so the night asked {_size(samples):,}.")
        return
    # A whole night is taken to cost as much for each item as this one's sample did.
    manifests, whole = [each.manifest() for each in parts], planned / _size(samples)
    calls = [sum(row["calls"] for row in each["usage"] or []) for each in manifests]
    costs = [each["cost"] for each in manifests]
    night.record["saved_calls"] = saved = max(round(calls[0] * whole) - sum(calls), 0)
    if None not in costs:
        night.record["saved_cost"] = max((costs[0] or 0) * whole - sum(filter(None, costs)), 0)
    money = f" and {dollars(night.record['saved_cost'])}" if night.record["saved_cost"] else ""
    others = {row for each in parts[1:] for row in each.frame("responses", ["benchmark", "item_id"]).iter_rows()}
    more = len(others - {(name, item_id) for name, sample in samples.items() for item_id in sample.asked})
    night.note(
        f"The night stopped early, after {_size(samples):,} of {counted(planned, 'item')}"
        f"{f' and {more:,} more for groups and must-pass cases' if more else ''}. "
        f"That saved about {counted(saved, 'call')}{money}."
    )
