"""Reading a table from CSV, TSV, xlsx, JSON, JSON Lines or Parquet, as people really save them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.sources.delimited import delimited_records
from forwhom.sources.encoding import open_text, read_text
from forwhom.sources.header import Header
from forwhom.sources.json_and_parquet import is_json_lines, json_records, parquet_records
from forwhom.sources.json_values import json_values
from forwhom.sources.records import Column, Record, clean, problem_of
from forwhom.sources.spreadsheets import value_of
from forwhom.sources.workbooks import sheets, workbook_records

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet")
_READERS = {
    "parquet": parquet_records,
    "json": json_records,
    "delimited": delimited_records,
    "workbook": workbook_records,
}


def as_paths(files: str | Path | Iterable[str | Path]) -> list[Path]:
    return [Path(file).expanduser() for file in ([files] if isinstance(files, str | Path) else files)]


def files_in(paths: Iterable[Path], suffixes: Sequence[str] = SUFFIXES) -> list[Path]:
    """The files named, and those in the folders named, each once."""
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist. Check the path.")
        inside = [
            file
            for file in sorted(path.rglob("*"))
            if file.is_file()
            and file.suffix.lower() in suffixes
            and not any(part.startswith((".", "~$", "__MACOSX")) for part in file.relative_to(path).parts)
        ]
        if path.is_dir() and not inside:
            raise UsageError(f"The folder {path} holds no file ending in {', '.join(suffixes)}.")
        files += inside or [path]
    return list({file.resolve(): file for file in files}.values())


def read_records(
    path: Path,
    columns: Sequence[Column],
    *,
    on_damage: Callable[[str], None] | None = None,
    error_cell: str = "",
    keep_broken: bool = False,
) -> Iterator[Record]:
    """The file's rows, without titles and empty rows. A file with none is an error.

    So is a broken row, unless `on_damage` is given to count it. A cell such as #N/A is a fault once it is asked for,
    unless `error_cell` gives a text to read in its place. With `keep_broken`, every entry of JSON or Parquet keeps its
    place, and what it lacks is likewise a fault once it is asked for.
    """
    header = Header(path, columns, on_damage, keep_broken)
    records = _READERS[kind_of(path)](header)
    if (first := next(records, None)) is None:
        raise UsageError(f"{path} holds no rows. It needs {header.wanted}, and at least one row.")
    for record in chain([first], records):
        if error_cell:
            values = {name: error_cell if problem_of(cell) else cell for name, cell in record.values.items()}
            record = replace(record, values=values)
        yield record


def read_column(path: Path) -> list[str]:
    """A list with no header: a workbook's first column, a JSON array, or a text file's lines."""
    kind = kind_of(path)
    if kind == "workbook":
        return list(_without_errors(path, _first_column(path)))
    if kind == "delimited":
        lines = [clean(line) for line in read_text(path).splitlines() if not line.startswith("```")]
        # A spreadsheet quotes the cells that hold a separator, even in a single column.
        unquoted = (line[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', line) else line for line in lines)
        return list(_without_errors(path, unquoted))
    if kind == "json" and all(isinstance(entry, str) for entry in json_values(path)):
        return [clean(entry) for entry in json_values(path)]
    raise UsageError(f"{path} should be a plain list: one text a line, a single column, or a JSON array of strings.")


def _first_column(path: Path) -> list[str]:
    sheet = next((sheet for sheet in sheets(path).values() if sheet.columns()), None)
    if sheet is None:
        return []
    sheet.warn_of_hidden()
    column = sheet.columns()[0]
    texts = {number: row[column] for number, row in sheet.cells.items() if column in row}
    return [texts.get(number, "") for number in range(1, max(texts) + 1)]


def _without_errors(path: Path, cells: Iterable[str]) -> Iterator[str]:
    for number, value in enumerate(map(value_of, cells), 1):
        if problem := problem_of(value):
            raise UsageError(f"{path}, row {number}, {problem}.")
        yield str(value)


def kind_of(path: Path) -> str:
    """By content, since files are often saved under another ending."""
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if magic == b"PAR1":
        return "parquet"
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return "workbook"
    if magic.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"\xfd7zX")):
        raise UsageError(f"{path} is compressed. Unpack it first.")
    with open_text(path) as text:
        start = "".join(text.read(4096).split()).lstrip("\ufeff")
    if start.startswith("versionhttps://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    is_json = path.suffix.lower() == ".json" or is_json_lines(path) or start.startswith(('{"', "[{", "[]"))
    return "json" if is_json else "delimited"
