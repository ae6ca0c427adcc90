"""Streaming the rows of a log file: JSON, JSON Lines, CSV or Parquet, compressed or not.

The readers in `sources` need a path on this machine, and their errors quote cells.
"""

import csv
import io
import json
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, TextIO, cast

from forwhom.core.errors import UsageError
from forwhom.logs.reading.fields import known_columns
from forwhom.logs.reading.files import LogFile
from forwhom.sources.header import HEADER_WITHIN_ROWS
from forwhom.sources.json_values import JsonStream
from forwhom.sources.limits import CHUNK, MAX_ENTRY_CHARACTERS, bounded_lines, cut_short
from forwhom.sources.read_options import named_encoding
from forwhom.sources.streams import DAMAGE, decompressor_for

_PADDING = "\ufeff\x1a\0 \t\r\n"


def rows_of(file: LogFile, unread: Counter[str], advance: Callable[[int], None]) -> Iterator[Any]:
    """`advance` gets the bytes consumed, which sum to the file's size."""
    path, told = Path(file.name), 0
    try:
        with file.open() as raw:
            for row in _rows(raw, path, unread):
                yield row
                if (reached := min(raw.tell(), file.size)) > told:
                    advance(reached - told)
                    told = reached
    except EOFError:
        raise cut_short(path) from None
    except UnicodeError:
        raise UsageError(f"{path} is not text in {named_encoding() or 'UTF-8'}. Export it again as UTF-8.") from None
    except DAMAGE as error:
        cause = getattr(error, "strerror", None) or "its compression is damaged"
        raise UsageError(f"{path} cannot be read ({cause}). Check it, or fetch it again.") from None
    advance(file.size - told)


def _rows(raw: IO[bytes], path: Path, unread: Counter[str]) -> Iterator[Any]:
    unpacking = decompressor_for(_start(raw))
    stream = cast(IO[bytes], unpacking(raw)) if unpacking else raw
    if (start := _start(stream)).startswith(b"PAR1"):
        yield from _parquet(stream, path)
        return
    encoding = json.detect_encoding(start)
    with io.TextIOWrapper(stream, (named_encoding() or encoding) if encoding == "utf-8" else encoding) as text:
        top = [line for each in text.read(CHUNK).split("\n")[:100] if (line := each.strip(_PADDING))]
        text.seek(0)
        is_named_lines = not {".jsonl", ".ndjson"}.isdisjoint(path.suffixes)
        if not top or _is_json(top[0]) or (is_named_lines and top[0] not in ("{", "[") and top[0][:2] != "[{"):
            yield from _lines(text, path, unread)
        elif top[0].startswith(("{", "[")):
            yield from JsonStream(path, text)
        else:
            yield from _delimited(text, path, top, unread)


def _start(stream: IO[bytes]) -> bytes:
    start = stream.read(6)
    stream.seek(0)
    return start


def _is_json(line: str) -> bool:
    try:
        return isinstance(json.loads(line, strict=False), dict | list)
    except (ValueError, RecursionError):
        return False


def _lines(text: TextIO, path: Path, unread: Counter[str]) -> Iterator[Any]:
    for line in bounded_lines(text, path):
        try:
            if entry := line.strip(_PADDING):
                yield json.loads(entry, strict=False)
        except (ValueError, RecursionError):
            if not line.endswith("\n"):
                raise cut_short(path) from None
            unread["a line that is not JSON"] += 1


def _delimited(text: TextIO, path: Path, top: list[str], unread: Counter[str]) -> Iterator[dict[str, str]]:
    csv.field_size_limit(MAX_ENTRY_CHARACTERS)
    delimiter = max(",;\t|", key=lambda mark: max(known_columns(line[:10_000].split(mark)) for line in top))
    lines = (line.replace("\x1a", "").lstrip("\ufeff") for line in bounded_lines(text, path))
    reader, is_short = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), False
    try:
        if not (header := next((row for row in islice(reader, HEADER_WITHIN_ROWS) if known_columns(row) > 1), None)):
            raise UsageError(f"{path} is not JSON, Parquet or a table with columns such as `input` and `output`.")
        for row in reader:
            if any(row) and row != header:
                is_short = len(row) < len(header)
                if is_short or any(row[len(header) :]):
                    unread["a row whose cells do not match the header"] += 1
                else:
                    yield dict(zip(header, row, strict=False))
    except csv.Error as error:
        if "end of data" in str(error):
            raise cut_short(path) from None
        raise UsageError(f"{path}, line {reader.line_num}, is not valid CSV ({error}). Export it again.") from None
    if is_short:
        raise cut_short(path)


def _parquet(stream: IO[bytes], path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(stream, buffer_size=CHUNK, pre_buffer=False)
        for batch in file.iter_batches(128, use_threads=False):
            yield from batch.to_pylist(maps_as_pydicts="lossy")
    except (pa.ArrowException, OSError):
        raise UsageError(f"{path} is Parquet that is cut short or damaged. Fetch it again.") from None
