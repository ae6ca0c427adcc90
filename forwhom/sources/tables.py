"""Reading a table from CSV, TSV, xlsx, JSON, JSON Lines or Parquet, as people really save them."""

import csv
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from forwhom.errors import UsageError
from forwhom.sources.encoding import open_text, read_text
from forwhom.sources.json_values import MAX_ENTRY_CHARACTERS, json_values
from forwhom.sources.records import Column, Record, clean, plain_name
from forwhom.sources.streams import cut_short
from forwhom.text import excerpt

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet")
HEADER_WITHIN_ROWS = 50
MAX_WORKBOOK_BYTES = 1 << 30  # unpacked
_DELIMITERS = ",;\t|"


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
    path: Path, columns: Sequence[Column], *, on_damage: Callable[[str], None] | None = None, error_cell: str = ""
) -> Iterator[Record]:
    """The file's rows, without titles and empty rows. A file with none is an error.

    So is a broken row, unless `on_damage` is given to count it. A workbook's #N/A and the like read as `error_cell`.
    """
    header = _Header(path, columns, on_damage)
    readers, kind = {"parquet": _parquet, "json": _json, "delimited": _delimited}, kind_of(path)
    records = _workbook(path, header, error_cell) if kind == "workbook" else readers[kind](path, header)
    if (first := next(records, None)) is None:
        raise UsageError(f"{path} holds no rows. It needs {header.wanted}, and at least one row.")
    yield first
    yield from records


