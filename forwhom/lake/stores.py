"""What a lake needs of the place that holds it. `disk_store.py` and `bucket_store.py` are the two places.

Libraries only ever see local files. An object is downloaded before it is read, and uploaded once it is written.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from forwhom.lake.drivers import Stored

if TYPE_CHECKING:
    import duckdb

P = TypeVar("P")


class Mirror(Protocol):
    """Takes the lines that are appended to a log on this machine."""

    def add(self, line: bytes) -> None: ...

    def end(self) -> set[object]:
        """The files that it has made of them."""


class Store(Protocol[P]):
    is_shared: bool  # by machines that have no disk in common, and for which a listing is slow

    def create(self, root: P) -> None:
        """Make the place for a new lake."""

    def on_this_machine(self, path: P) -> Path:
        """Itself, or the place that this machine keeps for it."""

    def stored(self, path: P) -> Stored | None:
        """None unless it is a file."""

    def local_copy(self, path: P) -> Path:
        """A file to read."""

    def read_bytes(self, path: P) -> bytes: ...

    def as_stored_now(self, path: P) -> AbstractContextManager[Path]:
        """A file to read once, that no earlier download stands in for."""

    def fetch(self, paths: Sequence[P]) -> None:
        """Make it quick to read these one by one."""

    def for_duckdb(self, paths: Sequence[P | Path], db: "duckdb.DuckDBPyConnection") -> Sequence[P | Path]:
        """Paths at which `db` can read these files, of which some may be on this machine."""

    def writing(self, path: P) -> AbstractContextManager[Path]:
        """Yields a local file to write. Readers of `path` then see all of it, or none."""

    def write_once(self, path: P, content: bytes) -> None:
        """Of several that write it at once, the first one wins."""

    def mirror_of(self, log: P) -> Mirror | None:
        """For a log that is appended to on this machine. None if that is the log itself."""

    def move_in(self, source: Path, target: P) -> None: ...

    def publish_folder(self, ready: Path, target: P, marker: str) -> bool:
        """It counts only once it is whole. Returns False if it is there already."""

    def is_published(self, file: P, marker: str) -> bool:
        """Whether `publish_folder` finished the folder that holds it."""

    def remove_folder(self, root: P, folder: P, marker: str) -> None:
        """A kill leaves no half of it in sight, and the next removal clears away the rest."""

    def lock_of(self, root: P, path: P) -> P:
        """Where the lock of this name is kept."""

    def taken(self, lock: P, seconds: float) -> AbstractContextManager[bool]: ...

    def is_held(self, lock: P) -> bool: ...

    def frozen(self, root: P, only: Mapping[str, Iterable[str]]) -> P:
        """For reading many files, where it is enough to see them as they were a moment ago."""

    def live(self, root: P) -> P: ...

    def is_behind(self, root: P) -> bool:
        """Whether what is made now would have to wait to be stored. Raises once it never will be."""
