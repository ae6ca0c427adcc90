"""A lake in a folder."""

import math
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from forwhom.core.clock import new_id
from forwhom.core.files import replacing
from forwhom.lake.drivers import Stored
from forwhom.lake.stores import Store

PRIVATE = 0o700
FOLDERS = (
    *("runs", "datasets", "raw", "nights", "comparisons", "calibrations", "validations", "baselines", "overrules"),
    *("labels", "checksums", "index", "keys", "cache"),
)


class DiskStore(Store[Path]):
    is_shared = False

    def create(self, root: Path) -> None:
        """It holds people's illnesses. In a folder that has other files, each of the lake's own folders is hidden."""
        root.mkdir(PRIVATE, parents=True, exist_ok=True)
        is_its_own = all(path.name.startswith(".") or path.name == "cache" for path in root.iterdir())
        is_a_groups = root.stat().st_mode & stat.S_ISGID
        new_folders = [root / name for name in FOLDERS if not (root / name).exists()]
        for folder in [root] if is_its_own and not (root / ".git").exists() else new_folders:
            folder.mkdir(exist_ok=True)
            with suppress(PermissionError):  # another account made it for this one
                if not is_a_groups:
                    folder.chmod(PRIVATE)
                with (folder / ".gitignore").open("a") as ignored:
                    ignored.write("\n*\n")

    def on_this_machine(self, path: Path) -> Path:
        return path

    def stored(self, path: Path) -> Stored | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISREG((found := path.stat()).st_mode):
                return Stored(found.st_size, found.st_mtime, f"{found.st_ino} {found.st_mtime_ns} {found.st_size}")
        return None

    def local_copy(self, path: Path) -> Path:
        return path

    def read_bytes(self, path: Path) -> bytes:
        return path.read_bytes()

    def as_stored_now(self, path: Path) -> AbstractContextManager[Path]:
        return nullcontext(path)

    def fetch(self, paths: Sequence[Path]) -> None:
        return None

    def for_duckdb(self, paths: Sequence[Path], db: object) -> Sequence[Path]:
        return paths

    def writing(self, path: Path) -> AbstractContextManager[Path]:
        return replacing(path)

    def write_once(self, path: Path, content: bytes) -> None:
        with self.taken(path.with_suffix(".lock"), math.inf):
            if not path.exists():
                with replacing(path) as scratch:
                    scratch.write_bytes(content)

    def mirror_of(self, log: Path) -> None:
        return None

    def move_in(self, source: Path, target: Path) -> None:
        source.replace(target)

    def publish_folder(self, ready: Path, target: Path, marker: str) -> bool:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            ready.rename(target)
        except OSError:
            if not target.is_dir():
                raise
            return False
        return True

    def is_published(self, file: Path, marker: str) -> bool:
        return True  # a folder appears with one rename

    def remove_folder(self, root: Path, folder: Path, marker: str) -> None:
        (trash := root / ".trash").mkdir(exist_ok=True)
        folder.rename(trash / f"{folder.name}-{new_id()}")
        shutil.rmtree(trash)

    def lock_of(self, root: Path, path: Path) -> Path:
        return path

    @contextmanager
    def taken(self, lock: Path, seconds: float) -> Iterator[bool]:
        from filelock import FileLock, Timeout

        held = FileLock(lock, thread_local=False)
        with suppress(Timeout):
            held.acquire(timeout=-1 if seconds == math.inf else seconds)
        try:
            yield held.is_locked
        finally:
            held.release()

    def is_held(self, lock: Path) -> bool:
        try:
            with self.taken(lock, 0) as was_free:
                return not was_free
        except OSError:  # a read-only lake cannot be probed, so what it says is believed
            return True

    def frozen(self, root: Path, only: Mapping[str, Iterable[str]]) -> Path:
        return root  # a disk is listed quickly

    def live(self, root: Path) -> Path:
        return root

    def is_behind(self, root: Path) -> bool:
        return False
