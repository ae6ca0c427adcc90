"""A comparison's first lines: who is affected, in plain words and with no statistics."""

from collections.abc import Iterator

from forwhom.analysis import wording
from forwhom.analysis.groups import wording as groups
from forwhom.core.text import counted, figure_text
from forwhom.lake.comparisons import ComparedFigure, Comparison
from forwhom.lake.tables import CHECK_METRICS

MOST_FIGURES = 3


def opening(comparison: Comparison, shown: groups.Shown) -> list[str]:
    breaches = [f"{breach}." for breach in comparison.get("breaches", [])]
    named = groups.sentences(comparison["groups"], shown)
    figures = [*map(_plainly, _alarms(comparison))]
    if len(figures) > MOST_FIGURES:
        figures[MOST_FIGURES:] = [f"And {counted(len(figures) - MOST_FIGURES, 'more figure')}."]
    return [*named, *figures, *breaches, *([] if breaches and not named else reassurance(comparison))]


def _alarms(comparison: Comparison) -> list[ComparedFigure]:
    """The headlines, or else the parts. A slice that is named as a group is not named twice."""
    named = {
        (group["model"], group["benchmark"], group["told"], "{grouping}={group}".format(**group))
        for group in comparison["groups"]
    }
    alarms = wording.with_verdict(comparison, "regressed")
    if not alarms and comparison["verdict"] == "inconclusive":
        alarms = wording.with_verdict(comparison, "inconclusive")
    parts = (row for row in alarms if (row["model"], row["benchmark"], row["told"], row["slice"]) not in named)
    return [row for row in alarms if row["role"] == "headline"] or sorted(parts, key=lambda row: row["p_value"] or 0)


def _plainly(row: ComparedFigure) -> str:
    who = "users as a whole" if row["slice"] == "all" else '{0} "{2}"'.format(*row["slice"].partition("="))
    place = groups.where(row)
    if row["difference"] is None:
        return f"Cannot tell for {who}: too little of {row['metric']} was scored ({place})."
    base, new = (figure_text(value, row["unit"]) for value in (row["base"], row["new"]))
    moved = f"stayed at {new}" if base == new else f"went from {base} to {new}"
    moved = f"{wording.metric_text(row)} {moved} on {counted(row['items'], 'item')} ({place})."
    if row["verdict"] == "regressed":
        return f"Regressed for {who}: {moved}"
    if row["role"] != "headline" and row["remark"] != wording.LOST:
        return f"May have regressed for {who}: {moved} These are too few items to be sure."
    return f"Cannot tell for {who}: {moved} A drop beyond the margin is neither shown nor ruled out."


def reassurance(comparison: Comparison) -> Iterator[str]:
    headlines, guarded = wording.headlines(comparison), comparison["guarded_groups"]
    if headlines and all(row["verdict"] == "passed" for row in headlines):
        regressed = wording.with_verdict(comparison, "regressed")
        if any(row["metric"] in CHECK_METRICS for row in regressed):
            yield "The benchmark's own overall figures pass."
        elif comparison["groups"] or regressed:
            yield "The overall figures pass, since a drop in a small share of the items hardly moves them."
        elif comparison["verdict"] == "passed":
            also = f", and no guarded group of users regressed ({guarded:,} tested)" if guarded else ""
            yield f"No overall figure fell by more than the margin{also}."
            yield from (f"But {wording.sentence(row)}, which may be chance." for row in _fallen_checks(comparison))


def _fallen_checks(comparison: Comparison) -> Iterator[ComparedFigure]:
    for row in comparison["figures"]:
        fall = (row["difference"] or 0) * (-1 if row["higher_is_better"] else 1)
        if row["role"] == "part" and row["metric"] in CHECK_METRICS and fall > (row["margin"] or 0) + 1e-12:
            yield row | {"remark": None}
