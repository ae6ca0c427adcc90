"""The lake's top folder, on a disk or in a bucket, and its format version."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from forwhom.core.errors import DISK_FULL, Damaged, UsageError
from forwhom.lake.checksums import record_path, recorded
from forwhom.lake.files import read_json, write_json
from forwhom.lake.locks import Lock
from forwhom.lake.paths import LakePath, fetched, files_under, lake_path, matching, on_this_machine, relative, store_of
from forwhom.lake.stores import Store

FORMAT = 1
MARKER = "manifest.json"  # makes the folder of a run, a dataset or a raw batch count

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
    "erasures",
    "index",
    "cache",
]
_OF_IDS = ("runs", "nights", "comparisons", "validations")  # the folders that grow with every night


@dataclass(frozen=True)
class Lake:
    path: LakePath
    only: Mapping[str, Collection[str]] = field(default_factory=dict, compare=False)  # by folder, the ids to list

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
    def storage(self) -> Store[Any]:
        return store_of(self.path)

    def frozen(self, **only: Iterable[str]) -> "Lake":
        """For reading many files: a bucket's folders are each listed once, and those named only for these entries."""
        if self.storage.is_shared or self.only:
            return Lake(self.storage.frozen(self.path, only), self.only)
        return Lake(self.path, {name: {each.rstrip("/") for each in only[name]} for name in _OF_IDS if name in only})

    def live(self) -> "Lake":
        return Lake(self.storage.live(self.path))

    def folder(self, name: Folder) -> LakePath:
        return self.path / name

    def matching(self, pattern: str) -> list[LakePath]:
        """Sorted."""
        top, entry, *rest = pattern.split("/")
        if top not in self.only:
            return matching(self.path, pattern)
        own = (path for path in (self.path / top).glob(entry) if path.name.partition(".")[0] in self.only[top])
        return sorted(found for path in own for found in (path.glob("/".join(rest)) if rest else [path]))

    def published(self, pattern: str) -> list[LakePath]:
        """The files that match, less those of a bucket's folders whose upload was never finished."""
        found = self.frozen().matching(pattern)
        is_of_folders = pattern.startswith(("datasets/", "raw/"))
        return [path for path in found if not is_of_folders or self.storage.is_published(path, MARKER)]

    def decisions_in(self, name: Folder) -> Iterable[LakePath]:
        """The files of pins, overrules or labels. One that is missing is an error if an older one would count."""
        records = files_under(record_path(self.path, name).with_suffix(""))
        paths = [*self.folder(name).glob("[!.]*.json")]
        present = {path.name for path in paths}
        # An id gives its time only to the second.
        in_order = sorted(records, key=lambda each: (each.name.rpartition("-")[0], records[each].modified))
        own = [record for record in in_order if record.parent.name == name and not record.name.startswith(".")]
        for record in dropwhile(lambda each: each.stem not in present, own):
            if record.stem not in present:
                lost = self.folder(name) / record.stem
                raise Damaged(f"{lost} is missing. Restore it from a backup, or delete {record}.")
        return fetched(paths)

    def local(self, path: LakePath) -> Path:
        """A folder for work that needs a disk: this one, or for a lake in a bucket, its stand-in on this machine."""
        if not on_this_machine(self.path).exists():
            self.storage.create(self.path)
        (folder := on_this_machine(path)).mkdir(parents=True, exist_ok=True)
        return folder

    def lock(self, path: LakePath) -> Lock:
        return Lock(self.storage.lock_of(self.path, path))

    def recorded(self, unit: LakePath) -> AbstractContextManager[None]:
        root = self.live().path
        return recorded(root, root / relative(unit, self.path))

    def is_behind(self) -> bool:
        """Whether what is made now would have to wait to be stored. Raises once it never will be."""
        return self.storage.is_behind(self.path)

    def exists(self) -> bool:
        return self._marker.exists()

    def create(self) -> None:
        try:
            if not self.exists():
                self.storage.create(self.path)
                write_json(self._marker, {"format": FORMAT})
        except OSError as error:
            if error.errno in DISK_FULL:
                raise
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
        self.storage.remove_folder(self.path, folder, MARKER)

    def size_of(self, folder: LakePath) -> int:
        return sum(found.size for found in files_under(folder).values())

    @property
    def _marker(self) -> LakePath:
        return self.path / "lake.json"
