"""Records from CSV and its kin."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count, islice
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.sources.encoding import open_text
from forwhom.sources.header import HEADER_WITHIN_ROWS, Header
from forwhom.sources.limits import MAX_ENTRY_CHARACTERS, bounded_lines, cut_short, too_long
from forwhom.sources.records import Record, clean
from forwhom.sources.spreadsheets import NumberedRow, sheet_records

_DELIMITERS = ",;\t|"


def delimited_records(header: Header, limit: int = MAX_ENTRY_CHARACTERS) -> Iterator[Record]:
    with delimited_rows(header, limit) as (_, rows):
        yield from sheet_records(rows, header, may_be_ragged=True)


@contextmanager
def delimited_rows(header: Header, limit: int = MAX_ENTRY_CHARACTERS) -> Iterator[tuple[str, Iterator[NumberedRow]]]:
    """The file's delimiter, and all of its rows."""
    csv.field_size_limit(limit)
    with open_text(header.path) as file:
        lines = (line.replace("\x1a", "").lstrip("\ufeff") for line in bounded_lines(file, header.path, limit))
        top = list(islice(lines, HEADER_WITHIN_ROWS))
        delimiter = max(
            _DELIMITERS, key=lambda mark: max((header.fit(line[:10_000].split(mark)) for line in top), default=())
        )
        yield delimiter, _rows(chain(top, lines), delimiter, header)


def _rows(lines: Iterator[str], delimiter: str, header: Header) -> Iterator[NumberedRow]:
    path = header.path
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = last_width = 0
    for number in count(1):
        line = reader.line_num + 1
        try:
            row = next(reader)
        except StopIteration:
            break
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(f"{path}, line {line}, has a cell that", csv.field_size_limit()) from None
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
