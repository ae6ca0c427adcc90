"""The lake's top folder and its format version."""

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from forwhom.core.clock import new_id
from forwhom.core.errors import UsageError
from forwhom.lake.files import read_json, write_json
from forwhom.lake.parquet import Table
from forwhom.lake.tables import VALIDATIONS, Row

FORMAT = 1

Folder = Literal[
    "runs", "datasets", "raw", "baselines", "comparisons", "nights", "labels", "overrules", "calibrations", "cache"
]


@dataclass(frozen=True)
class Lake:
    path: Path

    @classmethod
    def open(cls, path: Path | str) -> "Lake":
        """Check the format. Nothing is created until something is stored."""
        lake = cls(Path(path).expanduser().absolute())
        if lake.path.exists() and not lake.path.is_dir():
            raise UsageError(f"The lake {lake.path} is a file. Give --lake a folder.")
        if lake._marker.exists() and (found := read_json(lake._marker)["format"]) > FORMAT:
            raise UsageError(
                f"The lake {lake.path} has format {found}, and this forwhom reads up to {FORMAT}. Upgrade forwhom."
            )
        return lake

    def folder(self, name: Folder) -> Path:
        return self.path / name

    def exists(self) -> bool:
        return self._marker.exists()

    def create(self) -> None:
        try:
            if not self.exists():
                write_json(self._marker, {"format": FORMAT})
        except OSError as error:
            raise UsageError(f"Cannot create the lake {self.path}: {error.strerror}. Choose another --lake.") from None

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A local folder, from which what is finished can be moved into the lake."""
        with TemporaryDirectory(dir=self.path, prefix=".building-") as folder:
            yield Path(folder)

    def remove(self, folder: Path) -> None:
        """It leaves the lake in one rename, so a kill leaves no half of it."""
        (trash := self.path / ".trash").mkdir(exist_ok=True)
        folder.rename(trash / f"{folder.name}-{new_id()}")
        shutil.rmtree(trash)

    def size_of(self, folder: Path) -> int:
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def store_validations(self, rows: Sequence[Row]) -> None:
        Table(self.path / "validations" / f"{secrets.token_hex(8)}.parquet", VALIDATIONS).write(rows)

    @property
    def _marker(self) -> Path:
        return self.path / "lake.json"
