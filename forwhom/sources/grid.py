"""Rows of cells to records: what delimited text and workbooks have in common."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import TypeAlias

from forwhom.core.errors import UsageError
from forwhom.core.text import counted, excerpt
from forwhom.sources.header import HEADER_WITHIN_ROWS, Header
from forwhom.sources.reading import warn_once
from forwhom.sources.records import Record, Unreadable

NumberedRow: TypeAlias = tuple[int, list[str]]

# A spreadsheet saves them in CSV too, and pastes them as text.
ERROR_TEXTS = frozenset(
    ("#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!")
)


class Merged(str):
    """The part of a merged cell that lies right of or below its first cell, which is `first`."""

    first: str
    is_beside: bool
    is_below: bool

    @classmethod
    def of(cls, first: str, *, is_beside: bool, is_below: bool) -> "Merged":
        part = cls(first)
        part.first, part.is_beside, part.is_below = first, is_beside, is_below
        return part


def error_cell(text: str) -> Unreadable:
    return Unreadable.of(text, f"holds the spreadsheet error {text}; mend its formula, or type the value")


def value_of(cell: str) -> str:
    cell = cell.first if isinstance(cell, Merged) else cell
    return error_cell(cell) if cell in ERROR_TEXTS else cell


def grid_records(rows: Iterator[NumberedRow], header: Header, *, may_be_ragged: bool = False) -> Iterator[Record]:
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
    for label in map(value_of, labels):
        if isinstance(label, Unreadable):
            raise UsageError(f"{header.path}, row {top[end][0]}: a cell of the header {label.problem}.")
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
