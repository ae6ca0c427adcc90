"""The lake's top folder and its format version."""

from dataclasses import dataclass
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.lake.files import read_json, write_json

FORMAT = 1


@dataclass(frozen=True)
class Lake:
    path: Path

    @classmethod
    def open(cls, path: Path) -> "Lake":
        """Check the format. Nothing is created until something is stored."""
        lake = cls(path.expanduser().absolute())
        if lake.path.exists() and not lake.path.is_dir():
            raise UsageError(f"The lake {lake.path} is a file. Give --lake a folder.")
        if lake._marker.exists() and (found := read_json(lake._marker)["format"]) > FORMAT:
            raise UsageError(
                f"The lake {lake.path} has format {found}, and this forwhom reads up to {FORMAT}. Upgrade forwhom."
            )
        return lake

    def create(self) -> None:
        try:
            if not self._marker.exists():
                write_json(self._marker, {"format": FORMAT})
        except OSError as error:
            raise UsageError(f"Cannot create the lake {self.path}: {error.strerror}. Choose another --lake.") from None

    @property
    def _marker(self) -> Path:
        return self.path / "lake.json"

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def datasets(self) -> Path:
        return self.path / "datasets"

    @property
    def raw(self) -> Path:
        return self.path / "raw"

    @property
    def staging(self) -> Path:
        return self.path / "cache" / "ingest"

    @property
    def validations(self) -> Path:
        return self.path / "validations"

    @property
    def baselines(self) -> Path:
        return self.path / "baselines"

    @property
    def comparisons(self) -> Path:
        return self.path / "comparisons"

    @property
    def nights(self) -> Path:
        return self.path / "nights"

    @property
    def labels(self) -> Path:
        return self.path / "labels"

    @property
    def calibrations(self) -> Path:
        return self.path / "calibrations"

    @property
    def prefect_home(self) -> Path:
        return self.path / "cache" / "prefect"

    @property
    def call_cache(self) -> Path:
        return self.path / "cache" / "calls.sqlite"
