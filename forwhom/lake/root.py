"""The lake's top folder, on a disk or in a bucket, and its format version."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from forwhom.core.clock import new_id
from forwhom.core.errors import UsageError
from forwhom.lake.checksums import recorded
from forwhom.lake.files import read_json, write_json
from forwhom.lake.locks import Lock
from forwhom.lake.object_paths import ObjectPath
from forwhom.lake.paths import LakePath, files_under, lake_path, matching, on_this_machine, relative, remove_folder

FORMAT = 1

Folder = Literal[
    "runs",
    "datasets",
    "raw",
    "validations",
    "baselines",
    "comparisons",
    "nights",
    "labels",
    "overrules",
    "calibrations",
    "index",
    "cache",
]


@dataclass(frozen=True)
class Lake:
    path: LakePath

    @classmethod
    def open(cls, path: LakePath | str) -> "Lake":
        """Check the format. Nothing is created until something is stored."""
        lake = cls(lake_path(path))
        if lake.path.is_file():
            raise UsageError(f"The lake {lake.path} is a file. Give --lake a folder.")
        if lake.exists() and (found := read_json(lake._marker)["format"]) > FORMAT:
            raise UsageError(
                f"The lake {lake.path} has format {found}, and this forwhom reads up to {FORMAT}. Upgrade forwhom."
            )
        return lake

    @property
    def is_in_bucket(self) -> bool:
        return isinstance(self.path, ObjectPath)

    def frozen(self, **only: Iterable[str]) -> "Lake":
        """For reading many files: a bucket's folders are each listed once, and those named only for these entries.

        A disk is listed quickly, and stays as it is. So does a lake that is frozen already.
        """
        if isinstance(self.path, ObjectPath) and not self.path.snapshot:
            return Lake(self.path.frozen(only))
        return self

    def live(self) -> "Lake":
        return Lake(self.path.live()) if isinstance(self.path, ObjectPath) else self

    def folder(self, name: Folder) -> LakePath:
        return self.path / name

    def published(self, pattern: str) -> list[LakePath]:
        """The files that match, less those of a bucket's folders whose upload was never finished."""
        found = matching(self.frozen().path, pattern)
        if self.is_in_bucket and pattern.startswith(("datasets/", "raw/")):
            return [path for path in found if (path.parent / "manifest.json").exists()]
        return found

    def local(self, path: LakePath) -> Path:
        """A folder for work that needs a disk: this one, or for a lake in a bucket, its stand-in on this machine."""
        (folder := on_this_machine(path)).mkdir(parents=True, exist_ok=True)
        return folder

    def lock(self, path: LakePath) -> Lock:
        """In a bucket, leases have a folder of their own, so that no listing of results meets them."""
        return Lock(self.live().path / "leases" / relative(path, self.path) if self.is_in_bucket else path)

    def recorded(self, unit: LakePath) -> AbstractContextManager[None]:
        root = self.live().path
        return recorded(root, root / relative(unit, self.path))

    def is_behind(self) -> bool:
        """Whether what is made now would have to wait to be stored. Raises once it never will be."""
        return isinstance(self.path, ObjectPath) and self.path.bucket.is_behind()

    def exists(self) -> bool:
        return self._marker.exists()

    def create(self) -> None:
        try:
            if not self.exists():
                write_json(self._marker, {"format": FORMAT})
        except OSError as error:
            raise UsageError(f"Cannot create the lake {self.path}: {error.strerror}. Choose another --lake.") from None

    def store(self, path: LakePath, value: object) -> None:
        """A JSON file that is a unit of its own."""
        with self.recorded(path):
            write_json(path, value)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A local folder, from which what is finished can be moved into the lake."""
        with TemporaryDirectory(dir=self.local(self.path), prefix=".building-") as folder:
            yield Path(folder)

    def remove(self, folder: LakePath) -> None:
        """A kill leaves no half of it in sight, and the next removal clears away the rest."""
        trash = self.path / ".trash"
        if isinstance(folder, Path) and isinstance(trash, Path):
            trash.mkdir(exist_ok=True)
            folder.rename(trash / f"{folder.name}-{new_id()}")
            shutil.rmtree(trash)
            return
        write_json(trash / f"{new_id()}.json", {"folder": relative(folder, self.path)})
        (folder / "manifest.json").unlink(missing_ok=True)
        for note in trash.glob("*.json"):
            with suppress(FileNotFoundError):  # another removal has seen to it
                if not ((noted := self.path / read_json(note)["folder"]) / "manifest.json").exists():
                    remove_folder(noted)
            note.unlink(missing_ok=True)

    def size_of(self, folder: LakePath) -> int:
        return sum(found.size for found in files_under(folder).values())

    @property
    def _marker(self) -> LakePath:
        return self.path / "lake.json"
