"""Reading the evidence from the lake. No other part of the gate reads a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import polars as pl

from forwhom.analysis.calibration.cases import judged_answers
from forwhom.analysis.comparison.pairing import item_pairs, relabelled
from forwhom.analysis.comparison.sides import Side, require_same_judge
from forwhom.analysis.groups.groupings import Groupings
from forwhom.analysis.must_pass import cases_of, never_asked
from forwhom.benchmarks.figures import ScoreTable, group_of
from forwhom.benchmarks.scoring import RUBRIC_MET
from forwhom.benchmarks.trial import SERVING
from forwhom.config.suites import GateSettings
from forwhom.core.text import counted
from forwhom.evaluation.confirming import can_ask_again, confirming_runs
from forwhom.evaluation.overruled_scores import holding_in
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.resampling import pools_of
from forwhom.evaluation.score_tables import item_keys, score_table
from forwhom.evaluation.workload import Workload
from forwhom.gate.evidence import Base, Difference, Evidence, Rejudging, Tested, in_whole_rounds
from forwhom.gate.lost_cases import lost_kinds, lost_rows, risky_cases
from forwhom.lake.baselines import describe_baselines
from forwhom.lake.comparisons import Comparison
from forwhom.lake.datasets import regression_sets
from forwhom.lake.decisions import Finding
from forwhom.lake.nights import NightRecord, night_of
from forwhom.lake.overrules import describe_overrules
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.runs import RunFolder, origin_of
from forwhom.lake.sharing import Pseudonyms
from forwhom.stats.looks import FEWEST_ANSWERS

_ANSWER = ["told", "condition", "item_id", "repeat"]


@dataclass(frozen=True)
class GateRequest:
    """What the gate is to decide on."""

    base: Side | None
    new: Side
    settings: GateSettings
    sets: Sequence[RunFolder] = ()  # the runs of the suite's regression sets
    set_names: Sequence[str] | None = None  # those that the suite lists
    is_pinning: bool = False
    baseline_name: str | None = None
    drift: str | None = None  # of the judge, where the baseline has not been judged again for it
    standing: Sequence[Finding] = ()  # what had regressed before the night was resumed


def as_before(request: GateRequest, earlier: NightRecord | Comparison | None) -> GateRequest:
    """Add to the request an earlier night's or comparison's regression sets, and its standing regressions."""
    if earlier is None or request.new.model or request.new.condition:
        return request
    runs = (RunFolder(request.new.run.lake, run_id) for run_id in earlier.set_run_ids)
    request = replace(request, sets=[run for run in runs if run.exists()], set_names=earlier.regression_sets)
    stood = earlier.stood if isinstance(earlier, NightRecord) else None
    if not stood or stood.baseline_run_id != (request.base and request.base.run.run_id):
        return request
    own = {stood.baseline_run_id, *(run.run_id for run in (request.new.run, *request.sets))}
    overrules = (each for each in describe_overrules(request.new.run.lake) if each["overruled_at"] > stood.at)
    is_overruled = any(each["run_id"] in own for each in overrules)
    return request if is_overruled else replace(request, standing=[*map(Finding.read, stood.findings)])


def read_evidence(request: GateRequest) -> Evidence:
    """Raises UsageError where the two runs were not judged alike."""
    return _Reader(request).evidence()


class _Reader:
    """It keeps what further answers do not change."""

    def __init__(self, request: GateRequest) -> None:
        self._request, self._base, self._new = request, request.base, request.new
        self._runs = [side.run for side in (request.base, request.new) if side]
        for run in self._runs:
            run.require_whole()
        base, new = self._base, self._new
        self._benchmarks = [name for name in new.benchmarks() if base and name in base.benchmarks()]
        if base:
            require_same_judge(base, new, self._benchmarks)
        every = [*self._runs, *request.sets]
        # On both sides, so that one answer never has two scores.
        self._overrules = holding_in(*every, *(each for run in every for each in confirming_runs(run)))
        self._table, self._pairs, self._bases = (
            cache(self._read_table),
            cache(self._read_pairs),
            cache(self._read_bases),
        )
        self._groupings, self._pools = cache(Groupings.of), cache(self._read_pools)
        self._changes = [*self._suite_changes(base)] if base else []
        self._rejudging = _rejudging(base.run if base else None, request.drift)

    def evidence(self) -> Evidence:
        request, new = self._request, self._new
        statuses = {run.run_id: run.describe().status for run in self._runs}
        differences: list[Difference] = []
        tested = [*self._tested(new, differences)]
        is_finished = statuses[new.run.run_id] == "completed"
        sets = [each for run in request.sets for each in self._tested(Side(run), [])]
        asked = {each.regression_set for each in (*sets, *tested)}
        return Evidence(
            request.settings,
            tested,
            sets=sets,
            unasked_sets=[
                name for name in request.set_names or () if name not in asked and regression_sets(new.run.lake, name)
            ],
            standing=request.standing,
            has_baseline=self._base is not None,
            differences=[*self._changes, *differences],
            unfinished={run_id: status for run_id, status in statuses.items() if status != "completed"},
            metrics=[row for row in new.run.metric_rows() if row["model"] in new.models()] if is_finished else [],
            rejudging=self._rejudging,
            calls=partial(_calls, new),
            can_ask=can_ask_again(new.run),
            is_pinning=request.is_pinning,
            to_accept=_how_to_accept(request),
            reload=self.evidence,
        )

    def _read_table(self, run: RunFolder, finished_at: str | None, benchmark: str, model: str) -> ScoreTable:
        """`finished_at` is there for the cache, as a run that grows finishes again."""
        plan = Plan.of(run)
        number = [spec.name for spec in plan.models].index(model)
        scores = score_table(Workload(run, plan, plan.part(benchmark)), number, self._overrules)
        return replace(scores, frame=scores.frame.with_columns(held_in=pl.lit(run.run_id), is_further=False))

    def _scores(self, run: RunFolder, further: Sequence[RunFolder], benchmark: str, model: str) -> ScoreTable:
        """The run's own, and those of its confirming runs."""
        own = self._table(run, run.manifest().finished_at, benchmark, model)
        more = []
        for each, manifest in ((each, each.manifest()) for each in further):
            # One that was killed is finished first. What a failed one left unscored is asked for again.
            if benchmark in manifest.benchmarks and manifest.status in (
                RunStatus.COMPLETED,
                RunStatus.STOPPED,
                RunStatus.FAILED,
            ):
                lacks = (
                    pl.col("status") != "ok" if manifest.status == RunStatus.FAILED else pl.col("status") == "pending"
                )
                rows = self._table(each, manifest.finished_at, benchmark, model).frame
                more.append(rows.filter(~lacks.any().over(_ANSWER)).with_columns(is_further=True))
        if not more:
            return own
        rows = pl.concat([own.frame, *more[::-1]], how="diagonal_relaxed")
        return replace(own, frame=rows.unique([*_ANSWER, "metric"], keep="first", maintain_order=True))

    def _tested(self, side: Side, differences: list[Difference]) -> Iterator[Tested]:
        plan, further = side.plan, confirming_runs(side.run)
        for benchmark in side.benchmarks():
            workload = Workload(side.run, plan, plan.part(benchmark))
            for number, spec in ((n, spec) for n, spec in enumerate(plan.models) if spec.name in side.models()):
                ways = side.by_way(self._scores(side.run, further, benchmark, spec.name))
                bases = self._bases(benchmark, spec.name) if side is self._new else {}
                if bases and len(ways) == len(bases) == 1 and (min(ways) in SERVING) == (min(bases) in SERVING):
                    bases = dict(zip(ways, bases.values(), strict=True))  # as when an application replaces a model
                differences += _compared("--told {} on " + benchmark, [*bases], [*ways]) if bases else []
                cases = [
                    key
                    for key in cases_of(workload, number)
                    if side.condition in (None, key.condition, group_of(key.condition))
                ]
                for way, scores in ways.items():
                    tested = Tested(
                        *(side.run.run_id, spec.name, workload.benchmark, way, scores),
                        groupings=self._groupings(workload.dataset),
                        base=bases.get(way),
                        repeats=plan.repeats,
                        must_pass=[(key.condition, key.item_id) for key in cases if key.told == way],
                        never_asked=0 if side.condition or not plan.is_whole else never_asked(workload),
                        regression_set=workload.dataset.name
                        if any(e.asked_in for e in workload.expectations.values())
                        else None,
                    )
                    yield self._with_items_to_come(tested, workload)

    def _read_pools(
        self, run: RunFolder, benchmark: str, start: int, *, beyond_limit: bool
    ) -> dict[str, Sequence[str]]:
        plan = Plan.of(run)
        return {**pools_of(Workload(run, plan, plan.part(benchmark)), start, beyond_limit=beyond_limit)}

    def _with_items_to_come(self, tested: Tested, workload: Workload) -> Tested:
        """Those that a sample has left out, and those beyond the run's limit that the baseline has scores for."""
        sample, plan = workload.sample, workload.plan
        known = set(tested.base.scores.frame.drop_nulls("value")["item_id"]) if tested.base else set()
        may_go_on = (
            plan.limit and plan.kind == RunKind.RUN and plan.is_whole and not known <= {*workload.column("item_id")}
        )
        if not (sample or may_go_on):
            return tested
        pools = partial(self._pools, workload.run, workload.part.name, sample.start if sample else 0)
        planned, asked = pools(beyond_limit=False), {*(sample.asked if sample else workload.column("item_id"))}
        within = {item_id for pool in planned.values() for item_id in pool}
        every, others = pools(beyond_limit=True) if plan.limit and plan.kind == RunKind.RUN else {}, known - within
        spare = {name: [item_id for item_id in pool if item_id in others] for name, pool in every.items()}
        left_out = within - known - asked if tested.base else set()
        rubrics = {name for name, each in workload.expectations.items() if each.rubric} & within
        if tested.base and len(rubrics & asked) < FEWEST_ANSWERS:  # so all are asked, and none is chosen by its score
            left_out |= rubrics - asked
            is_first = (pl.col("metric") == RUBRIC_MET) & (pl.col("repeat") < plan.repeats)
            scores = tested.scores.frame.with_columns(pl.col("is_further") & ~is_first)
            tested = replace(tested, scores=replace(tested.scores, frame=scores))
        owed = [
            (condition, item.item_id)
            for item in workload.items_named(left_out)
            for condition, way in workload.askings(item, tested.model)
            if way == tested.told
        ]
        return replace(tested, planned=planned, spare=spare, sampled=asked, owed=owed)

    def _models(self) -> dict[str, str]:
        """The base's for each of the new run's. If each run has one, they pair whatever their names."""
        before, after = self._base.models() if self._base else [], self._new.models()
        return {after[0]: before[0]} if len(before) == len(after) == 1 else {n: n for n in after if n in before}

    def _workloads(self, benchmark: str) -> list[Workload]:
        return [Workload(side.run, side.plan, side.plan.part(benchmark)) for side in (self._base, self._new) if side]

    def _read_pairs(self, benchmark: str) -> pl.DataFrame | None:
        """None where both runs have the same dataset."""
        before, after = self._workloads(benchmark)
        if before.dataset == after.dataset:
            return None
        return item_pairs(item_keys(before, with_asked=True), item_keys(after, with_asked=True))

    def _read_bases(self, benchmark: str, model: str) -> dict[str, Base]:
        """By way."""
        if not (self._base and benchmark in self._benchmarks and (own := self._models().get(model))):
            return {}
        scores = self._scores(self._base.run, confirming_runs(self._base.run), benchmark, own)
        bases, pairs = {}, self._pairs(benchmark)
        for way, table in self._base.by_way(scores, self._new.condition).items():
            whole = replace(table, frame=in_whole_rounds(table.frame))
            bases[way] = Base(own, whole, whole if pairs is None else relabelled(whole, pairs))
        return bases

    def _suite_changes(self, base: Side) -> Iterator[Difference]:
        new, request = self._new, self._request
        if not len(base.models()) == len(new.models()) == 1:
            yield from _compared("the model {}", base.models(), new.models())
        yield from _compared("the benchmark {}", base.benchmarks(), new.benchmarks())
        if base.plan.partial != new.plan.partial:
            yield Difference("a whole run", is_lost=bool(new.plan.partial))
        if request.set_names is not None and (night := night_of(base.run.lake, origin_of(base.run))):
            changes = _compared("the regression set {}", night.regression_sets or [], request.set_names)
            yield from (each for each in changes if each.is_lost)
        for benchmark in self._benchmarks:
            if (pairs := self._pairs(benchmark)) is None:
                continue
            before, after = self._workloads(benchmark)
            had, has = (self._groupings(each.dataset) for each in (before, after))
            for name in had.filled():
                if name in had.names(request.settings.groups) and name not in has.filled():
                    yield Difference(f"the grouping {name} of {benchmark}", is_lost=True)
            if not new.plan.partial:
                yield from (rows := [*lost_rows(had, has, pairs["base_id"], had.names(request.settings.groups))])
                yield from lost_kinds(had, risky_cases(before, had), risky_cases(after, has), pairs, rows)
            marked = [{name for name, each in side.expectations.items() if each.must_pass} for side in (before, after)]
            kept = {base_id for base_id, item_id in pairs["base_id", "item_id"].rows() if item_id in marked[1]}
            if (lost := sorted(marked[0] - kept)) and not new.plan.partial:
                example = Pseudonyms.of(base.run.lake).of_item(lost[0])
                yield Difference(
                    f"{counted(len(lost), 'must-pass case')} of {benchmark}, such as {example}",
                    is_lost=True,
                )


