"""Raw files to a batch of a raw table."""

import logging
import shutil
from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.core.text import digest
from forwhom.dataset import raw_batches, raw_files
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row

log = logging.getLogger(__name__)


@task(cache_policy=NO_CACHE, task_run_name="read-{source.path.name}")
def read_file(source: raw_files.Source) -> Row:
    file = raw_files.staged(source)
    log.info(
        "Read %s: %s of %s rows kept",
        source.path,
        f"{file['kept']:,}",
        f"{file['kept'] + sum(file['drops'].values()):,}",
    )
    return file


@task(cache_policy=NO_CACHE)
def merge(lake: Lake, kind: str, files: list[Row], batch: Path) -> Row:
    batch.mkdir()
    return raw_batches.merge(lake, kind, files, batch)


@task(cache_policy=NO_CACHE)
def publish_batch(lake: Lake, kind: str, files: list[Row], batch: Path) -> None:
    (lake.raw / kind).mkdir(parents=True, exist_ok=True)
    batch.rename(lake.raw / kind / digest([file["content"] for file in files]))
    for file in files:
        shutil.rmtree(lake.staging / file["fingerprint"])
