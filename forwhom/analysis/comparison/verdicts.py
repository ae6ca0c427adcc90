"""The gate: from paired scores to a verdict on each figure, and on the whole."""

from collections.abc import Sequence

from forwhom.analysis.comparison.pairing import Change, Pairing
from forwhom.benchmarks.scoring import DETAIL, HEADLINE
from forwhom.lake.tables import Row
from forwhom.stats import gate

PASSED, REGRESSED, INCONCLUSIVE = "passed", "regressed", "inconclusive"
FLAGGED, QUIET = "flagged", "not flagged"
FALSE_DISCOVERIES = 0.05


def decide(pairings: Sequence[Pairing], margin: float) -> list[list[Row]]:
    """For each pairing, a row for each figure. `margin` is a share of each metric's range."""
    changes = [pairing.changes() for pairing in pairings]
    rows = _decide(changes, margin)
    fell = [pairing.coverage_fell for pairing in pairings]
    if any(fell):
        # Judges tend to fail on the worst answers, so leaving those out would flatter a model.
        worst = [p.changes(lost_as_worst=True) if f else own for p, f, own in zip(pairings, fell, changes, strict=True)]
        for own, at_worst in zip(rows, _decide(worst, margin), strict=True):
            for row, worse in zip(own, at_worst, strict=True):
                if row["verdict"] in (PASSED, QUIET) and worse["verdict"] in (REGRESSED, INCONCLUSIVE):
                    row.update(verdict=INCONCLUSIVE, remark="it does not pass if the answers that were lost were bad")
    return rows


def overall(rows: Sequence[Row]) -> str:
    verdicts = {row["verdict"] for row in rows}
    if REGRESSED in verdicts:
        return REGRESSED
    return PASSED if PASSED in verdicts and INCONCLUSIVE not in verdicts else INCONCLUSIVE


def _decide(changes: Sequence[Sequence[Change]], margin: float) -> list[list[Row]]:
    every = [change for own in changes for change in own]
    gated, details = [c for c in every if c.role != DETAIL], [c for c in every if c.role == DETAIL]
    p_values = {id(change): gate.drop_p_value(change.gain) if change.gain else 1.0 for change in every}
    adjusted: dict[int, float] = {}
    for family, adjust in ((gated, gate.holm), (details, gate.benjamini_hochberg)):
        adjusted.update(zip(map(id, family), adjust([p_values[id(change)] for change in family]), strict=True))
    alpha = gate.ALPHA / max(len(gated), 1)
    return [[_row(c, p_values[id(c)], adjusted[id(c)], margin, alpha) for c in own] for own in changes]


def _row(change: Change, p_value: float, adjusted: float, share: float, alpha: float) -> Row:
    figure, gain = change.figure, change.gain
    row: Row = {
        "condition": figure.condition,
        "metric": figure.metric,
        "slice": figure.slice,
        "role": change.role,
        "unit": figure.unit,
        "higher_is_better": change.higher_is_better,
        "base": change.base and change.base.value,
        "new": change.new and change.new.value,
        **figure.measure.shares,
        **{f"base_{name}": share for name, share in change.before.shares.items()},
    }
    if gain is None or change.new is None:
        verdict = INCONCLUSIVE if change.role == HEADLINE else QUIET
        return row | {"verdict": verdict, "items": 0, "remark": "too little was scored in both runs"}
    margin, items = share * gain.scale[1], change.new.items
    fell_far = gain.value < -margin - 1e-12
    if change.role == DETAIL:
        verdict = FLAGGED if fell_far and adjusted < FALSE_DISCOVERIES else QUIET
    elif fell_far and adjusted < gate.ALPHA:
        verdict = REGRESSED
    elif change.role == HEADLINE:
        verdict = PASSED if gate.lower_bound(gain) > -margin else INCONCLUSIVE
    else:
        verdict = QUIET
    remark = None
    if verdict == PASSED and adjusted < gate.ALPHA:
        remark = "a real drop, inside the margin"
    elif verdict == REGRESSED and (interval := gain.interval()) and interval[1] > 0:
        remark = "the drop is beyond chance; its interval reaches past zero as it is widened where few items changed"
    error = gain.cautious_error
    return row | {
        **in_own_direction(change),
        "standard_error": gain.standard_error,
        "p_value": p_value,
        "adjusted_p": adjusted,
        "margin": margin,
        "detectable": error and gate.detectable_drop(error, margin, alpha),
        "items": items,
        "clusters": gain.clusters,
        "items_needed": gate.items_to_settle(gain, items, margin, alpha) if verdict == INCONCLUSIVE else None,
        "verdict": verdict,
        "remark": remark,
    }


def in_own_direction(change: Change) -> Row:
    """New less base, with its interval, whichever way is better."""
    if change.gain is None:
        return dict.fromkeys(["difference", "low", "high"])
    sign = 1 if change.higher_is_better else -1
    low, high = sorted(sign * end + 0.0 for end in change.gain.interval() or ()) or (None, None)
    return {"difference": sign * change.gain.value + 0.0, "low": low, "high": high}