def _compared(what: str, before: Sequence[str], after: Sequence[str]) -> list[Difference]:
    lost = [Difference(what.format(name), is_lost=True) for name in before if name not in after]
    return lost + [Difference(what.format(name), is_lost=False) for name in after if name not in before]


def _calls(side: Side) -> pl.DataFrame:
    origin = RunFolder(side.run.lake, origin_of(side.run))
    calls = origin.frame("calls", ["role", "model", "benchmark", "status", "seconds"])
    return calls.filter(pl.col("model").is_in(side.models()), role="target").drop("role")


def _rejudging(base: RunFolder | None, drift: str | None) -> Rejudging | None:
    """Against the run that a person pinned, however many nights have judged it again since."""
    pins = describe_baselines(base.lake) if base and base.manifest().kind == RunKind.REJUDGE else []
    last = max((place for place, pin in enumerate(pins) if base and pin.run_id == base.run_id), default=None)
    if base is None or last is None or not pins[last].is_rejudging:
        return Rejudging(unmended=drift) if drift else None
    by_people = [pin.run_id for pin in pins[:last] if pin.name == pins[last].name and not pin.is_rejudging]
    accepted = RunFolder(base.lake, next(filter(None, by_people[::-1]), origin_of(base)))
    if not (accepted.exists() and accepted.metrics.exists()):
        return Rejudging(unmended=drift or "the baseline was judged again, and the run that it was made from is gone")
    before, after = (
        dict(
            judged_answers(run).group_by(pl.format("{} on {}", "metric", "benchmark")).agg(pl.n_unique("value")).rows()
        )
        for run in (accepted, base)
    )
    blind_on = sorted(name for name, kinds in after.items() if kinds == 1 < before.get(name, 0))
    return Rejudging(accepted.metric_rows(), base.metric_rows(), blind_on, drift)


def _how_to_accept(request: GateRequest) -> str:
    run = request.new.run
    if not (suite := run.manifest().suite):
        return "Compare with a new base run that asks the same, with --repeats 8 if it is small."
    to_pin = f"`forwhom nightly --pin{'' if suite == 'nightly' else f' --suite {suite}'}` makes a new baseline."
    if request.base or not request.baseline_name:
        return to_pin
    return f"{to_pin} `forwhom baseline {request.baseline_name} {run.run_id}` takes this run for it, at no cost."
