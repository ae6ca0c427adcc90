"""raw files ─ read, in parallel ─ merge ─ validate ─ publish"""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from prefect import flow
from prefect.task_runners import ThreadPoolTaskRunner

from forwhom.core.errors import UsageError
from forwhom.core.process_pool import cores
from forwhom.dataset.raw_batches import Ingested, drops_of, staged_tables
from forwhom.dataset.raw_files import Source
from forwhom.lake import raw
from forwhom.lake.raw import RawFile
from forwhom.lake.root import Lake
from forwhom.runtime.dask import on_cluster, ready_slots
from forwhom.sources.raw_rows import Selection
from forwhom.synthesis.funnel import describe_drops
from forwhom.tasks.ingest import merge, publish_batch, read_file
from forwhom.tasks.validate import validate_raw

log = logging.getLogger(__name__)


@flow(name="forwhom-ingest", flow_run_name="ingest-{kind}", persist_result=False)
def ingest_flow(
    lake_path: str,
    kind: str,
    paths: list[str],
    selection: Selection,
    expectations: Path | None,
    is_on_cluster: bool,
    workers: int | None = None,
) -> Ingested:
    lake = Lake.open(lake_path)
    if is_on_cluster:
        ready_slots(lake)
    with raw.staging(lake) as staging:
        earlier = [file for manifest in raw.batch_manifests(lake, kind) for file in manifest["files"]]
        unchanged = {file["fingerprint"]: file for file in earlier}
        sources = [Source(kind, Path(path), selection, staging, workers) for path in paths]
        reading = {each: read_file.submit(each) for each in sources if each.fingerprint not in unchanged}
        files = [reading[each].result() if each in reading else unchanged[each.fingerprint] for each in sources]
        _warn(kind, files, earlier)
        known = {file["content"] for file in earlier}
        new = [file for file in files if file["content"] not in known]
        added = _add(lake, kind, new, staging, expectations) if new else 0
        for file in files:
            shutil.rmtree(staging / file["fingerprint"], ignore_errors=True)
    drops = drops_of(files, added)
    return {"table": f"raw_{kind}", "files": len(files), "read": added + drops.total(), "kept": added, "dropped": drops}


def _warn(kind: str, files: list[RawFile], earlier: Sequence[RawFile]) -> None:
    for file in files:
        for warning in file.pop("warnings", []):
            log.warning("%s", warning)
        versions = [each for each in earlier if each["file"] == file["file"]]
        if versions and all(
            each.get("encoding") != file.get("encoding") and each["content"] != file["content"] for each in versions
        ):
            log.warning(
                "%s was ingested before in another encoding, and the rows stored then stay as they were read. "
                "To replace them, delete raw/%s in the lake and ingest again.",
                file["file"],
                kind,
            )


def _add(lake: Lake, kind: str, files: list[RawFile], staging: Path, expectations: Path | None) -> int:
    with TemporaryDirectory(dir=staging, prefix=".merging-") as scratch:
        batch = Path(scratch, "batch")
        manifest = merge(lake, kind, files, staging, batch)
        try:
            validate_raw(lake, kind, staged_tables(staging, files, "rows"), batch, expectations)
        except UsageError as error:
            raise UsageError(f"{error} Rows left out: {describe_drops(manifest['drops'])}.") from None
        publish_batch(lake, kind, batch, manifest)
    return manifest["added"]["rows"]


def ingest(
    lake: Lake,
    kind: str,
    paths: Sequence[Path],
    selection: Selection,
    expectations: Path | None,
    workers: int | None,
    dask: str | None,
) -> Ingested:
    if dask and lake.storage.is_shared:
        log.warning("Raw files are read on this machine, since the cluster's workers share no disk with it.")
        dask = None
    threads: Any = ThreadPoolTaskRunner(max_workers=workers or cores())
    parallel = on_cluster(ingest_flow, dask) if dask else ingest_flow.with_options(task_runner=threads)
    named = [str(path.absolute() if dask else path) for path in paths]
    return parallel(str(lake.path), kind, named, selection, expectations, bool(dask), workers)
