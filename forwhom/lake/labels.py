"""People's labels, and the sheets that they were given on. Each import is a file, and none is ever rewritten."""

from forwhom.lake.files import Row, new_id, now, read_json, write_json
from forwhom.lake.root import Lake


def store_sheet(lake: Lake, rows: dict[str, Row]) -> None:
    """What each row of a sheet stands for, whole, so that labels outlast their run."""
    write_json(lake.labels / "sheets" / f"{new_id()}.json", {"made_at": now(), "rows": rows})


def sheet_rows(lake: Lake) -> dict[str, Row]:
    sheets = sorted(map(read_json, (lake.labels / "sheets").glob("[!.]*.json")), key=lambda sheet: sheet["made_at"])
    return {row_id: row for sheet in sheets for row_id, row in sheet["rows"].items()}


def store_labels(lake: Lake, labels: list[Row]) -> None:
    moment = now()
    write_json(lake.labels / f"{new_id()}.json", [label | {"imported_at": moment} for label in labels])


def label_key(label: Row) -> tuple[str, str, str]:
    return label["row_id"], label["rater"], label["field"]


def current_labels(lake: Lake) -> list[Row]:
    """A rater's later label for a row replaces their earlier one."""
    labels = [label for path in lake.labels.glob("[!.]*.json") for label in read_json(path)]
    return list({label_key(label): label for label in sorted(labels, key=lambda each: each["imported_at"])}.values())
