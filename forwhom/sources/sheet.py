"""A workbook's sheet, held sparsely so that one far-off cell costs nothing."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.sources.grid import Merged, NumberedRow
from forwhom.sources.reading import warn_once

MAX_MERGED_CELLS = 1_000_000


@dataclass
class Sheet:
    """Rows and columns count from 1."""

    path: Path
    cells: dict[int, dict[int, str]] = field(default_factory=dict)  # those that are not empty, by row and column
    hidden: list[str] = field(default_factory=list)  # such as "row 4", of those that hold something

    def merge(self, ranges: Sequence[tuple[int, int, int, int]]) -> None:
        """Give each range, as left, top, right and bottom, its first cell's value."""
        rows, columns, left_to_fill = sorted(self.cells), self.columns(), MAX_MERGED_CELLS
        for left, top, right, bottom in ranges:
            first = self.cells.get(top, {}).get(left, "")
            across, down = _between(columns, left, right), _between(rows, top, bottom)
            if (left_to_fill := left_to_fill - len(across) * len(down)) < 0:
                raise UsageError(f"{self.path} is over the limit of {MAX_MERGED_CELLS:,} merged cells. Unmerge them.")
            for row, column in ((row, column) for row in down for column in across if (row, column) != (top, left)):
                part = Merged.of(first, is_beside=column > left, is_below=row > top)
                self.cells[row][column] = part if first else ""

    def columns(self) -> list[int]:
        return sorted({column for row in self.cells.values() for column in row})

    def rows(self) -> Iterator[NumberedRow]:
        """Without the rows and columns that are empty, or only continue merged cells."""
        columns = self.columns()
        for number in sorted(self.cells):
            row = self.cells[number]
            if any(cell and not isinstance(cell, Merged) for cell in row.values()):
                yield number, [row.get(column, "") for column in columns]

    def warn_of_hidden(self) -> None:
        """They are read, as they are saved to CSV: a filter that was left on must not drop scenarios."""
        if self.hidden:
            more = f" and {len(self.hidden) - 3:,} more" if len(self.hidden) > 3 else ""
            hides = f"{self.path} hides {', '.join(self.hidden[:3])}{more}."
            warn_once(self.path, "hidden", f"{hides} Hidden cells are read too, so delete any that you do not want.")


def _between(places: list[int], low: int, high: int) -> list[int]:
    return places[bisect_left(places, low) : bisect_right(places, high)]
