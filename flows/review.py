"""dataset ─ leave out what people rejected ─ validate ─ publish"""

from pathlib import Path
from tempfile import TemporaryDirectory

from prefect import flow

from forwhom.calibration.reviewing import Review
from forwhom.lake.files import Row
from forwhom.lake.root import Lake
from forwhom.tasks.load import publish
from forwhom.tasks.validate import validate_dataset


@flow(name="forwhom-review", flow_run_name="review-{benchmark}-{name}", persist_result=False)
def review(lake_path: str, benchmark: str, name: str) -> Row:
    reviewed = Review(Lake.open(Path(lake_path)), benchmark, name)
    with TemporaryDirectory(dir=lake_path, prefix=".building-") as scratch:
        draft, dataset = reviewed.draft(Path(scratch))
        validate_dataset(draft, dataset)
        publish(draft, dataset, reviewed.provenance())
    return dataset.key | {"items": draft.item_count} | reviewed.counts
