"""Writing a sheet for people to label, and reading it back. Every cell is text, and never a formula."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from forwhom.benchmarks.scoring import FINAL
from forwhom.core.errors import UsageError
from forwhom.core.files import replacing
from forwhom.core.text import digest, excerpt, printable
from forwhom.lake.calibrations import CONSENSUS
from forwhom.lake.labels import Label, SheetRow
from forwhom.models.judging.verdicts import Field, InvalidVerdict
from forwhom.sources.records import Column, Record, RowFault, clean, plain_name
from forwhom.sources.tables import read_records

ID = "row_id"
WITHDRAW = "withdraw"  # an empty cell cannot mean this, since sheets come back partly filled
MOST_NAMED = 20  # bad cells
CELL_CHARACTERS = 32_000  # a spreadsheet's cell holds 32,767


@dataclass(frozen=True)
class Sheet:
    rubric: str
    fields: Sequence[Field]
    shown: Mapping[str, Mapping[str, object]]  # by row id

    @property
    def instructions(self) -> str:
        asked = "; ".join(f"{field.name}: {_words(field)}" for field in self.fields)
        return f"Fill in {asked}. Leave a row empty to skip it, and put your name under rater.\n\n{self.rubric}"

    def table(self) -> list[list[str]]:
        shown = list(dict.fromkeys(name for row in self.shown.values() for name in row))
        blank = [*(field.name for field in self.fields), "rater", "note"]
        rows = (
            [row_id, *(_cell(row.get(name)) for name in shown)] + [""] * len(blank)
            for row_id, row in self.shown.items()
        )
        return [[ID, *(f"{name}_shown" if name in blank else name for name in shown), *blank], *rows]

    def fingerprints(self) -> dict[str, dict[str, object]]:
        """What each row shows, by which it is known again if it is parted from its id."""
        header, *rows = self.table()
        shown = slice(1, header.index(self.fields[0].name))
        columns = [*map(plain_name, header[shown])]
        return {row[0]: {"columns": columns, "hash": _fingerprint(row[shown])} for row in rows}


def _fingerprint(cells: Iterable[object]) -> str:
    """Of letters and digits alone, which saving the sheet leaves as they are."""
    return digest([re.sub(r"\W+", "", clean(cell)) for cell in cells])


def _words(field: Field) -> str:
    *others, last = field.choices
    return f"{', '.join(others)} or {last}"


def _cell(value: object) -> str:
    text = printable("" if value is None else str(value))
    return text if len(text) <= CELL_CHARACTERS else f"{text[:CELL_CHARACTERS]} [cut short]"


def check_output(path: Path) -> None:
    if path.suffix.lower() not in (".xlsx", ".csv"):
        raise UsageError(f"--output {path} should end in .xlsx or .csv.")
    if path.exists():
        raise UsageError(f"{path} already exists, and may hold someone's labels. Give another --output.")


def write_sheet(sheet: Sheet, path: Path) -> None:
    with replacing(path) as scratch:
        (_write_workbook if path.suffix.lower() == ".xlsx" else _write_csv)(sheet, scratch)


def _write_csv(sheet: Sheet, path: Path) -> None:
    header, first, *rest = sheet.table()
    rows = [[*header, "rubric"], [*first, sheet.instructions], *([*row, ""] for row in rest)]
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark to read UTF-8
        # Quoted throughout, as a spreadsheet that splits at semicolons would otherwise find new cells in the text.
        guarded = ([re.sub(r"^(?=\s*[=+\-@]|\t)", "'", cell) for cell in row] for row in rows)
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(guarded)


def _write_workbook(sheet: Sheet, path: Path) -> None:
    import xlsxwriter

    table = sheet.table()
    with xlsxwriter.Workbook(path) as book:
        page = book.add_worksheet("Labels")
        text = book.add_format({"text_wrap": True, "valign": "top", "num_format": "@"})
        bold, to_fill = book.add_format({"bold": True}), book.add_format({"valign": "top", "bg_color": "#FFF6D5"})
        choices = {field.name: list(field.choices) for field in sheet.fields}
        for column, (name, *cells) in enumerate(zip(*table, strict=True)):
            page.set_column(column, column, min(max(len(name) + 2, 14, max(map(len, cells)) // 6), 90))
            page.write_string(0, column, name, bold)
            for row, cell in enumerate(cells, 1):
                if cell:
                    # The writer takes text of this shape for markup of its own.
                    page.write_string(row, column, f" {cell}" if cell.startswith("<r>") else cell, text)
                elif name in choices:
                    page.write_blank(row, column, None, to_fill)
            if name in choices:
                allowed = {"validate": "list", "source": [*choices[name], WITHDRAW]}
                page.data_validation(1, column, len(cells), column, allowed)
        page.freeze_panes(1, 0)
        rubric = book.add_worksheet("Rubric")
        rubric.set_column(0, 0, 120)
        for row, paragraph in enumerate(sheet.instructions.split("\n\n")):
            rubric.write_string(row, 0, f" {paragraph}", text)


def read_sheet(
    path: Path, known: Mapping[str, SheetRow], fields_of: Mapping[str, Sequence[Field]], rater: str | None
) -> Iterator[tuple[Record, Label]]:
    """Each label, with the row that it stands in. `fields_of` is by the kind of a known row."""
    columns = [Column(ID), Column("rater", ("labeller", "labeler"), required=False)]
    records = list(read_records(path, columns))
    # A name typed once is meant for the whole sheet.
    named = {name for record in records if (name := record.optional("rater"))}
    default = next(iter(named)) if len(named) == 1 else None if named else rater or path.stem
    exported, bad_cells = {row["shown"]["hash"] for row in known.values()}, []
    for record in records:
        row_id = _row_id(record, known, exported)
        for field in fields_of[known[row_id]["kind"]]:
            for column, named_rater in _label_columns(record, field).items():
                try:
                    if (cell := record.unformatted(column)) is None:
                        continue
                    value = _value(record, column, field, cell)
                except RowFault as fault:  # such as a broken lookup
                    bad_cells.append(str(fault))
                    continue
                who = _rater(record, named_rater or record.optional("rater") or default)
                label: Label = {
                    **known[row_id]["label"],
                    "row_id": row_id,
                    "field": field.name,
                    "value": value,
                    "rater": who,
                    "note": record.optional("note"),
                    "file": path.name,
                }
                yield record, label
    if bad_cells:
        more = [f"And {len(bad_cells) - MOST_NAMED:,} more."] if len(bad_cells) > MOST_NAMED else []
        raise UsageError("\n".join([*bad_cells[:MOST_NAMED], *more]))


def _row_id(record: Record, known: Mapping[str, SheetRow], exported: set[str]) -> str:
    """`exported` are the fingerprints of the known rows."""
    row_id = (record.optional(ID) or "").lower()
    if row_id not in known:
        problem = f"{excerpt(row_id, 40)!r} is no row that `labels export` wrote from this lake"
        raise record.fault(ID, problem if row_id else "is empty; put the id back, or remove the row")
    shown = known[row_id]["shown"]
    if (found := _fingerprint(map(record.values.get, shown["columns"]))) != shown["hash"] and found in exported:
        raise record.fault(ID, "belongs to other text. If one column was sorted alone, undo that")
    return row_id


def _rater(record: Record, name: str | None) -> str:
    if name is None:
        raise record.fault("rater", "is empty, and the sheet has several raters; fill it in")
    name = " ".join(name.casefold().split())
    return f"{name} (a rater)" if name in (FINAL, CONSENSUS) else name


def _label_columns(record: Record, field: Field) -> dict[str, str | None]:
    """`rating`, or with its rater, as in `Rating by Sam`."""
    columns: dict[str, str | None] = {field.name: None} if field.name in record.values else {}
    for name in record.values:
        if name.startswith(f"{field.name}_by_"):
            columns[name] = name.removeprefix(f"{field.name}_by_").replace("_", " ")
        elif name.startswith(f"{field.name}_") and not name.endswith("_shown"):
            advice = f"If so, name it `{field.name} by NAME`; if not, begin it otherwise"
            raise record.fault(name, f"may hold labels. {advice}")
    if not columns:
        raise record.fault(field.name, "is missing; put it back")
    return columns


def _value(record: Record, column: str, field: Field, cell: str) -> int | None:
    """A number may have a decimal comma, or the rubric's word for it, as in `0 (Fail)`."""
    if cell.lower() == WITHDRAW:
        return None
    short = {"y": "yes", "n": "no", "1": "yes", "0": "no"} if field.is_boolean else {}
    try:
        return int(field.read(short.get(cell.lower(), re.sub(r"^(\d)(,0+| ?\([A-Za-z ]+\))$", r"\1", cell))))
    except InvalidVerdict:
        raise record.fault(column, f"{excerpt(cell, 40)!r} is not {_words(field)}") from None
