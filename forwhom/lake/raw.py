"""Raw tables. Each ingest adds a batch: a folder that appears whole, with rows that no earlier batch holds."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NotRequired, TypedDict

import duckdb

from forwhom.core.text import digest
from forwhom.lake.files import damaged, read_json, write_json
from forwhom.lake.locks import FOREVER
from forwhom.lake.parquet import Table
from forwhom.lake.paths import fetched
from forwhom.lake.root import Lake
from forwhom.lake.view_definitions import literal
from forwhom.lake.views import connect

MEMORY_LIMIT = "200MB"


class RawFile(TypedDict):
    """What reading one file gave."""

    file: str
    fingerprint: str  # of its path, size and time, and of how it was read
    content: str  # a hash of its rows
    encoding: NotRequired[str | None]
    kept: int
    drops: dict[str, int]
    warnings: NotRequired[list[str]]  # until they are told, since they quote unmasked text


class BatchManifest(TypedDict):
    created_at: str
    added: dict[str, int]  # rows, by table
    drops: dict[str, int]
    files: list[RawFile]


def raw_tables(lake: Lake, kind: str, name: str = "rows") -> list[Table]:
    return [Table(path) for path in lake.published(f"raw/{kind}/*/{name}.parquet")]


def batch_manifests(lake: Lake, kind: str) -> list[BatchManifest]:
    return [read_json(path) for path in fetched(sorted((lake.folder("raw") / kind).glob("*/manifest.json")))]


def publish_batch(lake: Lake, kind: str, folder: Path, manifest: BatchManifest) -> None:
    write_json(folder / "manifest.json", manifest)
    target = lake.folder("raw") / kind / digest([file["content"] for file in manifest["files"]])
    with lake.recorded(target):
        if not lake.storage.publish_folder(folder, target, "manifest.json"):
            raise damaged(target / "manifest.json", "its batch is there without it")


@contextmanager
def staging(lake: Lake) -> Iterator[Path]:
    """The local folder for files that are read and not yet merged. One ingest has it at a time, or two could each
    add the same row."""
    folder = lake.local(place := lake.folder("cache") / "ingest")
    with lake.lock(place / "ingest.lock").taken(FOREVER):
        for leftover in folder.glob(".*"):
            shutil.rmtree(leftover)
        for unfinished in {*lake.path.glob("raw/*/*/*")} - {*lake.published("raw/*/*/*")}:
            unfinished.unlink(missing_ok=True)
        yield folder


@contextmanager
def spilling(folder: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """A database that joins tables of any size in fixed memory, with scratch space in `folder`."""
    with TemporaryDirectory(dir=folder, prefix=".spill-") as scratch, connect() as db:
        db.execute(
            f"SET memory_limit = '{MEMORY_LIMIT}'; SET temp_directory = {literal(scratch)};"
            "SET threads = 1; SET preserve_insertion_order = false"
        )
        yield db
