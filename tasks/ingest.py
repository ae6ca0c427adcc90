"""Raw files to a batch of a raw table."""

import logging

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.dataset import raw_batches, raw_files
from forwhom.lake import raw
from forwhom.lake.raw import RawFile

log = logging.getLogger(__name__)


@task(cache_policy=NO_CACHE, task_run_name="read-{source.path.name}")
def read_file(source: raw_files.Source) -> RawFile:
    file = raw_files.staged(source)
    is_quick = source.kind == "documents" and source.path.stat().st_size < 10**7  # and often one of hundreds
    log.log(
        logging.DEBUG if is_quick else logging.INFO,
        "Read %s: %s of %s rows kept",
        source.path,
        f"{file['kept']:,}",
        f"{file['kept'] + sum(file['drops'].values()):,}",
    )
    return file


merge = task(cache_policy=NO_CACHE)(raw_batches.merge)
publish_batch = task(cache_policy=NO_CACHE)(raw.publish_batch)
