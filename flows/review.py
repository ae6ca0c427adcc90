"""dataset ─ leave out what people rejected ─ validate ─ publish"""

import logging
from pathlib import Path

from prefect import flow

from forwhom.analysis.calibration.dataset_review import Review, unreviewed, votes_on
from forwhom.core.text import counted
from forwhom.lake.datasets import Dataset
from forwhom.lake.draft import Draft
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.tasks.load import publish
from forwhom.tasks.validate import validate_dataset

log = logging.getLogger(__name__)


@flow(name="forwhom-review", flow_run_name="review-{benchmark}-{name}", persist_result=False)
def review(lake_path: str, benchmark: str, name: str, expectations: Path | None) -> Row:
    reviewed = Review(unreviewed(Lake.open(lake_path), benchmark, name))
    dataset = _publish_accepted(reviewed, expectations)
    return dataset.key | {"items": dataset.manifest()["items"]} | reviewed.counts


def publish_keeping_review(draft: Draft, dataset: Dataset, details: Row, expectations: Path | None) -> Dataset:
    """Publish a new version, less the items that people rejected under its name. Returns what is now current."""
    if not votes_on(dataset):
        publish(draft, dataset, details)
        return dataset
    publish(draft, dataset, details, current=False)  # kept whole, so that a rejection can be undone
    reviewed = Review(dataset)
    if rejected := reviewed.counts["rejected"]:
        log.info("Left out %s that people rejected in review.", counted(rejected, "item"))
    return _publish_accepted(reviewed, expectations)


def _publish_accepted(reviewed: Review, expectations: Path | None) -> Dataset:
    with reviewed.source.lake.scratch() as scratch:
        draft, dataset = reviewed.draft(scratch)
        validate_dataset(draft, dataset, expectations)
        publish(draft, dataset, reviewed.provenance())
    return dataset
