"""An xlsx file's cells, as the sheet shows them.

openpyxl's public readers fill in every empty or merged cell, which takes hours where one lies in the last row. So
this uses the sheet parser beneath them.
"""

import contextlib
import re
import warnings
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, iterparse

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE, is_date_format
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS
from xlfmt import format_value

from forwhom.sources.limits import MAX_ENTRY_CHARACTERS, too_long
from forwhom.sources.records import Cell, clean
from forwhom.sources.spreadsheets import Sheet, error_cell

_BUILT_IN: dict[int, str] = {
    **BUILTIN_FORMATS,
    # These follow the settings of whoever opens the file, so they are written in the order that all read alike.
    **dict.fromkeys((14, *range(27, 32), *range(34, 37), *range(50, 59)), "yyyy-mm-dd"),
    22: "yyyy-mm-dd hh:mm",
    32: "h:mm",
    33: "h:mm:ss",
    44: '"$"#,##0.00;"$"(#,##0.00)',  # openpyxl's lacks its semicolons
}
_UNCALCULATED = Cell(
    "=", problem="holds a formula that was never calculated; open the file in a spreadsheet, and save it"
)


class _Parser(WorkSheetParser):  # type: ignore[misc]
    recalculates = False

    def parse_cell(self, element: Element) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        if element.find(FORMULA_TAG) is not None:
            stored = element.findtext(VALUE_TAG)
            # Scripts store nothing, or store 0 and ask the spreadsheet to calculate on opening.
            if (not stored and element.get("t") != "str") or (self.recalculates and stored in (None, "0")):
                cell["data_type"] = "f"
        return cell


def read_sheets(path: Path) -> dict[str, Sheet]:
    """The visible ones, by name."""
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about what it could not write back
        reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
        reader.read_manifest()
        reader.read_workbook()
        apply_stylesheet(reader.archive, reader.wb)
        formats = _BUILT_IN | dict(enumerate(reader.wb._number_formats, BUILTIN_FORMATS_MAX_SIZE))
        by_style = {place: formats.get(style.numFmtId, "General") for place, style in enumerate(reader.wb._cell_styles)}
        struck = {place for place, style in enumerate(reader.wb._cell_styles) if _is_struck(reader.wb, style.fontId)}
        strings, sheets = _shared_strings(reader), {}
        recalculates = re.search(rb'fullCalcOnLoad="(1|true)"', reader.archive.read(reader.parser.workbook_part_name))
        for about, link in reader.parser.find_sheets():
            if about.state in (None, "visible") and "chartsheet" not in link.Type:
                with reader.archive.open(link.target) as source:
                    parser = _Parser(source, strings, data_only=True)
                    parser.recalculates = bool(recalculates)
                    sheets[about.name] = _sheet(path, parser, by_style, struck, reader.wb.epoch == MAC_EPOCH)
    return sheets


def _is_struck(workbook: Any, font: int) -> bool:
    return font < len(workbook._fonts) and bool(workbook._fonts[font].strike)


def _shared_strings(reader: Any) -> list[str]:
    """openpyxl's own reader drops the mark that tells the text `_x000D_` from a line break."""
    if (part := reader.package.find(SHARED_STRINGS)) is None:
        return []
    strings = []
    with reader.archive.open(part.PartName[1:]) as source:
        for _, node in iterparse(source):
            if node.tag.endswith("}si"):
                strings.append(Text.from_tree(node).content)
                node.clear()
    return strings


def _sheet(path: Path, parser: _Parser, formats: dict[int, str], struck: set[int], from_1904: bool) -> Sheet:
    sheet = Sheet(path)
    for number, cells in parser.parse():
        for cell in cells:
            if text := _shown(cell, formats.get(cell["style_id"] or 0, "General"), from_1904):
                if len(text) > MAX_ENTRY_CHARACTERS:
                    raise too_long(f"{path}, row {number}, has a cell that")
                if cell["style_id"] in struck and not isinstance(text, Cell):
                    text = Cell(text, is_struck=True)
                sheet.cells.setdefault(cell["row"], {})[cell["column"]] = text
        if _is_hidden(parser.row_dimensions.pop(str(number), {})) and number in sheet.cells:
            sheet.hidden.append(f"row {number}")
    spans = [(int(each["min"]), int(each["max"])) for each in parser.column_dimensions.values() if _is_hidden(each)]
    hidden = (column for column in sheet.columns() if any(low <= column <= high for low, high in spans))
    sheet.hidden[:0] = [f"column {get_column_letter(column)}" for column in hidden]
    sheet.merge([each.bounds for each in parser.merged_cells.mergeCell] if parser.merged_cells else [])
    return sheet


def _is_hidden(attributes: dict[str, str]) -> bool:
    return attributes.get("hidden") in ("1", "true")


def _shown(cell: dict[str, Any], number_format: str, from_1904: bool) -> str:
    value = cell["value"]
    if cell["data_type"] == "f":
        return _UNCALCULATED
    if cell["data_type"] == "e":
        return error_cell(value or "#ERROR!")
    if value is None or isinstance(value, str):
        return clean(value and unescape(value))
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    stored = clean(float(f"{value:.15g}") if isinstance(value, float) else value)  # a spreadsheet keeps 15 digits
    if number_format.lower() in ("general", "@"):  # how many digits these show hangs on the column's width
        return stored
    shown = ""
    with contextlib.suppress(ValueError, TypeError, ArithmeticError):  # such as a date before 1900
        shown = " ".join(format_value(value, number_format, date1904=from_1904).split())
    if not shown.strip("#"):
        return stored
    if is_date_format(number_format) and isinstance(value, int | float):
        with contextlib.suppress(ValueError, OverflowError):
            stored = str(from_excel(value, MAC_EPOCH if from_1904 else WINDOWS_EPOCH))
    return Cell(shown, stored=stored)
