"""Finding the records about one run or suite without reading them all.

A link is a small object, `index/KIND/SUBJECT/ID`, that is written before its record. It only narrows a search: readers
check each record that it leads to. Until a bucket's index is complete, every record is a candidate. On a disk, where
any tool may add files, so is each record that is not under the subject `all`.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Literal, TypeVar, get_args

from forwhom.lake.buckets import each_of
from forwhom.lake.files import write_json
from forwhom.lake.paths import LakePath, newest_first, on_this_machine
from forwhom.lake.root import Lake

T = TypeVar("T")
Kind = Literal["runs", "nights", "comparisons", "validations"]

KINDS: tuple[Kind, ...] = get_args(Kind)
ALL = "all"
_COMPLETE: set[Path] = set()  # an index stays complete, so a process asks once


def completion_marker(lake: Lake) -> LakePath:
    return lake.live().folder("index") / "complete.json"


def is_indexed(lake: Lake) -> bool:
    if not lake.storage.is_shared:
        return not unlinked(lake, "runs")
    if (known := on_this_machine(lake.path)) not in _COMPLETE and completion_marker(lake).exists():
        _COMPLETE.add(known)
    return known in _COMPLETE


def links_under(lake: Lake, kind: Kind, subject: str) -> LakePath:
    return lake.live().folder("index") / kind / subject


def unlinked(lake: Lake, kind: Kind) -> set[str]:
    """The records on a disk whose links may not all be there."""
    if lake.storage.is_shared:
        return set()
    stored, known = (
        {path.name.partition(".")[0] for path in folder.glob("[!.]*") if path.suffix not in (".lock", ".log")}
        for folder in (lake.folder(kind), links_under(lake, kind, ALL))
    )
    return stored - known


def link(lake: Lake, kind: Kind, record_id: str, subjects: Iterable[str], *, is_final: bool = True) -> None:
    """`is_final` unless the record may yet gain a subject."""
    for subject in (*subjects, *([ALL] if is_final and not lake.storage.is_shared else [])):
        path = links_under(lake, kind, subject) / record_id
        if lake.storage.is_shared or not path.exists():
            write_json(path, record_id)


def linked(lake: Lake, kind: Kind, subjects: Iterable[str]) -> set[str]:
    """Only for a lake that is indexed."""
    found = each_of(lambda subject: [*links_under(lake, kind, subject).glob("[!.]*")], subjects)
    return {path.name for links in found for path in links} | unlinked(lake, kind)


def candidates(lake: Lake, kind: Kind, subject: str | None = None, *, are_many: bool = False) -> Iterator[str]:
    """The ids of the records that may be about the subject, newest first. Some may have been removed since."""
    if subject is None or (lake.storage.is_shared and not is_indexed(lake)):
        return (name for name, _ in groupby(path.name.partition(".")[0] for path in newest_first(lake.folder(kind))))
    if are_many and lake.storage.is_shared:
        return (path.name for path in newest_first(links_under(lake, kind, subject)))
    return iter(sorted(linked(lake, kind, [subject]), reverse=True))


def newest_records(ids: Iterable[str], read: Callable[[str], T | None], time_of: Callable[[T], str]) -> Iterator[T]:
    """Reads no more of them than the caller takes. An id gives its time only to the second."""
    for _, same_second in groupby(ids, key=lambda each: each.rpartition("-")[0]):
        yield from sorted(filter(None, map(read, same_second)), key=time_of, reverse=True)