def read_column(path: Path) -> list[str]:
    """A list with no header: a workbook's first column, a JSON array, or a text file's lines."""
    kind = kind_of(path)
    if kind == "workbook":
        return [clean(row[0]) for row in next(iter(sheets(path).values()), [])]
    if kind == "delimited":
        lines = [clean(line) for line in read_text(path).splitlines()]
        # A spreadsheet quotes the cells that hold a separator, even in a single column.
        return [line[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', line) else line for line in lines]
    if kind == "json" and all(isinstance(entry, str) for entry in json_values(path)):
        return [clean(entry) for entry in json_values(path)]
    raise UsageError(f"{path} should be a plain list: one text a line, a single column, or a JSON array of strings.")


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
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or start.startswith(('{"', "[{", "[]"))
    return "json" if is_json else "delimited"


class _Header:
    def __init__(self, path: Path, columns: Sequence[Column], on_damage: Callable[[str], None] | None) -> None:
        self._path, self.on_damage = path, on_damage
        self._required = [column.name for column in columns if column.required]
        self._own = {column.name for column in columns}
        self._names = {
            plain_name(alias).replace("_", ""): column.name
            for column in columns
            for alias in (*column.aliases, column.name)
        }
        self.wanted = f"the columns {', '.join(self._required)}" if self._required else "a header"

    def names(self, cells: Iterable[Any]) -> list[str]:
        plain = [plain_name(clean(cell)) for cell in cells]
        known = [self._names.get(name.replace("_", ""), name) for name in plain]
        # A column's own name wins over an alias, so `id` beside `item_id` is just another column.
        return [own if name in plain else name for own, name in zip(plain, known, strict=True)]

    def missing(self, names: Iterable[str]) -> list[str]:
        found = set(names)
        return [name for name in self._required if name not in found]

    def fit(self, cells: Iterable[Any]) -> tuple[int, int, int]:
        """How much a row looks like the header; more is better."""
        names = self.names(cells)
        return -len(self.missing(names)), len(self._own.intersection(names)), len(set(filter(None, names)))

    def checked(self, cells: Sequence[Any], place: str) -> list[str]:
        names = self.names(cells)
        if missing := self.missing(names):
            found = excerpt(", ".join(filter(None, map(clean, cells))), 160) or "nothing"
            raise UsageError(
                f"{self._path}, {place}: no column {', '.join(map(repr, missing))}. "
                f"The file needs {self.wanted}; found {found}."
            )
        if twice := next((name for name in names if name and names.count(name) > 1), None):
            raise UsageError(f"{self._path}, {place}: two columns both mean {twice!r}. Remove or rename one.")
        return names


def _header_row(rows: Sequence[Sequence[Any]], header: _Header) -> int:
    return max(range(len(rows)), key=lambda n: header.fit(rows[n])[:2])


def _grid(path: Path, rows: Iterator[Sequence[Any]], header: _Header) -> Iterator[Record]:
    top = list(islice(rows, HEADER_WITHIN_ROWS))
    if not any(clean(cell) for row in top for cell in row):
        return
    start = _header_row(top, header)
    names = header.checked(top[start], f"row {start + 1}")
    labels = [clean(cell) for cell in top[start]]
    while not names[-1]:
        names.pop()
    for number, row in enumerate(chain(top[start + 1 :], rows), start + 2):
        cells = [clean(cell) for cell in row]
        if not any(cells) or cells == labels:  # joined files repeat their header
            continue
        if header.on_damage and (any(cells[len(names) :]) or len(cells) < len(names)):
            header.on_damage(f"row {number} has {len(cells)} cells, and the header {len(names)}")
            continue
        if any(cells[len(names) :]):
            raise UsageError(
                f"{path}, row {number}, has more cells than the header has names. "
                "Name every column, and put quotes around text that holds the separator."
            )
        cells += [""] * (len(names) - len(cells))
        yield Record(path, f"row {number}", {name: cell for name, cell in zip(names, cells, strict=False) if name})


def _delimited(path: Path, header: _Header) -> Iterator[Record]:
    csv.field_size_limit(MAX_ENTRY_CHARACTERS)
    with open_text(path) as file:
        top = list(islice(file, HEADER_WITHIN_ROWS))
        delimiter = max(
            _DELIMITERS, key=lambda mark: max((header.fit(line[:10_000].split(mark)) for line in top), default=())
        )
        lines = (line.replace("\x1a", "").lstrip("\ufeff") for line in chain(top, file))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)

        def rows() -> Iterator[list[str]]:
            width = last_width = 0
            while True:
                line = reader.line_num + 1
                try:
                    row = next(reader)
                except StopIteration:
                    break
                except csv.Error as error:
                    if not header.on_damage or "end of data" in str(error):
                        raise UsageError(
                            f"{path}, line {line}, is not valid CSV ({error}). The file may be cut short; "
                            "otherwise put that cell in quotes, and double each quote inside it."
                        ) from None
                    header.on_damage(f"line {line} is not valid CSV ({error})")
                    continue
                width, last_width = last_width or width, len(row)
                yield row
            if header.on_damage and last_width < width and not _ends_a_line(path):
                raise cut_short(path)

        yield from _grid(path, rows(), header)


def _ends_a_line(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        return file.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def sheets(path: Path, error_cell: str = "") -> dict[str, list[tuple[Any, ...]]]:
    """Every visible sheet's cells, as text, from its first row."""
    import fastexcel

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                    raise UsageError(f"{path} unpacks to over {MAX_WORKBOOK_BYTES >> 30} GB. Save it as CSV.")
        workbook = fastexcel.read_excel(path.read_bytes())
        loaded = [
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in workbook.sheet_names
        ]
        return {sheet.name: _cells(sheet, error_cell) for sheet in loaded if sheet.visible == "visible"}
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{path} cannot be read as a workbook ({excerpt(str(error), 100)}). Save it as xlsx, with no password."
        ) from None


def _cells(sheet: Any, error_cell: str) -> list[tuple[Any, ...]]:
    rows: list[tuple[Any, ...]] = sheet.to_polars().rows()
    found = sheet.to_arrow_with_errors()[1] if error_cell else None
    for row, column in (error.offset_position for error in found.errors) if found else []:
        rows[row] = (*rows[row][:column], error_cell, *rows[row][column + 1 :])
    return rows


def _workbook(path: Path, header: _Header, error_cell: str) -> Iterator[Record]:
    filled = {name: rows for name, rows in sheets(path, error_cell).items() if rows}
    fits = {name: max(header.fit(row) for row in rows[:HEADER_WITHIN_ROWS]) for name, rows in filled.items()}
    complete = [name for name, fit in fits.items() if fit[0] == 0]
    if len(complete) > 1:
        raise UsageError(f"{path} has {header.wanted} on the sheets {', '.join(complete)}. Keep them on one.")
    if filled:
        yield from _grid(path, iter(filled[max(fits, key=lambda name: fits[name])]), header)


def _objects(path: Path, entries: Iterable[Any], header: _Header, noun: str) -> Iterator[Record]:
    layouts: dict[tuple[str, ...], list[str]] = {}
    for number, entry in enumerate(entries, 1):
        place = f"{noun} {number}"
        if not isinstance(entry, dict):
            raise UsageError(f"{path}, {place}, is not an object. Each needs {header.wanted}.")
        if any(value not in (None, "") for value in entry.values()):
            if (layout := tuple(entry)) not in layouts:
                layouts[layout] = header.checked(layout, place)
            yield Record(path, place, dict(zip(layouts[layout], entry.values(), strict=True)))


def _json(path: Path, header: _Header) -> Iterator[Record]:
    def unwrapped() -> Iterator[Any]:
        for number, value in enumerate(json_values(path)):
            # Exports often wrap their rows, as in {"data": [...]}.
            wraps = number == 0 and isinstance(value, dict) and header.missing(header.names(value))
            inner = [rows for rows in value.values() if _is_table(rows, header)] if wraps else []
            yield from inner[0] if len(inner) == 1 else [value]

    if header.on_damage and path.suffix.lower() in (".jsonl", ".ndjson"):
        return _objects(path, _readable_lines(path, header.on_damage), header, "entry")
    return _objects(path, unwrapped(), header, "entry")


def _readable_lines(path: Path, on_damage: Callable[[str], None]) -> Iterator[Any]:
    with open_text(path) as file:
        for line in filter(str.strip, file):
            try:
                yield json.loads(line, strict=False)
            except (ValueError, RecursionError) as problem:
                if not line.endswith("\n"):
                    raise cut_short(path) from None
                on_damage(f"a line is not JSON ({problem})")


def _is_table(rows: Any, header: _Header) -> bool:
    first = rows[0] if isinstance(rows, list) and rows else None
    return isinstance(first, dict) and not header.missing(header.names(first))


def _parquet(path: Path, header: _Header) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist())
            yield from _objects(path, rows, header, "row")
    except (pa.ArrowException, OSError) as error:
        raise UsageError(f"{path} cannot be read as Parquet ({excerpt(str(error), 100)}). Write it again.") from None
