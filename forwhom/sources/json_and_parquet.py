"""Records from JSON, JSON Lines and Parquet."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.sources.encoding import open_text
from forwhom.sources.header import Header
from forwhom.sources.json_values import json_values
from forwhom.sources.limits import bounded_lines, cut_short, too_deep
from forwhom.sources.records import Cell, Record

_MISSING = Cell("", problem="is missing")


def _records(entries: Iterable[Any], header: Header, noun: str) -> Iterator[Record]:
    layouts: dict[tuple[str, ...], list[str]] = {}
    for number, entry in enumerate(entries, 1):
        place = f"{noun} {number}"
        if header.keeps_broken:
            fields = entry if isinstance(entry, dict) else {}
            values = dict(zip(header.names(fields), fields.values(), strict=True))
            yield Record(header.path, place, values | dict.fromkeys(header.missing(values), _MISSING))
        elif not isinstance(entry, dict):
            header.damaged(f"{place}, is not an object", f"Each needs {header.wanted}.")
        elif any(value not in (None, "") for value in entry.values()):
            if (layout := tuple(entry)) not in layouts:
                layouts[layout] = header.checked(layout, place)
            yield Record(header.path, place, dict(zip(layouts[layout], entry.values(), strict=True)))


def json_records(header: Header) -> Iterator[Record]:
    if header.on_damage and is_json_lines(header.path):
        return _records(_readable_lines(header.path, header.on_damage), header, "entry")
    return _records(_unwrapped(header), header, "entry")


def is_json_lines(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson")


def _unwrapped(header: Header) -> Iterator[Any]:
    """Exports often wrap their rows, as in {"data": [...]}."""

    def is_row(value: Any) -> bool:
        return isinstance(value, dict) and header.is_met_by(value)

    for number, value in enumerate(json_values(header.path)):
        inner = value.values() if number == 0 and isinstance(value, dict) and not is_row(value) else []
        tables = [rows for rows in inner if isinstance(rows, list) and rows and is_row(rows[0])]
        yield from tables[0] if len(tables) == 1 else [value]


def _readable_lines(path: Path, on_damage: Callable[[str], None]) -> Iterator[Any]:
    with open_text(path) as file:
        for line in filter(str.strip, bounded_lines(file, path)):
            try:
                yield json.loads(line, strict=False)
            except RecursionError:
                raise too_deep(path) from None
            except ValueError as problem:
                if not line.endswith("\n"):
                    raise cut_short(path) from None
                on_damage(f"a line is not JSON ({problem})")


def parquet_records(header: Header) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = header.path
    try:
        with pq.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist())
            yield from _records(rows, header, "row")
    except (pa.ArrowException, OSError) as error:
        raise UsageError(f"{path} cannot be read as Parquet ({excerpt(str(error), 100)}). Write it again.") from None
