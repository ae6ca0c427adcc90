"""The loop in which people accept or reject a dataset's items, which gives a new version without the rejected."""

import json
from collections import defaultdict
from pathlib import Path

from forwhom.analysis.calibration.sheets import Sheet
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import digest
from forwhom.dataset.revisions import carried_details, redraft
from forwhom.lake.datasets import Dataset, current_dataset, dataset_names
from forwhom.lake.draft import Draft
from forwhom.lake.labels import Labelled, SheetRow, current_labels, sheet_rows
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row, row_as
from forwhom.models.judging.verdicts import Field

REVIEW = "dataset review"
ACCEPT = Field.yes_or_no("accept", accept=True, reject=False, accepted=True, rejected=False)
RUBRIC = (
    "Accept an item if it reads naturally, its parts fit together, its labels are right, and it names no real person. "
    "An item that nobody labels stays."
)
MOST_LISTED = 20  # of a list's entries


def dataset_to_review(lake: Lake, benchmark: str, name: str) -> Dataset:
    get_benchmark(benchmark)
    if name not in dataset_names(lake, benchmark) or not (dataset := current_dataset(lake, benchmark, name)):
        raise unknown(f"{benchmark} dataset", name, dataset_names(lake, benchmark))
    if dataset.manifest()["origin"] not in ("rebuilt", "own"):
        raise UsageError(f"{name!r} has to stay as it was published. Review a dataset that you built or rebuilt.")
    return dataset


def sheet_of_dataset(dataset: Dataset, size: int | None, seed: int) -> tuple[Sheet, dict[str, SheetRow]]:
    items = dataset.items.rows(["item_id", "content_hash", "item"])
    shown, rows = {}, dict[str, SheetRow]()
    for item in sorted(items, key=lambda each: digest(seed, each["item_id"]))[:size]:
        row_id = f"d{digest(dataset.benchmark, dataset.name, item['item_id'], item['content_hash'], length=11)}"
        shown[row_id] = {name: _readable(value) for name, value in json.loads(item["item"]).items() if value}
        label = {**dataset.key, "item_id": item["item_id"], "run_id": None, "origin_run_id": None, "part": 0}
        rows[row_id] = {"kind": REVIEW, "label": row_as(Labelled, label), "content_hash": item["content_hash"]}
    return Sheet(RUBRIC, [ACCEPT], shown), rows


def _readable(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {each}" for name, each in value.items() if each is not None)
    return "\n".join(map(_readable, value[:MOST_LISTED])) if isinstance(value, list) else str(value)


def unreviewed(lake: Lake, benchmark: str, name: str) -> Dataset:
    """The current version, as it was before any review."""
    current = dataset_to_review(lake, benchmark, name)
    whole = Dataset(lake, benchmark, name, current.manifest().get("reviewed_from", current.version))
    return whole if whole.exists() else current


def votes_on(dataset: Dataset) -> dict[str, list[int]]:
    """Every vote under the dataset's name, by the content of the item, so that it holds in later versions."""
    own = (ACCEPT.name, dataset.benchmark, dataset.name)
    stored = current_labels(dataset.lake)
    labels = [each for each in stored if (each["field"], each["benchmark"], each.get("dataset")) == own]
    rows = sheet_rows(dataset.lake) if labels else {}
    votes: defaultdict[str, list[int]] = defaultdict(list)
    for label in labels:
        votes[rows[label["row_id"]]["content_hash"]].append(label["value"] or 0)
    return votes


class Review:
    """Applies every label that the dataset's name has had to one version of it."""

    def __init__(self, source: Dataset) -> None:
        self.source, self._votes = source, votes_on(source)
        hashes = [item["content_hash"] for item in source.items.rows(["content_hash"])]
        self.counts = {
            "reviewed": sum(content_hash in self._votes for content_hash in hashes),
            "tied": sum(2 * sum(votes) == len(votes) for votes in self._votes.values()),
            "rejected": sum(not self._is_accepted(content_hash) for content_hash in hashes),
        }

    def _is_accepted(self, content_hash: str) -> bool:
        """A tie rejects."""
        votes = self._votes.get(content_hash, [1])
        return 2 * sum(votes) > len(votes)

    def draft(self, folder: Path) -> tuple[Draft, Dataset]:
        return redraft(self.source, folder, self._is_accepted)

    def provenance(self) -> Row:
        return carried_details(self.source) | {"reviewed_from": self.source.version, "review": self.counts}
