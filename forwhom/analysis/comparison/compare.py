"""Comparing two runs: which scores are paired, the verdict, and the record of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import cast

import polars as pl

from forwhom.analysis.comparison import sampled, verdicts
from forwhom.analysis.comparison.comparability import (
    JudgeIdentity,
    check_prompt_difference,
    drift_since,
    one_sided_overrules,
    other_differences,
    partial_runs,
    require_same_wording,
)
from forwhom.analysis.comparison.pairing import Pairing, as_condition
from forwhom.analysis.groups.confirmation import AnswerKey, further_answers
from forwhom.analysis.groups.gate import SUSPECT, UNGUARDED, GroupGate
from forwhom.analysis.groups.groupings import Groupings
from forwhom.analysis.groups.wording import told_text
from forwhom.analysis.groups.worst import LARGEST_UNGUARDED, without_guard
from forwhom.analysis.summary import SMOKE_TEST
from forwhom.analysis.wording import base_side, caveat, doubted, leak_warnings
from forwhom.benchmarks.figures import ScoreTable, group_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.trial import SERVING
from forwhom.core.clock import new_id, now
from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import counted
from forwhom.evaluation.confirming import can_ask_again
from forwhom.evaluation.overruled_scores import holding_in
from forwhom.evaluation.plan import Ask, Plan
from forwhom.evaluation.score_tables import score_table
from forwhom.evaluation.workload import Workload, workloads
from forwhom.lake.comparisons import ComparedFigure, Comparison, Flip, store_comparison
from forwhom.lake.groups import GroupChange
from forwhom.lake.manifest import WayResult
from forwhom.lake.overrules import Overrule
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder, origin_of
from forwhom.lake.tables import PROTOCOL

FLIPS_IN_SUMMARY = 10
MOST_DISMISSED = 3
_IMPORTED = "that could still be chance, and imported answers cannot be asked again"
_IS_UNSETTLED = pl.when(verdict=SUSPECT).then(pl.col("remark").is_null()).otherwise(pl.col("remark").is_not_null())
_LACKS_GUARDS = (
    "Run {0} stopped early, and has too few items of some groups to pass. "
    "`compare --confirm` asks those, and `forwhom resume {0}` asks all the rest."
)
_SAMPLED = "Run {0} stopped early, so this compares a sample, and a few items of each group."
FAILED = "failed"
EXIT_CODES = {verdicts.PASSED: 0, FAILED: 1, verdicts.REGRESSED: 3, verdicts.INCONCLUSIVE: 4}


class NothingInCommon(UsageError):
    pass


@dataclass(frozen=True)
class Side:
    run: RunFolder
    model: str | None = None
    condition: str | None = None

    @property
    def plan(self) -> Plan:
        return Plan.of_evaluation(self.run)

    def models(self) -> list[str]:
        names = [spec.name for spec in self.plan.models]
        if self.model is not None and self.model not in names:
            raise unknown(f"model in run {self.run.run_id}:", self.model, names)
        return [self.model] if self.model else names

    def benchmarks(self) -> list[str]:
        asked = {part.name: {*part.conditions, *map(group_of, part.conditions)} for part in self.plan.benchmarks}
        having = [name for name, conditions in asked.items() if self.condition in (None, *conditions)]
        if not having:
            known = sorted(set().union(*asked.values()))
            raise unknown(f"condition in run {self.run.run_id}:", self.condition or "", known)
        return having

    def scores(
        self, benchmark: str, model: str, condition_name: str | None, overrules: Sequence[Overrule]
    ) -> dict[str, ScoreTable]:
        """By way of telling who is asking."""
        plan = self.plan
        workload = Workload(self.run, plan, plan.part(benchmark))
        scores = score_table(workload, [spec.name for spec in plan.models].index(model), overrules)
        scores = as_condition(scores, self.condition, condition_name or "") if self.condition else scores
        return dict(scores.by_way()) or {PROTOCOL: scores}


@dataclass
class _Paired:
    """What the two runs have in common, and notes on what they have not."""

    pairings: list[Pairing] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_gap: bool = False  # something that a pass would have to rest on could not be compared
    untested: list[str] = field(default_factory=list)  # what only the new run has
    new_items: dict[str, int] = field(default_factory=dict)  # by benchmark

    def leave_out(self, side: str, names: Sequence[str], where: str = "") -> None:
        if names:
            self.notes.append(f"Only the {side} run has {', '.join(names)}{where}, which is therefore not tested.")
            self.untested += [f"{name}{where}" for name in names if side == "new"]

    def in_common(self, kind: str, before: Sequence[str], after: Sequence[str]) -> list[str]:
        common = [name for name in after if name in before]
        if not common:
            way_out = " Choose them with --base-model and --new-model." if kind == "model" else ""
            had = f"one has {', '.join(before)}, the other {', '.join(after)}"
            raise NothingInCommon(f"The runs have no {kind} in common: {had}.{way_out}")
        for side, names in (("base", before), ("new", after)):
            self.leave_out(side, [name for name in names if name not in common])
        return common

    def models(self, before: Sequence[str], after: Sequence[str]) -> list[tuple[str, str]]:
        if len(before) == len(after) == 1:
            return [(before[0], after[0])]
        return [(name, name) for name in self.in_common("model", before, after)]

    def ways(self, before: Sequence[str], after: Sequence[str], where: str) -> list[tuple[str, str]]:
        """One way is paired with another where they are scored alike, as when an application replaces a model."""
        if len(before) == len(after) == 1 and (before[0] in SERVING) == (after[0] in SERVING):
            if before != after:
                self.notes.append(f"The base run has --told {before[0]}{where}, and the new run {after[0]}.")
            return [(before[0], after[0])]
        common = [way for way in after if way in before]
        self.has_gap |= not common
        for side, names in (("base", before), ("new", after)):
            self.leave_out(side, [f"--told {way}" for way in names if way not in common], where)
        return [(way, way) for way in common]

    def add(self, pairing: Pairing) -> None:
        on = f" on {pairing.benchmark.name}{told_text(pairing.told)}"
        where = pairing.model + on
        if pairing.answers.is_empty():
            self.has_gap = True
            self.notes.append(f"{where}: the runs have no item in common under any one condition.")
            return
        self.pairings.append(pairing)
        common = set(pairing.answers["condition"].unique())
        for side, scores in (("base", pairing.base), ("new", pairing.new)):
            self.leave_out(side, [name for name, _ in scores.by_condition() if name not in common], on)
        if gaps := pairing.gaps():
            self.has_gap = True
            self.notes.append(f"{where}: the runs share no item of {', '.join(gaps)}, so this cannot pass.")
        frames = pairing.answers, pairing.base.frame, pairing.new.frame
        both, base, new = (frame.filter("main")["content"].n_unique() for frame in frames)
        if unpaired := pairing.new_rubrics:
            self.notes.append(
                f"{where}: the rubric of {counted(unpaired, 'item')} is new or changed since the base run, "
                "so rubric_met is not compared on those."
            )
        if both < new or (both < base and not pairing.sizes):
            self.notes.append(
                f"{where}: {counted(both, 'item')} in common, of {base:,} in the base run and {new:,} in the new."
            )
        if new > both:
            self.new_items[pairing.benchmark.name] = new - both
        if pairing.coverage_fell:
            self.notes.append(
                f"{where}: coverage fell: {counted(pairing.lost, 'answer')} scored in the base run went unscored, "
                "so a pass has to hold with those at the worst score."
            )


class Comparer:
    """Tests `new` against `base`. Raises UsageError where they cannot be compared."""

    def __init__(self, base: Side, new: Side, margin: float, groupings: Sequence[str] | None = None) -> None:
        """`groupings` are those that are gated. By default all are."""
        for side in (base, new):
            side.run.require_whole()
        self.base, self.new, self._margin, self._paired = base, new, margin, _pair(base, new)
        self._groupings = groupings
        # They are the new run's, so an older baseline needs none of its own.
        self._groupings_of = cache(lambda name: Groupings.of(new.plan.part(name).dataset_in(new.run.lake)))
        self._gate: GroupGate | None = None

    @property
    def groups(self) -> GroupGate:
        if self._gate is None or self._gate.wanted_guards:  # which may have been asked since
            pairings, planned = self.pairings, []
            if self.new.run.manifest()["stopped_early"]:
                own, guards = workloads(self.new.run, self.new.plan), sampled.guards_of(self.new.run)
                planned = [sampled.as_planned(each, own[each.benchmark.name]) for each in pairings]
                pairings = [sampled.with_guards(each, guards) for each in pairings]
            paired = [(each, self._groupings_of(each.benchmark.name)) for each in pairings]
            self._gate = GroupGate(paired, self._groupings, self._margin, planned)
        return self._gate

    @cached_property
    def figures(self) -> list[ComparedFigure]:
        return verdicts.decide(self.pairings, self._margin)

    def unguarded(self) -> list[Ask]:
        """The answers that are needed next for every group to be guarded, where the new run stopped early."""
        first = range(-self.new.plan.repeats, 0)
        return [Ask._make((*key, number)) for key in self.groups.wanted_guards for number in first]

    @property
    def pairings(self) -> list[Pairing]:
        return self._paired.pairings

    def unconfirmed(self) -> list[Ask]:
        """The further answers that are needed next to settle the groups that stand out."""
        return self.unguarded() or self.groups.wanted(further_answers(self.new.run))

    def behind_regressed_groups(self) -> set[AnswerKey]:
        return self.groups.baseline_answers(further_answers(self.new.run))

    def conclude(self) -> Comparison:
        """Stores the result too."""
        base, new, paired = self.base, self.new, self._paired
        key = {"comparison_id": new_id(), "base_run_id": base.run.run_id, "new_run_id": new.run.run_id}
        figures = self.figures
        moved = pl.concat(pairing.flips() for pairing in paired.pairings).sort("change", maintain_order=True)
        flips = [cast(Flip, row | key) for row in moved.to_dicts()]
        worse = [flip for flip in flips if flip["change"] < 0]
        groups = self.groups.decide(further_answers(new.run))
        if not can_ask_again(new.run):
            groups = groups.with_columns(remark=pl.when(_IS_UNSETTLED).then(pl.lit(_IMPORTED)).otherwise("remark"))
        dismissed = groups.filter(pl.col("verdict") == verdicts.QUIET, pl.col("remark").is_not_null())
        alarms = _group_rows(groups.filter(pl.col("verdict").is_in([verdicts.REGRESSED, SUSPECT])))
        unguarded = without_guard(groups.with_columns(guarded=pl.col("verdict") != UNGUARDED)).drop("guarded")
        verdict = overall(figures, alarms)
        lacks_guards = bool(self.unguarded())
        is_sample = new.run.manifest()["stopped_early"]
        of_sample = [(_LACKS_GUARDS if lacks_guards else _SAMPLED).format(new.run.run_id)] * is_sample
        if verdict == verdicts.PASSED and (paired.has_gap or lacks_guards):
            verdict = verdicts.INCONCLUSIVE
        unfinished = list(dict.fromkeys(_unfinished(base.run, new.run)))
        if unfinished and verdict != verdicts.REGRESSED:
            verdict = FAILED
        smoke_test = [SMOKE_TEST] * any(side.run.manifest()["smoke_test"] for side in (base, new))
        caveats = [caveat(*each) for each in (*doubted(figures), *doubted(map(base_side, figures)))]
        caveats += leak_warnings(cast(list[WayResult], new.run.ways.rows()))
        caveats += [*partial_runs(base.run, new.run), *one_sided_overrules(paired.pairings)]
        comparison: Comparison = {
            "comparison_id": key["comparison_id"],
            "base_run_id": base.run.run_id,
            "new_run_id": new.run.run_id,
            "compared_at": now(),
            "verdict": verdict,
            "exit_code": EXIT_CODES[verdict],
            "margin": self._margin,
            "base_condition": base.condition,
            "sides": [[side.model, side.condition] for side in (base, new)],
            "groupings": None if self._groupings is None else list(self._groupings),
            "groups": sorted(alarms, key=lambda group: group["verdict"] != verdicts.REGRESSED),
            "dismissed": _group_rows(dismissed.unique("group_id", maintain_order=True).head(MOST_DISMISSED)),
            "guarded_groups": groups["group_id"].n_unique() - len(unguarded),
            "unguarded_groups": len(unguarded) + (self.groups.never_asked if len(unguarded) else 0),
            "unguarded": _group_rows(unguarded.head(LARGEST_UNGUARDED)),
            "worse": len(worse),
            "better": len(flips) - len(worse),
            "caveats": caveats,
            "notes": list(dict.fromkeys([*caveats, *unfinished, *of_sample, *paired.notes, *smoke_test])),
            "new_items": paired.new_items,
            "untested": list(dict.fromkeys(paired.untested)),
            "figures": figures,
            "flips": worse[:FLIPS_IN_SUMMARY],
        }
        every_group = groups.with_columns(**{name: pl.lit(value) for name, value in key.items()})
        store_comparison(new.run.lake, comparison, flips, every_group)
        return comparison


def sides_of(lake: Lake, earlier: Comparison) -> tuple[Side, Side]:
    chosen = earlier.get("sides") or [[None, None], [None, None]]
    if "sides" not in earlier and (figures := earlier["figures"]):  # from before they were stored
        if len({(row["base_model"], row["model"]) for row in figures}) == 1:
            chosen[0][0], chosen[1][0] = figures[0]["base_model"], figures[0]["model"]
        if earlier["base_condition"]:
            chosen[0][1], chosen[1][1] = earlier["base_condition"], figures[0]["condition"]
    runs = (RunFolder(lake, run_id) for run_id in (earlier["base_run_id"], earlier["new_run_id"]))
    base, new = (Side(run, *own) for run, own in zip(runs, chosen, strict=True))
    return base, new


def overall(figures: Sequence[ComparedFigure], groups: Sequence[GroupChange]) -> str:
    """A suspect group makes it inconclusive at best."""
    verdict, of_groups = verdicts.overall(figures), {group["verdict"] for group in groups}
    if verdicts.REGRESSED in (verdict, *of_groups):
        return verdicts.REGRESSED
    return verdicts.INCONCLUSIVE if SUSPECT in of_groups else verdict


def _group_rows(groups: pl.DataFrame) -> list[GroupChange]:
    return cast(list[GroupChange], groups.to_dicts())


def _unfinished(*runs: RunFolder) -> Iterator[str]:
    for run in runs:
        if (status := run.describe()["status"]) != "completed":
            yield f"Run {run.run_id} is not complete ({status}), so this cannot pass. `forwhom resume` may finish it."


def _pair(base: Side, new: Side) -> _Paired:
    paired = _Paired()
    if origin_of(base.run) == origin_of(new.run) and (base.model, base.condition) == (new.model, new.condition):
        paired.notes.append("Both sides are the same answers, so this says nothing of a change in the model.")
    models = paired.models(base.models(), new.models())
    benchmarks = paired.in_common("benchmark", base.benchmarks(), new.benchmarks())
    for benchmark in benchmarks:
        _require_same_judge(base, new, benchmark)
    _check_drift(base, new, benchmarks, paired)
    overrules = holding_in(base.run, new.run)  # on both sides, so that one answer never has two scores
    paired.has_gap |= base.plan.partial != new.plan.partial
    for benchmark in benchmarks:
        paired.notes += other_differences(base.run, new.run, benchmark)
        sample = Workload(new.run, new.plan, new.plan.part(benchmark)).sample
        sizes = sample.sizes if sample else {}
        for base_model, model in models:
            before = base.scores(benchmark, base_model, new.condition, overrules)
            after = new.scores(benchmark, model, new.condition, overrules)
            for base_way, way in paired.ways([*before], [*after], f" on {benchmark}"):
                paired.add(Pairing(get_benchmark(benchmark), before[base_way], after[way], base_model, model, sizes))
    if not paired.pairings:
        raise NothingInCommon(
            f"Runs {base.run.run_id} and {new.run.run_id} have no item in common under any one condition. "
            "Run both on the same dataset, with the same --condition, --told, --limit and --seed."
        )
    return paired


def _require_same_judge(base: Side, new: Side, benchmark: str) -> None:
    require_same_wording(base.run, base.plan, new.plan)
    before, after = (JudgeIdentity.in_run(side.run, side.plan, side.plan.part(benchmark)) for side in (base, new))
    parts, prompts = [s.plan.part(benchmark) for s in (base, new)], [s.run.prompts()[benchmark] for s in (base, new)]
    if difference := before.difference(after) or check_prompt_difference(parts, *prompts):
        stale, kept = (base, new) if new.plan.judge else (new, base)
        raise _judged_apart(stale, kept, benchmark, difference)


def _check_drift(base: Side, new: Side, benchmarks: Sequence[str], paired: _Paired) -> None:
    earlier, later = sorted((base, new), key=lambda side: side.run.manifest()["started_at"])
    until = later.run.manifest()["started_at"]
    if drift := drift_since(earlier.run, until):
        raise _judged_apart(earlier, later, ", ".join(benchmarks), drift)
    if drift := drift_since(earlier.run, until, surely=False):
        paired.notes.append(
            f"Between these runs {drift}, so a change may be the judge's. Rejudge {earlier.run.run_id} to be sure."
        )


def _judged_apart(stale: Side, kept: Side, where: str, difference: str) -> UsageError:
    judge = kept.plan.judge.name if kept.plan.judge else "NAME"
    return UsageError(
        f"These runs cannot be compared on {where}: {difference}. A change could be the judge's. "
        f"Give both the same one, with `forwhom rejudge {stale.run.run_id} --judge {judge}`, "
        f"and compare the run that this makes with {kept.run.run_id}."
    )
