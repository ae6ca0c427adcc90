"""A whole lake as its units, each with its files and their record, for verifying and copying."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from forwhom.core.errors import Damaged
from forwhom.lake.checksums import (
    CHECKSUMS,
    UNIT_FOLDERS,
    Checksum,
    Checksums,
    checksum_of,
    is_recorded,
    is_temporary,
    record_path,
    unit_of,
)
from forwhom.lake.drivers import Stored
from forwhom.lake.files import read_json
from forwhom.lake.nights import suite_lock
from forwhom.lake.parquet import is_whole
from forwhom.lake.paths import files_under, relative
from forwhom.lake.root import MARKER, Lake
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.lake.views_file import VIEWS_FILE

UNFINISHED_COPY = "unfinished-copy.json"
_OF_ITS_PLACE = ("cache", "leases", "index", "keys", "lake.json", UNFINISHED_COPY, VIEWS_FILE)  # each makes its own


@dataclass
class Unit:
    lake: Lake
    name: str
    files: dict[str, Stored] = field(default_factory=dict)  # by path within the lake
    recorded_at: float | None = None

    @cached_property
    def record(self) -> Checksums:
        """Empty if there is none that can be read."""
        with suppress(FileNotFoundError, Damaged):
            return dict(read_json(record_path(self.lake.path, self.name))) if self.recorded_at else {}
        return {}

    @property
    def top(self) -> str:
        return self.name.partition("/")[0]

    @property
    def id(self) -> str:
        """Of a run or a night."""
        return self.name.partition("/")[2].removesuffix(".json")

    @property
    def marker(self) -> str:
        """The file that is written last, and makes it count."""
        is_folder = self.top in UNIT_FOLDERS and self.name not in self.files
        return f"{self.name}/{UNIT_FOLDERS[self.top][1]}" if is_folder else self.name

    @property
    def is_pointer(self) -> bool:
        """It says which version of a dataset is current, and has no record."""
        return self.name.endswith("/current.json")

    @property
    def dataset(self) -> tuple[Lake, str, str]:
        """The lake, benchmark and name of the dataset that it is a version or the pointer of."""
        _, benchmark, name, *_ = self.name.split("/")
        return self.lake, benchmark, name

    @property
    def is_published(self) -> bool:
        """An upload that was never finished would count on a disk."""
        is_of_a_folder = self.top in ("datasets", "raw") and not self.record and self.marker not in self.files
        return not is_of_a_folder or self.lake.storage.is_published(self.lake.path / self.marker, MARKER)

    @property
    def is_running(self) -> bool:
        """A run's or a night's process is at work on it."""
        run = RunFolder(self.lake, self.id)
        with suppress(FileNotFoundError, NotADirectoryError, Damaged):
            if self.top == "nights" and self.name.endswith(".json") and not self.record:
                night = read_json(self.lake.path / self.name)
                return bool(night["verdict"] == "running") and suite_lock(self.lake, night["suite"]).is_held
            return self.top == "runs" and not self.record and run.describe().status == RunStatus.RUNNING
        return False

    def fault_in(self, name: str, file: Path, checksum: Checksum) -> str | None:
        """Without a record, all that can be known of a file is whether it can be read to its end."""
        if not is_recorded(name):
            return None
        if not self.record:
            is_readable = file.suffix not in (".parquet", ".json") or is_whole(file, every_row=True)
            return None if is_readable else "cannot be read"
        if name not in self.record:
            return "is not in its folder's record"
        return None if checksum == self.record[name] else "has changed since it was stored"

    def inspect(self, name: str) -> tuple[Checksum | None, str | None]:
        """The file's checksum as it is now, and what is wrong with it."""
        try:
            with self.lake.storage.as_stored_now(self.lake.path / name) as file:
                return (checksum := checksum_of(file)), self.fault_in(name, file, checksum)
        except FileNotFoundError:
            return None, "is missing"


def units_of(lake: Lake) -> dict[str, Unit]:
    """With those of which only the record is left."""
    units: dict[str, Unit] = {}
    tops = (path for path in lake.path.glob("*") if path.name not in _OF_ITS_PLACE)
    for path, stored in (each for top in tops for each in files_under(top).items()):
        name = relative(path, lake.path)
        if is_temporary(name):
            continue
        if name.startswith(f"{CHECKSUMS}/"):
            unit = name.removeprefix(f"{CHECKSUMS}/").removesuffix(".json")
            units.setdefault(unit, Unit(lake, unit)).recorded_at = stored.modified
        else:
            units.setdefault(unit_of(name), Unit(lake, unit_of(name))).files[name] = stored
    return dict(sorted(units.items()))
