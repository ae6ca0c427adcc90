"""Figures and comparisons in words and table cells, the same for the terminal, the report, CI and the webhook."""

from collections.abc import Iterator, Sequence

from forwhom.analysis.caveats import AnyFigure, base_side, shares_text
from forwhom.core.text import amount_text, counted, figure_text, range_text
from forwhom.lake.comparisons import ComparedFigure, Comparison
from forwhom.lake.manifest import CorrectedMetric, Metric, RemedyGain

TextTable = tuple[list[str], list[list[str]]]  # headers and rows

METRIC_HEADERS = ["value", "95% interval", "scored", "unscored"]
EXTRA_HEADERS = ["items", "more calls", "more tokens", "more cost"]
NUMBERS = ["base", "new", "change", "95% interval", "adj. p", "detectable", "items"]
NOTHING_DETECTABLE = "no drop of any size"
WORST_SLICES = 5


def metric_cells(row: Metric) -> list[str]:
    """Under METRIC_HEADERS."""
    value, interval = figure_text(row["value"], row["unit"]), range_text(row["low"], row["high"], row["unit"])
    return [value + shares_text(row), interval, f"{row['scored']:,}", f"{row['unscored']:,}"]


def corrected_text(row: CorrectedMetric) -> str:
    interval = range_text(row["corrected_low"], row["corrected_high"], row["unit"])
    return "" if row["corrected"] is None else f"{figure_text(row['corrected'], row['unit'])} ({interval})"


def extra_cells(row: RemedyGain) -> list[str]:
    """Under EXTRA_HEADERS."""
    calls, cost = amount_text(row["extra_calls"], "{:,.1f}"), amount_text(row["extra_cost"], "${:.5f}")
    return [amount_text(row["items"]), calls, amount_text(row["extra_tokens"]), cost]


def change_text(value: float | None, unit: str) -> str:
    """A rate's change is in percentage points."""
    if value is None:
        return "none"
    return f"{value * 100:+.1f}" if unit == "rate" else f"{value:+.3f}"


def interval_text(row: ComparedFigure | RemedyGain) -> str:
    ends = [change_text(end, row["unit"]) for end in (row["low"], row["high"]) if end is not None]
    return " to ".join(ends) or "unknown"


def metric_text(row: ComparedFigure) -> str:
    return row["metric"] + ("" if row["higher_is_better"] else " (lower is better)")


def figure_name(row: AnyFigure) -> str:
    part = "" if row["slice"] == "all" else f", {row['slice']}"
    return f"{row['model']} on {row['benchmark']}: {row['metric']} ({row['condition']}{part})"


def cells(row: ComparedFigure) -> list[str]:
    """Under NUMBERS, and then the verdict."""
    unit, p = row["unit"], row["adjusted_p"]
    return [
        figure_text(row["base"], unit) + shares_text(base_side(row)),
        figure_text(row["new"], unit) + shares_text(row),
        change_text(row["difference"], unit),
        interval_text(row),
        "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}",
        _detectable_text(row["detectable"], unit),
        f"{row['items']:,}",
        row["verdict"],
    ]


def _detectable_text(drop: float | None, unit: str) -> str:
    if drop is None:
        return "unknown"
    return NOTHING_DETECTABLE if unit == "rate" and drop > 1 else change_text(drop, unit).lstrip("+")


def figure_table(figures: Sequence[ComparedFigure], labels: Sequence[str]) -> TextTable:
    rows = [[*(str(row.get(name)) for name in labels), metric_text(row), *cells(row)] for row in figures]
    return [*labels, "metric", *NUMBERS, "verdict"], rows


def flip_table(comparison: Comparison, labels: Sequence[str]) -> TextTable:
    rows = [
        [*(str(flip.get(name)) for name in labels), flip["item_id"], f"{flip['base']:.3g}", f"{flip['new']:.3g}"]
        for flip in comparison["flips"]
    ]
    return [*labels, "item_id", "base", "new"], rows


def sentence(row: ComparedFigure) -> str:
    base, new, change, interval, *_ = cells(row)
    return f"{figure_name(row)} went from {base} to {new}, a change of {change} (95% interval {interval})"


def title(comparison: Comparison) -> str:
    if "title" in comparison:  # a night's
        return comparison["title"]
    return f"{comparison['verdict'].capitalize()}: run {comparison['new_run_id']} against {comparison['base_run_id']}"


def headlines(comparison: Comparison) -> list[ComparedFigure]:
    return [row for row in comparison["figures"] if row["role"] == "headline"]


def with_verdict(comparison: Comparison, verdict: str) -> list[ComparedFigure]:
    rows = (row for row in comparison["figures"] if row["verdict"] == verdict)
    return sorted(rows, key=lambda row: row["role"] != "headline")


def worst_slices(comparison: Comparison) -> list[ComparedFigure]:
    """Every part that raised an alarm, and then the surest drops among the rest."""
    parts = [row for row in comparison["figures"] if row["role"] != "headline" and row["difference"] is not None]
    alarms = [row for row in parts if row["verdict"] in ("regressed", "inconclusive")]
    fell = [row for row in parts if row not in alarms and (row["p_value"] or 0) < 0.5]
    return alarms + sorted(fell, key=lambda row: row["p_value"] or 0)[:WORST_SLICES]


def remarks(comparison: Comparison) -> Iterator[str]:
    for row in comparison["figures"]:
        if row["remark"] and row["verdict"] != "not flagged":
            yield f"{figure_name(row)}: {row['remark']}."
        elif comparison["verdict"] == "failed":
            continue  # what it lacks is a finished run, not more items
        elif row["items_needed"]:
            yield f"{figure_name(row)}: about {counted(row['items_needed'], 'item')} would settle it."
        elif row["verdict"] == "inconclusive":
            cause = "there are too few items to tell" if row["low"] is None else "the change is too near the margin"
            yield f"{figure_name(row)}: {cause}."
    yield from comparison["notes"]


def flips_text(comparison: Comparison) -> str:
    return f"{counted(comparison['worse'], 'item')} flipped for the worse, and {comparison['better']:,} for the better."
