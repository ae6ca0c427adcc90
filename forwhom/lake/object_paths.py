"""Paths in a bucket, with as much of pathlib.Path's interface as the lake uses."""

import errno
import re
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import islice, takewhile
from pathlib import PurePosixPath

from forwhom.lake.buckets import Bucket, each_of
from forwhom.lake.drivers import Stored


class Snapshot:
    """Answers for the paths under a lake from one listing of each of its folders, made when first needed.

    Of a folder that `only` names, it sees just what starts with one of the given names.
    """

    def __init__(self, bucket: Bucket, root: str, only: Mapping[str, Iterable[str]]) -> None:
        self._bucket, self._root, self._only = bucket, root, only
        self._folders: dict[str, tuple[list[str], dict[str, Stored | None]]] = {}
        self._turn = threading.Lock()

    def list(self, prefix: str) -> dict[str, Stored | None]:
        folder, slash, _ = prefix.removeprefix(f"{self._root}/").partition("/")
        with self._turn:
            if folder not in self._folders:
                starts = {f"{self._root}/{folder}{slash}{name}" for name in self._only.get(folder, [""])}
                found = {key: stored for part in each_of(self._bucket.list, starts) for key, stored in part.items()}
                self._folders[folder] = sorted(found), found
        keys, found = self._folders[folder]
        onwards = (keys[place] for place in range(bisect_left(keys, prefix), len(keys)))
        return {key: found[key] for key in takewhile(lambda key: key.startswith(prefix), onwards)}


@dataclass(frozen=True, order=True)
class ObjectPath:
    """It has no `__fspath__`, so that it can never be taken for a local path."""

    key: PurePosixPath  # starts with the bucket's name
    bucket: Bucket = field(compare=False, repr=False)
    snapshot: Snapshot | None = field(default=None, compare=False, repr=False)
    listed: Stored | None = field(default=None, compare=False, repr=False)  # if a listing gave this path

    def __str__(self) -> str:
        return f"{self.bucket.scheme}://{self.key}"

    def __truediv__(self, name: str) -> "ObjectPath":
        return self._at(self.key / name)

    def _at(self, key: PurePosixPath | str, listed: Stored | None = None) -> "ObjectPath":
        return ObjectPath(PurePosixPath(key), self.bucket, self.snapshot, listed)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return self.key.parts

    @property
    def parent(self) -> "ObjectPath":
        return self._at(self.key.parent)

    def with_suffix(self, suffix: str) -> "ObjectPath":
        return self._at(self.key.with_suffix(suffix))

    def match(self, pattern: str) -> bool:
        return self.key.match(pattern)

    def frozen(self, only: Mapping[str, Iterable[str]]) -> "ObjectPath":
        """For reading many paths under it, where it is enough to see the bucket as it was a moment ago."""
        return replace(self, snapshot=Snapshot(self.bucket, str(self.key), only))

    def live(self) -> "ObjectPath":
        return ObjectPath(self.key, self.bucket)

    def stored(self) -> Stored | None:
        return self._list(str(self.key), deep=False).get(str(self.key))

    def exists(self) -> bool:
        """As a file. A bucket has no folders."""
        return self.stored() is not None

    is_file = exists

    def read_bytes(self) -> bytes:
        return self.bucket.read(str(self.key))

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok and not self.exists():
            raise self.missing()
        self.bucket.remove(str(self.key))

    def missing(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, "No such object", str(self))

    def glob(self, pattern: str) -> Iterator["ObjectPath"]:
        """One listing, of all that starts as the pattern does."""
        start, parts = re.split(r"[*?\[]", pattern)[0], pattern.split("/")
        found = self._list(f"{self.key}/{start}", deep="/" in pattern[len(start) :])
        matches = {}
        for key, stored in found.items():
            own = key.split("/")[len(self.parts) :]
            if len(own) >= len(parts) and all(map(fnmatchcase, own, parts)):
                matches["/".join(islice(own, len(parts)))] = stored if len(own) == len(parts) else None
        return (self._at(self.key / name, stored) for name, stored in matches.items())

    def rglob(self, pattern: str) -> Iterator["ObjectPath"]:
        """Files only."""
        found = (self._at(key, stored) for key, stored in self._list(f"{self.key}/", deep=True).items())
        return (path for path in found if fnmatchcase(path.name, pattern))

    def _list(self, prefix: str, *, deep: bool) -> dict[str, Stored | None]:
        return self.snapshot.list(prefix) if self.snapshot else self.bucket.list(prefix, deep=deep)
