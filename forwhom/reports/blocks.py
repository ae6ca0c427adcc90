"""What sections hand to the templates. All of it is plain text, which the templates escape."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from forwhom.analysis.caveats import shares_text
from forwhom.core.text import figure_text, range_text
from forwhom.lake.tables import Row

Spec: TypeAlias = dict[str, Any]  # Vega-Lite


@dataclass(frozen=True)
class Cell:
    text: str
    small: str = ""
    link: str = ""
    share: float | None = None  # drawn as a bar
    is_verdict: bool = False


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    numeric: Collection[str] = ()


@dataclass(frozen=True)
class Panel:
    title: str
    spec: Spec


@dataclass(frozen=True)
class Exhibit:
    """Charts with their numbers folded beneath them, or a table alone."""

    title: str
    caption: str
    table: Table
    sql: Sequence[str] = ()
    panels: Sequence[Panel] = ()
    other_source: str = ""  # where any number that no query gave comes from
    unfolded: bool = False  # for a table that says more than its charts


INTERVALS = "Lines are 95% intervals, where there are enough items for one."
FIGURE_HEADERS = ["value", "95% interval", "scored", "unscored"]


def figure_cells(row: Row) -> list[str]:
    """A row of the `metrics` view, under FIGURE_HEADERS."""
    value, interval = figure_text(row["value"], row["unit"]), range_text(row["low"], row["high"], row["unit"])
    return [value + shares_text(row), interval, f"{row['scored']:,}", f"{row['unscored']:,}"]
