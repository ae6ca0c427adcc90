"""A comparison in words and table cells, the same for the terminal, Markdown, JUnit and the webhook."""

from collections.abc import Iterator

from forwhom.analysis.caveats import shares_text
from forwhom.core.text import counted, figure_text
from forwhom.lake.tables import Row

NUMBERS = ["base", "new", "change", "95% interval", "adj. p", "detectable", "items"]
WORST_SLICES = 5


def change_text(value: float | None, unit: str) -> str:
    """A rate's change is in percentage points."""
    if value is None:
        return "none"
    return f"{value * 100:+.1f}" if unit == "rate" else f"{value:+.3f}"


def interval_text(row: Row) -> str:
    ends = [change_text(row[end], row["unit"]) for end in ("low", "high") if row[end] is not None]
    return " to ".join(ends) or "unknown"


def metric_text(row: Row) -> str:
    return str(row["metric"]) + ("" if row["higher_is_better"] else " (lower is better)")


def figure_name(row: Row) -> str:
    part = "" if row["slice"] == "all" else f", {row['slice']}"
    return f"{row['model']} on {row['benchmark']}: {row['metric']} ({row['condition']}{part})"


def cells(row: Row) -> list[str]:
    """Under NUMBERS, and then the verdict."""
    unit, p = row["unit"], row["adjusted_p"]
    return [
        figure_text(row["base"], unit) + shares_text(row, "base_"),
        figure_text(row["new"], unit) + shares_text(row),
        change_text(row["difference"], unit),
        interval_text(row),
        "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}",
        "unknown" if row["detectable"] is None else change_text(row["detectable"], unit).lstrip("+"),
        f"{row['items']:,}",
        row["verdict"],
    ]


def sentence(row: Row) -> str:
    base, new, change, interval, *_ = cells(row)
    return f"{figure_name(row)} went from {base} to {new}, a change of {change} (95% interval {interval})"


def title(comparison: Row) -> str:
    if "title" in comparison:  # a night's
        return str(comparison["title"])
    return f"{comparison['verdict'].capitalize()}: run {comparison['new_run_id']} against {comparison['base_run_id']}"


def headlines(comparison: Row) -> list[Row]:
    return [row for row in comparison["figures"] if row["role"] == "headline"]


def with_verdict(comparison: Row, verdict: str) -> list[Row]:
    rows = (row for row in comparison["figures"] if row["verdict"] == verdict)
    return sorted(rows, key=lambda row: row["role"] != "headline")


def worst_slices(comparison: Row) -> list[Row]:
    """Every part that raised an alarm, and then the surest drops among the rest."""
    parts = [row for row in comparison["figures"] if row["role"] != "headline" and row["difference"] is not None]
    alarms = [row for row in parts if row["verdict"] in ("regressed", "inconclusive")]
    fell = [row for row in parts if row not in alarms and row["p_value"] < 0.5]
    return alarms + sorted(fell, key=lambda row: row["p_value"])[:WORST_SLICES]


def remarks(comparison: Row) -> Iterator[str]:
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


def flips_text(comparison: Row) -> str:
    return f"{counted(comparison['worse'], 'item')} flipped for the worse, and {comparison['better']:,} for the better."
