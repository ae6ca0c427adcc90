"""People's labels, and the sheets that they were given on. Each import is a file, and none is ever rewritten."""

from forwhom.core.clock import new_id, now
from forwhom.lake.files import read_json, write_json
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row


def store_sheet(lake: Lake, rows: dict[str, Row]) -> None:
    """What each row of a sheet stands for, whole, so that labels outlast their run."""
    write_json(lake.labels / "sheets" / f"{new_id()}.json", {"made_at": now(), "rows": rows})


def exported_rows(lake: Lake) -> list[tuple[str, Row]]:
    """Oldest first. A row that was exported from a run and from its rejudged copy has one id, and two verdicts."""
    sheets = sorted(map(read_json, (lake.labels / "sheets").glob("[!.]*.json")), key=lambda sheet: sheet["made_at"])
    return [entry for sheet in sheets for entry in sheet["rows"].items()]


def sheet_rows(lake: Lake) -> dict[str, Row]:
    return dict(reversed(exported_rows(lake)))


def store_labels(lake: Lake, labels: list[Row]) -> None:
    moment = now()
    write_json(lake.labels / f"{new_id()}.json", [label | {"imported_at": moment} for label in labels])


def label_key(label: Row) -> tuple[str, str, str]:
    return label["row_id"], label["rater"], label["field"]


def current_labels(lake: Lake) -> list[Row]:
    """A rater's later label for a row replaces their earlier one."""
    labels = [label for path in lake.labels.glob("[!.]*.json") for label in read_json(path)]
    latest = {label_key(label): label for label in sorted(labels, key=lambda each: each["imported_at"])}
    return [label for label in latest.values() if label["value"] is not None]  # a withdrawn one has none
