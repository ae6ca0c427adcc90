"""Records from CSV and its kin."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.sources.encoding import open_text
from forwhom.sources.grid import NumberedRow, grid_records
from forwhom.sources.header import HEADER_WITHIN_ROWS, Header
from forwhom.sources.limits import MAX_ENTRY_CHARACTERS, bounded_lines, too_long
from forwhom.sources.records import Record, clean
from forwhom.sources.streams import cut_short

_DELIMITERS = ",;\t|"


def delimited_records(path: Path, header: Header) -> Iterator[Record]:
    csv.field_size_limit(MAX_ENTRY_CHARACTERS)
    with open_text(path) as file:
        lines = (line.replace("\x1a", "").lstrip("\ufeff") for line in bounded_lines(file, path))
        top = list(islice(lines, HEADER_WITHIN_ROWS))
        delimiter = max(
            _DELIMITERS, key=lambda mark: max((header.fit(line[:10_000].split(mark)) for line in top), default=())
        )
        yield from grid_records(_rows(chain(top, lines), delimiter, header), header, may_be_ragged=True)


def _rows(lines: Iterator[str], delimiter: str, header: Header) -> Iterator[NumberedRow]:
    path = header.path
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = width = last_width = 0
    while True:
        line, number = reader.line_num + 1, number + 1
        try:
            row = next(reader)
        except StopIteration:
            break
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(f"{path}, line {line}, has a cell that") from None
            problem = f"line {line}, is not valid CSV ({error})"
            advice = "The file may be cut short; otherwise put that cell in quotes, and double each quote inside it."
            if "end of data" in str(error):
                raise UsageError(f"{path}, {problem}. {advice}") from None
            header.damaged(problem, advice)
            continue
        width, last_width = last_width or width, len(row)
        yield number, [clean(cell) for cell in row]
    if header.on_damage and last_width < width and not _ends_a_line(path):
        raise cut_short(path)


def _ends_a_line(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        return file.read().rstrip(b"\0").endswith((b"\n", b"\r"))
