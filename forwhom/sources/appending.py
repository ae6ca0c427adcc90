"""Adding rows to a table that people edit, in xlsx or CSV. No row that is there is changed."""

import csv
import logging
import re
import shutil
import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from forwhom.core.errors import UsageError
from forwhom.core.files import replacing
from forwhom.sources.delimited import delimited_rows
from forwhom.sources.header import HEADER_WITHIN_ROWS, Header
from forwhom.sources.records import Column, clean

log = logging.getLogger(__name__)

Rows = Sequence[Mapping[str, str]]
_LOST_BY_OPENPYXL = ("xl/charts/", "xl/media/", "xl/threadedComments/", "xl/drawings/drawing")
_WIDEST = 60


def as_cell(text: str) -> str:
    """Without control characters, which xlsx cannot hold, or a start that a spreadsheet takes for a formula."""
    return re.sub(r"^[\s=+@-]+", "", re.sub(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]", " ", clean(text))).strip()


def check_appendable(path: Path) -> None:
    if path.suffix.lower() not in (".xlsx", ".csv") or path.is_dir():
        raise UsageError(f"Rows can be added to a file that ends in .xlsx or .csv, and {path} is neither.")
    for mark in (path.with_name(f"~${path.name}"), path.with_name(f".~lock.{path.name}#")):
        if mark.exists():
            raise UsageError(
                f"{path} is open in a spreadsheet, whose next save would undo the new rows. "
                f"Close it, or if it is closed, delete {mark.name}."
            )


def append_rows(
    path: Path,
    rows: Rows,
    columns: Sequence[Column],
    choices: Mapping[str, Sequence[str]],
    check: Callable[[Path], Any],
) -> None:
    """Make the table if there is none. `check` gets the result before it replaces anything, and may raise.

    `columns` give the header's other spellings, and `choices` the values that a new column offers in a workbook.
    """
    check_appendable(path)
    header, names = Header(path, columns, None, False), list(dict.fromkeys(name for row in rows for name in row))
    with replacing(path.resolve()) as scratch:
        if path.suffix.lower() == ".xlsx":
            _extended_workbook(header, names, rows, choices).save(scratch)
        else:
            _write_extended_csv(header, names, rows, scratch)
        check(scratch)


def _write_extended_csv(header: Header, names: list[str], rows: Rows, target: Path) -> None:
    delimiter, table = ",", [list[str]()]
    if header.path.exists():
        with delimited_rows(header) as (delimiter, found):
            table = [cells for _, cells in found]
    labels = max(table[:HEADER_WITHIN_ROWS], key=header.fit)
    labels += [name for name in names if name not in header.names(labels)]
    order = header.names(labels)
    table = [cells + [""] * (len(order) - len(cells)) for cells in table]
    with target.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark to read UTF-8
        # Quoted throughout, as a spreadsheet that splits at semicolons would otherwise find new cells in the text.
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)
        writer.writerows([*table, *([row.get(name, "") for name in order] for row in rows)])


def _extended_workbook(header: Header, names: list[str], rows: Rows, choices: Mapping[str, Sequence[str]]) -> Any:
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.datavalidation import DataValidation

    book = _opened(header.path)
    tops = [
        (page, number, cells)
        for page in book.worksheets
        if page.sheet_state == "visible"
        for number, cells in enumerate(islice(page.values, HEADER_WITHIN_ROWS), 1)
    ]
    page, top, labels = max(tops, key=lambda each: header.fit(each[2]), default=(book.active, 1, ()))
    filled = [place for place, cell in page._cells.items() if cell.value not in (None, "")]
    last_row, width = (max((place[axis] for place in filled), default=start) for axis, start in ((0, top), (1, 0)))
    places = {name: place for place, name in enumerate(header.names(labels), 1)}
    for place, name in enumerate([name for name in names if name not in places], width + 1):
        places[name], label = place, page.cell(top, place, name)
        label.font, longest = Font(bold=True), max(len(row.get(name, "")) for row in rows)
        page.column_dimensions[label.column_letter].width = min(max(longest, len(name), 8) + 2, _WIDEST)
        if name in choices:
            page.add_data_validation(offered := DataValidation(type="list", formula1=f'"{",".join(choices[name])}"'))
            offered.add(f"{label.column_letter}{top + 1}:{label.column_letter}1048576")
    for number, row in enumerate(rows, last_row + 1):
        for name, text in row.items():
            cell = page.cell(number, places[name], text or None)
            # An emptied row keeps its formats, and may have been struck through.
            cell.font, cell.alignment = Font(), Alignment(wrap_text=True, vertical="top")
            cell.data_type = "s"
    page.freeze_panes = page.freeze_panes or f"A{top + 1}"
    return book


def _opened(path: Path) -> Any:
    import openpyxl

    if not path.exists():
        return openpyxl.Workbook()
    with zipfile.ZipFile(path) as archive:
        if any(name.startswith(_LOST_BY_OPENPYXL) for name in archive.namelist()):
            copies = (path.with_stem(f"{path.stem}-{number}") for number in range(1, 10_000))
            shutil.copy(path, copy := next(each for each in copies if not each.exists()))
            log.warning("%s may lose its charts, pictures and comment threads. %s is a copy with them.", path, copy)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        return openpyxl.load_workbook(path, rich_text=True)
