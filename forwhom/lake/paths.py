"""What is done differently on a disk and in a bucket: reading, writing, listing and removing files.

Libraries only ever see local files. An object is downloaded before it is read, and uploaded once it is written.
"""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path, PurePosixPath
from stat import S_ISREG
from tempfile import TemporaryDirectory
from typing import TypeAlias

from forwhom.core.files import replacing
from forwhom.core.paths import cache_dir
from forwhom.core.text import digest
from forwhom.lake.buckets import Stored, bucket_named, each_of
from forwhom.lake.clouds import is_url, parse_url
from forwhom.lake.object_paths import ObjectPath

LakePath: TypeAlias = Path | ObjectPath

COPIES_KEPT_DAYS = 7  # after their last use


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
    """Itself, or for a path in a bucket, the place that this machine keeps for it."""
    if isinstance(path, Path):
        return path
    return _private(cache_dir() / "buckets") / path.bucket.identity / Path(*path.parts[1:])


def _private(folder: Path) -> Path:
    """It holds what the bucket's permissions protect."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@cache
def _copies(folder: Path) -> Path:
    for path in _private(folder).iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > COPIES_KEPT_DAYS * 86400:
                path.unlink()
    return folder


def local_copy(path: LakePath) -> Path:
    """A file to read. Each version of an object is downloaded once."""
    if isinstance(path, Path):
        return path
    if not (stored := path.listed or path.stored()):
        raise path.missing()
    name = digest(path.bucket.identity, str(path), stored.version, length=32)
    copy = _copies(cache_dir() / "copies") / f"{name}{path.suffix}"
    with suppress(FileNotFoundError):
        if copy.stat().st_size == stored.size:
            os.utime(copy)
            return copy
    with replacing(copy, durable=False) as scratch:
        path.bucket.download(str(path.key), scratch)
    return copy


def read_bytes(path: LakePath) -> bytes:
    is_listed = isinstance(path, ObjectPath) and (path.listed or path.snapshot)
    return (local_copy(path) if is_listed else path).read_bytes()


@contextmanager
def as_stored_now(path: LakePath) -> Iterator[Path]:
    """A file to read once, that no earlier download stands in for."""
    if isinstance(path, Path):
        yield path
        return
    with TemporaryDirectory(dir=_private(cache_dir() / "buckets")) as folder:
        path.bucket.download(str(path.key), copy := Path(folder, path.name))
        yield copy


@contextmanager
def writing(path: LakePath) -> Iterator[Path]:
    """Yields a local file to write. Readers of `path` then see all of it, or none."""
    if isinstance(path, Path):
        with replacing(path) as scratch:
            yield scratch
        return
    with TemporaryDirectory(dir=_private(cache_dir() / "buckets")) as folder:
        yield (scratch := Path(folder, path.name))
        path.bucket.upload(scratch, str(path.key))


def move_in(source: Path, target: LakePath) -> None:
    if isinstance(target, Path):
        source.replace(target)
    else:
        target.bucket.upload(source, str(target.key))


def publish_folder(ready: Path, target: LakePath, marker: str) -> bool:
    """Returns False if it is there already.

    On a disk it appears whole, with one rename. In a bucket it counts once its marker, which goes last, is there.
    """
    if isinstance(target, Path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            ready.rename(target)
        except OSError:
            if not target.is_dir():
                raise
            return False
    elif (target / marker).exists():
        return False
    else:
        for path in sorted(ready.iterdir(), key=lambda each: each.name == marker):
            move_in(path, target / path.name)
    return True


def remove_folder(folder: LakePath) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder)
    else:
        each_of(lambda path: path.unlink(missing_ok=True), folder.rglob("*"))


def fetched(paths: Iterable[LakePath]) -> list[LakePath]:
    """The same paths, with their objects downloaded together, so that reading them one by one is quick."""

    def fetch(path: LakePath) -> None:
        with suppress(FileNotFoundError):  # whoever reads it finds that out
            local_copy(path)

    listed = list(paths)
    if objects := [path for path in listed if isinstance(path, ObjectPath)]:
        each_of(fetch, objects)
    return listed


def stored(path: LakePath) -> Stored | None:
    """None unless it is a file."""
    if isinstance(path, ObjectPath):
        return path.listed or path.stored()
    with suppress(FileNotFoundError, NotADirectoryError):
        if S_ISREG((found := path.stat()).st_mode):
            return Stored(found.st_size, found.st_mtime, f"{found.st_ino} {found.st_mtime_ns} {found.st_size}")
    return None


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
    for start in [*months, "[!.]"] if isinstance(folder, ObjectPath) else ["[!.]"]:
        for path in reversed(matching(folder, f"{start}*")):
            if path.name not in seen:
                seen.add(path.name)
                yield path
