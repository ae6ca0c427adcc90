"""Stored calibrations. Each is a folder: its figures and disagreements, and last its summary."""

from datetime import datetime

from forwhom.lake import tables
from forwhom.lake.files import readable_json, write_json
from forwhom.lake.parquet import Table
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row

CONSENSUS = "consensus"


def store_calibration(lake: Lake, calibration: Row, disagreements: list[Row]) -> Row:
    folder = lake.calibrations / calibration["calibration_id"]
    whole = calibration | {"calibrated_at": datetime.fromisoformat(calibration["calibrated_at"])}
    Table(folder / "disagreements.parquet", tables.DISAGREEMENTS).write([whole | row for row in disagreements])
    Table(folder / "figures.parquet", tables.CALIBRATIONS).write([whole | row for row in calibration["figures"]])
    write_json(folder / "summary.json", calibration)
    return calibration


def stored_calibrations(lake: Lake) -> list[Row]:
    return list(readable_json(lake.calibrations.glob("*/summary.json")))


def overall_figures(calibration: Row) -> list[Row]:
    """Against the raters' consensus: one row for each field of the verdict."""
    return [row for row in calibration["figures"] if row["rater"] == CONSENSUS]


def disagreements_of(lake: Lake, calibration_id: str) -> list[Row]:
    return Table(lake.calibrations / calibration_id / "disagreements.parquet").rows()
