"""One bad row of a published file is dropped and counted, as the user cannot mend it. In their own it is an error."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from forwhom.benchmarks.items import Dropped
from forwhom.core.errors import UsageError
from forwhom.core.text import counted
from forwhom.sources.published import is_named_as_published
from forwhom.sources.records import Column, Record, RowFault
from forwhom.sources.tables import read_records

log = logging.getLogger(__name__)
T = TypeVar("T")


def read_rows(
    benchmark: str, path: Path, columns: Sequence[Column], read: Callable[[Record], T]
) -> Iterator[T | Dropped]:
    if is_named_as_published(benchmark, path):
        return dropping_faults(read_records(path, columns, keep_broken=True), read)
    return map(read, read_records(path, columns))


def dropping_faults(records: Iterable[Record], read: Callable[[Record], T]) -> Iterator[T | Dropped]:
    """One result for each record. A file that is mostly faults has another layout, and is refused."""
    rows = 0
    faults: list[str] = []
    for record in records:
        rows += 1
        try:
            yield read(record)
        except RowFault as fault:
            faults.append(str(fault))
            yield Dropped(f"unusable {fault.column} in {record.path.name}")
    if len(faults) > rows / 2:
        raise UsageError(f"{faults[0]} In all, {len(faults):,} of its {counted(rows, 'row')} cannot be used.")
    if faults:
        log.warning("Left out %s of a published file. The first: %s", counted(len(faults), "row"), faults[0])
