"""Stored comparisons. Each is a folder: its figures and flipped items, and last its summary."""

import logging
from datetime import datetime

from forwhom.core.errors import ForwhomError, explain
from forwhom.lake import tables
from forwhom.lake.files import read_json, write_json
from forwhom.lake.parquet import Table
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row

log = logging.getLogger(__name__)

FLIPS_IN_SUMMARY = 10


def store_comparison(lake: Lake, comparison: Row, flips: list[Row]) -> Row:
    """Returns the summary, which also holds the worst flips."""
    summary = comparison | {"flips": [flip for flip in flips if flip["change"] < 0][:FLIPS_IN_SUMMARY]}
    folder = lake.comparisons / comparison["comparison_id"]
    whole = {name: comparison[name] for name in ("comparison_id", "base_run_id", "new_run_id", "base_condition")}
    whole |= {"compared_at": datetime.fromisoformat(comparison["compared_at"]), "outcome": comparison["verdict"]}
    try:
        Table(folder / "flips.parquet", tables.FLIPS).write(flips)
        Table(folder / "figures.parquet", tables.COMPARISONS).write([whole | row for row in comparison["figures"]])
        write_json(folder / "summary.json", summary)
    except OSError as error:  # a lake that can only be read still gets its verdict
        log.warning("The comparison could not be stored in %s: %s.", lake.path, error.strerror)
    return summary


def read_comparison(lake: Lake, comparison_id: str) -> Row:
    summary: Row = read_json(lake.comparisons / comparison_id / "summary.json")
    return summary


def readable_comparison(lake: Lake, comparison_id: str) -> Row | None:
    try:
        return read_comparison(lake, comparison_id)
    except (ForwhomError, OSError) as error:
        log.warning("Left out: %s", explain(error))
        return None


def comparison_ids(lake: Lake) -> list[str]:
    return sorted(path.parent.name for path in lake.comparisons.glob("*/summary.json"))
