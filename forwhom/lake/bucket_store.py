"""A lake in object storage."""

import json
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from forwhom.core.clock import new_id
from forwhom.core.errors import ForwhomError
from forwhom.core.files import replacing
from forwhom.core.paths import cache_dir
from forwhom.core.text import digest
from forwhom.core.tuning import tuning
from forwhom.lake import leases
from forwhom.lake.buckets import each_of
from forwhom.lake.drivers import Stored
from forwhom.lake.object_paths import ObjectPath
from forwhom.lake.stores import Mirror, Store

if TYPE_CHECKING:
    import duckdb

COPIES_KEPT_DAYS = 7  # after their last use


class BucketStore(Store[ObjectPath]):
    is_shared = True

    def create(self, root: ObjectPath) -> None:
        return None  # a bucket has no folders, and its own permissions

    def on_this_machine(self, path: ObjectPath) -> Path:
        return _private("buckets") / path.bucket.identity / Path(*path.parts[1:])

    def stored(self, path: ObjectPath) -> Stored | None:
        return path.listed or path.stored()

    def local_copy(self, path: ObjectPath) -> Path:
        """Each version of an object is downloaded once."""
        if not (stored := self.stored(path)):
            raise path.missing()
        name = digest(path.bucket.identity, str(path), stored.version, length=32)
        copy = _swept(_private("copies")) / f"{name}{path.suffix}"
        with suppress(FileNotFoundError):
            if copy.stat().st_size == stored.size:
                os.utime(copy)
                return copy
        with replacing(copy, durable=False) as scratch:
            path.bucket.download(str(path.key), scratch)
        return copy

    def read_bytes(self, path: ObjectPath) -> bytes:
        return (self.local_copy(path) if path.listed or path.snapshot else path).read_bytes()

    @contextmanager
    def as_stored_now(self, path: ObjectPath) -> Iterator[Path]:
        with TemporaryDirectory(dir=_private("buckets")) as folder:
            path.bucket.download(str(path.key), copy := Path(folder, path.name))
            yield copy

    def fetch(self, paths: Sequence[ObjectPath]) -> None:
        def download(path: ObjectPath) -> None:
            with suppress(FileNotFoundError):  # whoever reads it finds that out
                self.local_copy(path)

        each_of(download, paths)

    def for_duckdb(
        self, paths: Sequence[ObjectPath | Path], db: "duckdb.DuckDBPyConnection"
    ) -> Sequence[ObjectPath | Path]:
        """Small objects are downloaded, once. Of large ones, DuckDB fetches the parts that each query needs."""
        from forwhom.lake.in_place import ObjectFiles

        objects = [path for path in paths if isinstance(path, ObjectPath)]
        if sum(path.listed.size for path in objects if path.listed) <= tuning().download_bytes:
            return each_of(lambda path: self.local_copy(path) if isinstance(path, ObjectPath) else path, paths)
        if not db.filesystem_is_registered(objects[0].bucket.scheme):
            db.register_filesystem(ObjectFiles(objects[0].bucket))
        return paths

    @contextmanager
    def writing(self, path: ObjectPath) -> Iterator[Path]:
        with TemporaryDirectory(dir=_private("buckets")) as folder:
            yield (scratch := Path(folder, path.name))
            self.move_in(scratch, path)

    def write_once(self, path: ObjectPath, content: bytes) -> None:
        path.bucket.create(str(path.key), content)

    def mirror_of(self, log: ObjectPath) -> Mirror:
        return _Uploader(log)

    def move_in(self, source: Path, target: ObjectPath) -> None:
        target.bucket.upload(source, str(target.key))

    def publish_folder(self, ready: Path, target: ObjectPath, marker: str) -> bool:
        if (target / marker).exists():
            return False
        for path in sorted(ready.iterdir(), key=lambda each: each.name == marker):
            self.move_in(path, target / path.name)
        return True

    def is_published(self, file: ObjectPath, marker: str) -> bool:
        return (file.parent / marker).exists()

    def remove_folder(self, root: ObjectPath, folder: ObjectPath, marker: str) -> None:
        note = {"folder": str(folder.key.relative_to(root.key))}
        root.bucket.write(str(root.key / ".trash" / f"{new_id()}.json"), json.dumps(note).encode())
        (folder / marker).unlink(missing_ok=True)
        for path in (root / ".trash").glob("*.json"):
            with suppress(FileNotFoundError):  # another removal has seen to it
                if not ((noted := root / json.loads(path.read_bytes())["folder"]) / marker).exists():
                    each_of(lambda file: file.bucket.remove(str(file.key), is_lease=True), [*noted.rglob("*")])
                    leases.remove(self.lock_of(root, noted))
            path.unlink(missing_ok=True)

    def lock_of(self, root: ObjectPath, path: ObjectPath) -> ObjectPath:
        """Leases have a folder of their own, so that no listing of results meets them."""
        return root.live() / "leases" / str(path.key.relative_to(root.key))

    def taken(self, lock: ObjectPath, seconds: float) -> AbstractContextManager[bool]:
        return leases.taken(lock, seconds)

    def is_held(self, lock: ObjectPath) -> bool:
        return leases.is_held(lock)

    def frozen(self, root: ObjectPath, only: Mapping[str, Iterable[str]]) -> ObjectPath:
        return root if root.snapshot else root.frozen(only)

    def live(self, root: ObjectPath) -> ObjectPath:
        return root.live()

    def is_behind(self, root: ObjectPath) -> bool:
        return root.bucket.is_behind()


def _private(name: str) -> Path:
    """It holds what the bucket's permissions protect."""
    (folder := cache_dir() / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@cache
def _swept(folder: Path) -> Path:
    for path in folder.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > COPIES_KEPT_DAYS * 86400:
                path.unlink()
    return folder


class _Uploader(Mirror):
    """Nothing can be appended to an object, so every few seconds the new lines become one more: NAME.jsonl.ID."""

    def __init__(self, log: ObjectPath) -> None:
        self._log, self._lines = log, deque[bytes]()
        self._fault: Exception | None = None
        self.segments: set[object] = set()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_uploading, daemon=True)
        self._thread.start()

    def add(self, line: bytes) -> None:
        if self._fault:
            raise self._fault
        self._lines.append(line)

    def _keep_uploading(self) -> None:
        try:
            while not self._ended.wait(tuning().upload_seconds):
                if lines := [self._lines.popleft() for _ in range(len(self._lines))]:
                    self.segments.add(segment := self._log.parent / f"{self._log.name}.{new_id()}")
                    segment.bucket.write(str(segment.key), b"".join(lines))
        except (ForwhomError, OSError) as error:
            self._fault = error

    def end(self) -> set[object]:
        self._ended.set()
        self._thread.join()
        return self.segments
