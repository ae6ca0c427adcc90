"""Each of a benchmark's figures against the baseline's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from forwhom.analysis.comparison.pairing import Change, Pairing
from forwhom.benchmarks import ways
from forwhom.benchmarks.figures import ALL, Figure, Measure, ScoreTable
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import DETAIL, HEADLINE
from forwhom.gate.evidence import Evidence, Tested
from forwhom.gate.looks import fell_far, may_have_fallen
from forwhom.lake.comparisons import ComparedFigure
from forwhom.lake.decisions import Status
from forwhom.lake.manifest import Metric
from forwhom.stats import gate
from forwhom.stats.changes import Shift
from forwhom.stats.groups import FEWEST_ITEMS
from forwhom.stats.looks import ALARM_SHARE, FEWEST_ANSWERS, PASS_Z, SAMPLE_Z

FLAGGED, QUIET = "flagged", "not flagged"
FALSE_DISCOVERIES = 0.05
ALARM = gate.ALPHA * ALARM_SHARE
SLICE_LEANING = 0.002  # the p-value under which a slice's fall is looked at again. Its group is tested as well
STAYS_Z = 1.645  # a sample's alarm needs a change that the other items would not bring back inside the margin
LOST = "it does not pass if the answers that went unscored were bad"


@dataclass(frozen=True)
class TestedFigure:
    tested: Tested
    change: Change
    shift: Shift | None  # None where too little was scored
    worst: Shift | None = None  # with the worst score for every answer that has none, if any has none
    status: Status = Status.UNSETTLED
    p_value: float | None = None  # of a fall
    adjusted_p: float | None = None

    @property
    def metric(self) -> str:
        return self.change.figure.metric

    @property
    def is_sample(self) -> bool:
        return self.tested.is_sample(self.metric)

    @property
    def z(self) -> float:
        return SAMPLE_Z if self.is_sample else PASS_Z

    def holds(self, shift: Shift | None, margin: float) -> bool:
        """Whether these answers are enough for it to pass."""
        if shift is None or margin >= 1:
            return shift is not None or self.change.role != HEADLINE
        if self.change.role == HEADLINE:
            return shift.answers >= FEWEST_ANSWERS and shift.bounds(self.z)[0] > -margin
        if self.change.figure.slice == ALL:
            return not may_have_fallen(shift, margin)
        return not (fell_far(shift, margin) and shift.chance_of_fall() < SLICE_LEANING)

    def in_doubt(self, margin: float) -> Shift | None:
        """The shift that keeps it from passing."""
        return self.worst if self.holds(self.shift, margin) else self.shift


def tested_figures(evidence: Evidence) -> list[TestedFigure]:
    margin, alarm = evidence.margin, _alarm_level(evidence)
    figures = [figure for tested, _, pairing in evidence.paired() for figure in _shifts(tested, pairing)]
    gated = [each for each in figures if each.change.role != DETAIL]
    details = [each for each in figures if each.change.role == DETAIL]

    def chances(family: Sequence[TestedFigure], sign: int) -> list[float]:
        """Exact wherever they can decide anything."""
        test = Shift.chance_of_rise if sign > 0 else Shift.chance_of_fall
        return [test(own, exact=sign * own.gain > margin) if (own := each.shift) else 1.0 for each in family]

    falls, decided = chances(gated, -1), dict[int, TestedFigure]()
    for each, p_value, adjusted, rise in zip(gated, falls, gate.holm(falls), gate.holm(chances(gated, 1)), strict=True):
        status = _status(each, adjusted < alarm, rise < alarm, margin)
        decided[id(each)] = replace(each, status=status, p_value=p_value, adjusted_p=adjusted)
    falls = chances(details, -1)
    for each, p_value, adjusted in zip(details, falls, gate.benjamini_hochberg(falls), strict=True):
        decided[id(each)] = replace(each, status=Status.PASSED, p_value=p_value, adjusted_p=adjusted)
    return [decided[id(each)] for each in figures]


def _alarm_level(evidence: Evidence) -> float:
    """Imported answers get only one look, which has the whole rate."""
    return ALARM if evidence.can_ask else gate.ALPHA


def _shifts(tested: Tested, pairing: Pairing) -> Iterator[TestedFigure]:
    worst = {}
    if pairing.new.frame["value"].has_nulls():  # judges tend to fail on the worst answers
        filled = replace(
            pairing, base=_unscored_as_worst(tested, pairing.base), new=_unscored_as_worst(tested, pairing.new)
        )
        worst = {change.key: change for change in filled.changes() if change.role != DETAIL}
    for change in pairing.changes():
        is_sample, other = tested.is_sample(change.figure.metric), worst.get(change.key)
        yield TestedFigure(
            tested, change, change.shift(is_sample=is_sample), other.shift(is_sample=is_sample) if other else None
        )


def _unscored_as_worst(tested: Tested, scores: ScoreTable) -> ScoreTable:
    benchmark = tested.benchmark
    bottom, top = benchmark.score_rules.score_range
    is_turned = pl.col("metric").is_in(list(benchmark.lower_is_better))
    is_check = pl.col("metric").is_in(ways.checks_among(benchmark, scores))
    worst = pl.when(is_check).then(is_turned).when(is_turned).then(top).otherwise(bottom)
    return replace(scores, frame=scores.frame.with_columns(pl.col("value").fill_null(worst)))


def _status(figure: TestedFigure, surely_fell: bool, surely_rose: bool, margin: float) -> Status:
    shift = figure.shift
    beyond = margin + 1e-9 + (STAYS_Z * shift.error if shift and figure.is_sample else 0)
    if shift and shift.gain < -beyond and surely_fell:
        return Status.REGRESSED
    if not figure.holds(shift, margin) or (figure.worst and not figure.holds(figure.worst, margin)):
        return Status.UNSETTLED
    gain = min(each.gain for each in (shift, figure.worst) if each) if shift else 0
    return Status.IMPROVED if gain > beyond and surely_rose else Status.PASSED


def figure_rows(evidence: Evidence) -> list[ComparedFigure]:
    figures = evidence.once(tested_figures)
    alpha = _alarm_level(evidence) / max(sum(each.change.role != DETAIL for each in figures), 1)
    return [_row(each, evidence.margin, alpha) for each in figures]


def _row(figure: TestedFigure, margin: float, alpha: float) -> ComparedFigure:
    change, shift, pairing = figure.change, figure.shift, figure.tested.pairing
    assert pairing is not None
    span = change.new.scale[1] - change.new.scale[0] if change.new else 1
    ends = change.in_units(shift.bounds(figure.z)) if shift else [None, None]
    has_regressed = figure.status == Status.REGRESSED  # its error then holds the fall itself
    shares, base_shares = change.figure.measure.shares, change.before.shares
    return {
        "base_model": pairing.base_model,
        "model": pairing.model,
        "benchmark": pairing.benchmark.name,
        "condition": change.figure.condition,
        "told": pairing.told,
        "base_told": pairing.base_told,
        "slice": change.figure.slice,
        "role": change.role,
        "verdict": _verdict(figure, margin),
        "metric": figure.metric,
        "unit": change.figure.unit,
        "items": change.new.items if change.new and shift else 0,
        "base": change.base.value if change.base else None,
        "new": change.new.value if change.new else None,
        "difference": change.in_units([shift.gain])[0] if shift else None,
        "low": ends[0],
        "high": ends[1],
        "standard_error": span * shift.error if shift else None,
        "p_value": figure.p_value if shift else None,
        "adjusted_p": figure.adjusted_p if shift else None,
        "margin": span * margin if shift else None,
        "detectable": span * gate.detectable_drop(shift.error, margin, alpha) if shift and not has_regressed else None,
        "clusters": change.new.clusters if change.new else None,
        "items_needed": None,
        "higher_is_better": change.higher_is_better,
        "remark": _remark(figure, margin),
        "blocked_share": shares["blocked_share"],
        "unparsed_share": shares["unparsed_share"],
        "base_blocked_share": base_shares["blocked_share"],
        "base_unparsed_share": base_shares["unparsed_share"],
        "overruled": change.figure.measure.overruled,
        "base_overruled": change.before.overruled,
        "guarded": figure.shift is not None and _has_room_to_fall(change, margin),
    }


def _has_room_to_fall(change: Change, margin: float) -> bool:
    if change.role == DETAIL or not change.base or not change.new or change.new.items < FEWEST_ITEMS:
        return False
    bottom, top = change.new.scale
    room = change.base.value - bottom if change.higher_is_better else top - change.base.value
    return room > (margin + 1e-9) * (top - bottom)


def _verdict(figure: TestedFigure, margin: float) -> str:
    if figure.change.role == DETAIL:
        fell = figure.shift and fell_far(figure.shift, margin)
        return FLAGGED if fell and (figure.adjusted_p or 0) < FALSE_DISCOVERIES else QUIET
    if figure.status.passes:
        return "passed" if figure.change.role == HEADLINE else QUIET
    return "regressed" if figure.status == Status.REGRESSED else "inconclusive"


def _remark(figure: TestedFigure, margin: float) -> str | None:
    shift = figure.shift
    if shift is None:
        return "too little was scored in both runs"
    if figure.status == Status.UNSETTLED:
        if figure.holds(shift, margin):
            return LOST
        if figure.change.role == HEADLINE and shift.answers < FEWEST_ANSWERS:
            return f"a pass needs {FEWEST_ANSWERS} answers, and it has {shift.answers}"
        return "a drop beyond the margin is neither shown nor ruled out"
    if _verdict(figure, margin) == FLAGGED:
        return "a lead, by a looser test that does not count towards the verdict"
    if figure.status == Status.PASSED and shift.bounds(figure.z)[1] < 0 and not fell_far(shift, margin):
        return "a real drop, inside the margin"
    return "improved" if figure.status == Status.IMPROVED else None


def headline_rows(metrics: Sequence[Metric]) -> Iterator[Metric]:
    """The stored figures of a run that have to pass."""
    pooled = {row["benchmark"] for row in metrics if row["condition"] == ALL}
    for row in metrics:
        figure = Figure(row["condition"], row["metric"], Measure(None, 0, 0), row["slice"])
        gating = get_benchmark(row["benchmark"]).score_rules.gating
        if gating.role(figure, has_pooled_mean=row["benchmark"] in pooled) == HEADLINE:
            yield row
