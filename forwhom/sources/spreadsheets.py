"""From a spreadsheet's cells to records, whether it was saved as a workbook or as CSV."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Self, TypeAlias

from forwhom.core.errors import UsageError
from forwhom.core.text import counted, excerpt
from forwhom.sources.header import HEADER_WITHIN_ROWS, Header
from forwhom.sources.read_options import warn_once
from forwhom.sources.records import Cell, Record, problem_of

NumberedRow: TypeAlias = tuple[int, list[str]]

MAX_MERGED_CELLS = 1_000_000
# A spreadsheet saves them in CSV too, and pastes them as text.
ERROR_TEXTS = frozenset(
    ("#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!")
)


class Merged(str):
    """The part of a merged cell that lies right of or below its first cell, which is `first`."""

    first: str
    is_beside: bool
    is_below: bool

    def __new__(cls, first: str, *, is_beside: bool = False, is_below: bool = False) -> Self:
        part = super().__new__(cls, first)
        part.first, part.is_beside, part.is_below = first, is_beside, is_below
        return part


@dataclass
class Sheet:
    """Held sparsely, so that one far-off cell costs nothing. Rows and columns count from 1."""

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
                part = Merged(first, is_beside=column > left, is_below=row > top)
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


def error_cell(text: str) -> Cell:
    return Cell(text, problem=f"holds the spreadsheet error {text}; mend its formula, or type the value")


def value_of(cell: str) -> str:
    cell = cell.first if isinstance(cell, Merged) else cell
    return error_cell(cell) if cell in ERROR_TEXTS else cell


def sheet_records(rows: Iterator[NumberedRow], header: Header, *, may_be_ragged: bool = False) -> Iterator[Record]:
    """From clean cells, without titles, headings and empty rows."""
    path, top = header.path, list(islice(rows, HEADER_WITHIN_ROWS))
    if not any(any(cells) for _, cells in top):
        return
    end, labels = _header_row(top, header)
    names = header.checked(labels, f"row {top[end][0]}")
    while not names[-1]:
        names.pop()
    # Files that were joined repeat their header.
    repeated = [_trimmed(cells) for cells in (labels, top[end][1])]
    body = (row for row in chain(top[end + 1 :], rows) if any(row[1]) and _trimmed(row[1]) not in repeated)
    # A header that is merged across names its first column. Nothing else may stand under it.
    under_merged = [place for place, cell in enumerate(top[end][1][: len(names)]) if _is_beside(cell)]
    for number, cells in body:
        # Even an extra cell that is empty may have been pushed there by an unquoted comma.
        if may_be_ragged and len(cells) not in (len(labels), len(names)):
            header.damaged(
                f"row {number}, has {'more' if len(cells) > len(names) else 'fewer'} cells than the header: "
                f"{counted(len(cells), 'cell')} for {counted(len(names), 'column')}",
                "Put quotes around text that holds the separator or a line break, and give each row one separator "
                "between every two columns, even empty ones.",
            )
            continue
        if _is_heading(cells, names):
            message = f"{path}, row {number}, is one merged cell. Such rows are taken for headings, and left out."
            warn_once(path, "heading", message)
            continue
        unnamed = (cells[place] for place in (*under_merged, *range(len(names), len(cells))) if place < len(cells))
        if stray := next((cell for cell in unnamed if cell and not _is_beside(cell)), None):
            header.damaged(
                f"row {number}, has more cells than the header has names: {excerpt(stray, 40)!r} is in no column",
                "Name every column or clear that cell, and in CSV put quotes around text that holds the separator.",
            )
            continue
        values = {name: value_of(cell) for name, cell in zip_longest(names, cells, fillvalue="") if name}
        yield Record(path, f"row {number}", values)


def _header_row(top: Sequence[NumberedRow], header: Header) -> tuple[int, list[str]]:
    """The place of the header's last row, and its labels. Merged cells make a header of several rows."""
    end = max(range(len(top)), key=lambda place: header.fit(top[place][1])[:2])
    labels = top[end][1]
    while end + 1 < len(top) and any(isinstance(cell, Merged) and cell.is_below for cell in top[end + 1][1]):
        end += 1
        labels = [lower or upper for upper, lower in zip_longest(labels, top[end][1], fillvalue="")]
    for label in labels:
        if problem := problem_of(value_of(label)):
            raise UsageError(f"{header.path}, row {top[end][0]}: a cell of the header {problem}.")
    return end, ["" if _is_beside(label) else label for label in labels]


def _is_beside(cell: str) -> bool:
    return isinstance(cell, Merged) and cell.is_beside


def _is_heading(cells: Sequence[str], names: Iterable[str]) -> bool:
    if not any(map(_is_beside, cells)):
        return False
    filled = [cell for name, cell in zip(names, cells, strict=False) if name and cell]
    return len(filled) > 1 and all(map(_is_beside, filled[1:]))


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]
