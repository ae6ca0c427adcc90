"""Finding the table in a workbook."""

import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.sources.header import HEADER_WITHIN_ROWS, Header
from forwhom.sources.read_options import warn_once
from forwhom.sources.records import Record, clean
from forwhom.sources.spreadsheets import Sheet, error_cell, sheet_records

MAX_WORKBOOK_BYTES = 1 << 30  # unpacked


def workbook_records(header: Header) -> Iterator[Record]:
    path = header.path
    filled = {name: sheet for name, sheet in sheets(path).items() if any(sheet.rows())}
    fits = {
        name: max(header.fit(cells) for _, cells in islice(sheet.rows(), HEADER_WITHIN_ROWS))
        for name, sheet in filled.items()
    }
    complete = [name for name, fit in fits.items() if fit[0] == 0]
    if len(complete) > 1:
        raise UsageError(f"{path} has {header.wanted} on the sheets {', '.join(complete)}. Keep them on one.")
    if filled:
        sheet = filled[max(fits, key=lambda name: fits[name])]
        sheet.warn_of_hidden()
        yield from sheet_records(sheet.rows(), header)


def sheets(path: Path) -> dict[str, Sheet]:
    """The visible ones, by name."""
    from forwhom.sources import xlsx

    try:
        return xlsx.read_sheets(path) if _is_xlsx(path) else _bare_values(path)
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes it raise
        raise UsageError(
            f"{path} cannot be read as a workbook ({excerpt(str(error), 100)}). Save it as xlsx, with no password."
        ) from None


def _is_xlsx(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise UsageError(f"{path} unpacks to over the limit of {MAX_WORKBOOK_BYTES >> 30} GB. Save it as CSV.")
        return "xl/workbook.xml" in archive.namelist() and b"purl.oclc.org" not in archive.read("xl/workbook.xml")


def _bare_values(path: Path) -> dict[str, Sheet]:
    """From xls, xlsb, ods and Strict Open XML, which openpyxl does not read."""
    import fastexcel

    workbook, found = fastexcel.read_excel(path.read_bytes()), {}
    for name in workbook.sheet_names:
        loaded = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if loaded.visible == "visible":
            found[name] = sheet = Sheet(path)
            for number, row in enumerate(loaded.to_polars().rows(), 1):
                sheet.cells[number] = {column: text for column, text in enumerate(map(clean, row), 1) if text}
            errors = loaded.to_arrow_with_errors()[1]
            for above, beside in (error.offset_position for error in errors.errors) if errors else []:
                sheet.cells[above + 1][beside + 1] = error_cell("#ERROR!")
    warn_once(
        path,
        "kind",
        f"{path} is not a plain xlsx workbook, so only its bare values are read: a merged cell counts for its first "
        "row alone, and 8% reads as 0.08. Save it as xlsx to have it read as it is shown.",
    )
    return found
