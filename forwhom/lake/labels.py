"""People's labels, and the sheets that they were given on. Each import is a file, and none is ever rewritten."""

from typing import Any, NotRequired, TypedDict

from forwhom.core.clock import new_id, now
from forwhom.core.text import folded
from forwhom.lake.files import all_json, read_json
from forwhom.lake.overrules import Overrule, current_overrules
from forwhom.lake.root import Lake
from forwhom.lake.tables import row_as


class Labelled(TypedDict):
    """What a label is on: one of the verdicts on a run's answer, or with no `run_id` an item of a dataset."""

    run_id: str | None
    origin_run_id: str | None
    model: NotRequired[str]
    benchmark: str
    condition: NotRequired[str]
    told: NotRequired[str]
    item_id: str
    repeat: NotRequired[int]
    dataset: NotRequired[str]
    version: NotRequired[str]
    part: int


class Label(Labelled):
    row_id: str
    field: str
    value: int | None  # None withdraws an earlier label
    rater: str
    note: str | None
    file: str


class SheetRow(TypedDict):
    """What a row of a sheet stands for, whole, so that its labels outlast their run."""

    kind: str  # a benchmark's name, or a dataset's review
    label: Labelled
    shown: NotRequired[dict[str, Any]]  # its columns, and a hash of their text
    case: NotRequired[dict[str, Any]]  # this and `judge` are an answer's
    judge: NotRequired[dict[str, Any]]
    content_hash: NotRequired[str]  # an item's


def store_sheet(lake: Lake, rows: dict[str, SheetRow]) -> None:
    lake.store(lake.folder("labels") / "sheets" / f"{new_id()}.json", {"made_at": now(), "rows": rows})


def exported_rows(lake: Lake) -> list[tuple[str, SheetRow]]:
    """Oldest first. A row that was exported from a run and from its rejudged copy has one id, and two verdicts."""
    sheets = sorted(all_json(lake.folder("labels") / "sheets"), key=lambda sheet: sheet["made_at"])
    return [entry for sheet in sheets for entry in sheet["rows"].items()]


def sheet_rows(lake: Lake) -> dict[str, SheetRow]:
    return dict(reversed(exported_rows(lake)))


def store_labels(lake: Lake, labels: list[Label]) -> None:
    moment = now()
    lake.store(lake.folder("labels") / f"{new_id()}.json", [label | {"imported_at": moment} for label in labels])


def label_key(label: Label) -> tuple[str, str, str]:
    return label["row_id"], label["rater"], label["field"]


def current_labels(lake: Lake) -> list[Label]:
    """A rater's later label for a row replaces their earlier one."""
    labels = [label for file in map(read_json, lake.decisions_in("labels")) for label in file]
    latest = {label_key(label): label for label in sorted(labels, key=lambda each: each["imported_at"])}
    return [label for label in latest.values() if label["value"] is not None]  # a withdrawn one has none


def labels_of(overrule: Overrule) -> list[Label]:
    about = {**overrule, "row_id": overrule["overrule_id"], "imported_at": overrule["overruled_at"]}
    about |= {"rater": folded(overrule["who"]), "note": overrule["reason"], "file": None}
    return [
        row_as(Label, about | {"part": part, "field": field, "value": value})
        for part, fields in enumerate(overrule["labels"])
        for field, value in fields.items()
    ]


def all_labels(lake: Lake) -> list[Label]:
    """Those from sheets, and those that overrules imply."""
    return [*current_labels(lake), *(label for each in current_overrules(lake) for label in labels_of(each))]
