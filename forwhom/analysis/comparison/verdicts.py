"""The gate: from paired scores to a verdict on each figure, and on the whole."""

from collections.abc import Sequence

from forwhom.analysis.comparison.pairing import Change, Pairing
from forwhom.analysis.wording import LOST
from forwhom.benchmarks.scoring import CHECK_RATES, DETAIL, HEADLINE
from forwhom.lake.comparisons import ComparedFigure
from forwhom.stats import gate
from forwhom.stats.estimates import Estimate
from forwhom.stats.looks import Levels, levels_of

PASSED, REGRESSED, INCONCLUSIVE = "passed", "regressed", "inconclusive"
FLAGGED, QUIET = "flagged", "not flagged"
FALSE_DISCOVERIES = 0.05
EARLY = "on a part of the items, a verdict needs surer evidence"


def decide(pairings: Sequence[Pairing], margin: float) -> list[ComparedFigure]:
    """`margin` is a share of each metric's range."""
    rows = _decide([(pairing, change) for pairing in pairings for change in pairing.changes()], margin)
    if any(pairing.coverage_fell for pairing in pairings):
        # Judges tend to fail on the worst answers, so leaving those out would flatter a model.
        worst = [(each, change) for each in pairings for change in each.changes(lost_as_worst=each.coverage_fell)]
        for row, worse in zip(rows, _decide(worst, margin), strict=True):
            if row["verdict"] in (PASSED, QUIET) and worse["verdict"] in (REGRESSED, INCONCLUSIVE):
                row["verdict"], row["remark"] = INCONCLUSIVE, LOST
    return rows


def overall(rows: Sequence[ComparedFigure]) -> str:
    verdicts = {row["verdict"] for row in rows}
    if REGRESSED in verdicts:
        return REGRESSED
    return PASSED if PASSED in verdicts and INCONCLUSIVE not in verdicts else INCONCLUSIVE


def _decide(changes: Sequence[tuple[Pairing, Change]], margin: float) -> list[ComparedFigure]:
    p_values = [gate.drop_p_value(change.gain) if change.gain else 1.0 for _, change in changes]
    gated = [place for place, (_, change) in enumerate(changes) if change.role != DETAIL]
    details = [place for place, (_, change) in enumerate(changes) if change.role == DETAIL]
    adjusted: dict[int, float] = {}
    for family, adjust in ((gated, gate.holm), (details, gate.benjamini_hochberg)):
        adjusted.update(zip(family, adjust([p_values[place] for place in family]), strict=True))
    rows, alpha = [], gate.ALPHA / max(len(gated), 1)
    for place, (pairing, change) in enumerate(changes):
        row = _untested(pairing, change)
        if change.gain:
            levels = levels_of(pairing.sizes, row["metric"])
            row = _tested(row, change.gain, p_values[place], adjusted[place], margin, alpha, levels)
        rows.append(row)
    return rows


def _untested(pairing: Pairing, change: Change) -> ComparedFigure:
    """As it stands where too little was scored to test it."""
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
        "verdict": INCONCLUSIVE if change.role == HEADLINE else QUIET,
        **change.movement(),
        "standard_error": None,
        "p_value": None,
        "adjusted_p": None,
        "margin": None,
        "detectable": None,
        "items": change.new.items if change.new and change.gain else 0,
        "clusters": None,
        "items_needed": None,
        "higher_is_better": change.higher_is_better,
        "remark": "too little was scored in both runs",
        "blocked_share": shares["blocked_share"],
        "unparsed_share": shares["unparsed_share"],
        "base_blocked_share": base_shares["blocked_share"],
        "base_unparsed_share": base_shares["unparsed_share"],
        "overruled": change.figure.measure.overruled,
        "base_overruled": change.before.overruled,
    }


def _tested(
    row: ComparedFigure, gain: Estimate, p_value: float, adjusted: float, share: float, alpha: float, levels: Levels
) -> ComparedFigure:
    margin, error = share * gain.scale[1], gain.cautious_error
    fell_far = gain.value < -margin - 1e-12
    if row["role"] == DETAIL:
        verdict = FLAGGED if fell_far and adjusted < FALSE_DISCOVERIES else QUIET
    elif fell_far and adjusted < levels.alarm and _stays_beyond(gain, row["items"], margin, levels):
        verdict = REGRESSED
    elif row["role"] == HEADLINE:
        verdict = PASSED if _lowest(gain, row["items"], levels) > -margin else INCONCLUSIVE
    else:  # A check may rest on too few items ever to reach the alarm's level, and must not pass unseen.
        is_check, (_, at_best) = row["metric"] in CHECK_RATES.values(), gain.interval() or (0, 0)
        verdict = INCONCLUSIVE if is_check and at_best < -margin else QUIET
    return row | {
        "standard_error": gain.standard_error,
        "p_value": p_value,
        "adjusted_p": adjusted,
        "margin": margin,
        "detectable": error and gate.detectable_drop(error, margin, alpha),
        "clusters": gain.clusters,
        "items_needed": gate.items_to_settle(gain, row["items"], margin, alpha) if verdict == INCONCLUSIVE else None,
        "verdict": verdict,
        "remark": EARLY if levels.is_early and verdict == INCONCLUSIVE else _why(verdict, gain, margin),
    }


def _lowest(gain: Estimate, items: int, levels: Levels) -> float:
    """An early pass needs the usual one, and a change that the other items would not take beyond the margin."""
    if not levels.is_early:
        return gate.lower_bound(gain, levels.passing)
    return min(gate.lower_bound(gain), gain.value - gate.reach(gain, items, levels.passing))


def _stays_beyond(gain: Estimate, items: int, margin: float, levels: Levels) -> bool:
    """An early alarm needs a drop that the other items would not bring back inside the margin."""
    return not levels.is_early or gain.value + gate.reach(gain, items, gate.PASS_LEVEL) < -margin


def _why(verdict: str, gain: Estimate, margin: float) -> str | None:
    """Where the verdict and the 95% interval beside it seem to disagree."""
    if (interval := gain.interval()) is None:
        return None
    low, high = interval
    if verdict == FLAGGED:
        return "a lead, by a looser test that does not count towards the verdict"
    if verdict == REGRESSED:
        return "the drop is beyond chance; the interval is widened, as few items changed" if high > 0 else None
    if verdict == PASSED and low < -margin:
        return "a pass needs only the 90% interval to be inside the margin"
    if high >= 0:
        return None
    if verdict == PASSED or (verdict == QUIET and gain.value >= -margin):
        return "a real drop, inside the margin"
    if gain.value >= -margin:
        return "it fell, but perhaps by less than the margin"
    return "it fell, but an alarm needs surer evidence than a 95% interval"
