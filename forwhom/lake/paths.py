"""Paths in a lake, on a disk or in a bucket, and the store that each belongs to."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from forwhom.lake.bucket_store import BucketStore
from forwhom.lake.buckets import bucket_named
from forwhom.lake.clouds import is_url, parse_url
from forwhom.lake.disk_store import DiskStore
from forwhom.lake.drivers import Stored
from forwhom.lake.object_paths import ObjectPath
from forwhom.lake.stores import Store

LakePath: TypeAlias = Path | ObjectPath

_DISK, _BUCKET = DiskStore(), BucketStore()


def store_of(path: LakePath) -> Store[Any]:
    return _BUCKET if isinstance(path, ObjectPath) else _DISK


def lake_path(place: LakePath | str) -> LakePath:
    if isinstance(place, ObjectPath):
        return place
    if not is_url(place):
        return Path(place).expanduser().absolute()
    cloud, key = parse_url(str(place))
    return ObjectPath(PurePosixPath(key), bucket_named(cloud.extra, key.partition("/")[0]))


def relative(path: LakePath, folder: LakePath) -> str:
    return "/".join(path.parts[len(folder.parts) :])


def on_this_machine(path: LakePath) -> Path:
    return store_of(path).on_this_machine(path)


def local_copy(path: LakePath) -> Path:
    return store_of(path).local_copy(path)


def stored(path: LakePath) -> Stored | None:
    return store_of(path).stored(path)


def writing(path: LakePath) -> AbstractContextManager[Path]:
    return store_of(path).writing(path)


def fetched(paths: Iterable[LakePath]) -> list[LakePath]:
    """The same paths of one lake, ready to be read one by one."""
    if listed := list(paths):
        store_of(listed[0]).fetch(listed)
    return listed


def files_under(folder: LakePath) -> dict[LakePath, Stored]:
    """Or itself, if it is a file."""
    if own := stored(folder):
        return {folder: own}
    return {path: found for path in folder.rglob("*") if (found := stored(path))}


def matching(folder: LakePath, pattern: str) -> list[LakePath]:
    """In order."""
    found: list[LakePath] = [*folder.glob(pattern)]
    return sorted(found, key=lambda path: path.parts)


def newest_first(folder: LakePath) -> Iterator[LakePath]:
    """What is named by an id there. Ids start with their date, so a reader that stops early lists only a month."""
    today, seen = datetime.now(UTC), set[str]()
    months = dict.fromkeys(f"{today + timedelta(days):%Y%m}" for days in (1, 0, -today.day))
    for start in [*months, "[!.]"] if store_of(folder).is_shared else ["[!.]"]:
        for path in reversed(matching(folder, f"{start}*")):
            if path.name not in seen:
                seen.add(path.name)
                yield path
