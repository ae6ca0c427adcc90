"""A dataset on its way into the lake: streamed to a scratch folder, checked, and only then published."""

import hashlib
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from forwhom.core.clock import now
from forwhom.core.errors import UsageError
from forwhom.core.files import sync
from forwhom.lake import tables
from forwhom.lake.datasets import REGRESSION_SET, Dataset, origin_under, pointer, versions_before
from forwhom.lake.files import write_json
from forwhom.lake.parquet import BATCH_ROWS, RowStream, Table, as_arrow, is_whole
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row

log = logging.getLogger(__name__)

CardWriter = Callable[[Row], str]  # from a manifest


@dataclass(frozen=True)
class Draft:
    folder: Path
    version: str
    item_count: int
    drops: Mapping[str, int]
    slices: Mapping[str, Mapping[str, int]]

    @property
    def items(self) -> Table:
        return Table(self.folder / "items.parquet")

    @property
    def metadata(self) -> Table:
        return Table(self.folder / "metadata.parquet")

    @property
    def lineage(self) -> Table:
        return Table(self.folder / "lineage.parquet", tables.LINEAGE)


def _keyless(columns: tables.Columns) -> tables.Columns:
    """The dataset's key is not known until its last row."""
    return {name: kind for name, kind in columns.items() if name not in tables.DATASET_KEY}


def write_draft(folder: Path, item_columns: tables.Columns, rows: Iterable[tuple[str, Row]]) -> Draft:
    """Stream rows of `items`, `pools`, `metadata` and `drops` to `folder`. The version hashes the first two."""
    items = RowStream(folder / "items.parquet", _keyless({**tables.ITEMS, **item_columns}))
    pools = RowStream(folder / "pools.parquet", _keyless(tables.POOLS))
    metadata = RowStream(folder / "metadata.parquet", _keyless(tables.METADATA))
    drops: Counter[str] = Counter()
    slices: defaultdict[str, Counter[str]] = defaultdict(Counter)
    try:
        for table, row in rows:
            if table == "items":
                items.add(row, json.dumps([row["item_id"], row["content_hash"]]))
                for name, value in row["slices"].items():
                    slices[name][value] += 1
            elif table == "pools":
                pools.add(row, json.dumps([row["pool"], row["key"], row["text"]]))
            elif table == "metadata":
                metadata.add(row, "")
            else:
                drops[row["reason"]] += 1
    finally:
        for stream in (items, pools, metadata):
            stream.close()
    if not metadata.count:
        (folder / "metadata.parquet").unlink()
    version = hashlib.sha256(items.hash.digest() + pools.hash.digest()).hexdigest()[:12]
    return Draft(folder, version, items.count, drops, slices)


def place_of(draft: Draft, lake: Lake, benchmark: str, name: str) -> Dataset:
    """Earlier runs rest on the slices and metadata of their day, so the same items with others get a new version."""
    dataset = Dataset(lake, benchmark, name, draft.version)
    is_sound = all(is_whole(table.path, every_row=True) for table in _described_by(dataset))
    if is_sound and _description(dataset) != (today := _description(draft)):
        return Dataset(lake, benchmark, name, f"{draft.version}-{today[:8]}")
    return dataset


def _described_by(made: Dataset | Draft) -> dict[Table, list[str]]:
    metadata = {made.metadata: [*_keyless(tables.METADATA)]} if made.metadata.exists() else {}
    return {made.items: ["slices", "stratum"]} | metadata


def _description(made: Dataset | Draft) -> str:
    """A hash of what is known of the items beside their content."""
    description = hashlib.sha256()
    for table, columns in _described_by(made).items():
        for batch in table.batches(columns):
            description.update("".join(map(json.dumps, batch.to_pylist())).encode())
    return description.hexdigest()


def publish(draft: Draft, dataset: Dataset, details: Row, card: CardWriter, *, current: bool = True) -> None:
    """Make the draft the current version. A new folder appears whole, and a damaged one is mended."""
    if origin_under(dataset.lake, dataset.benchmark, dataset.name) == REGRESSION_SET != details["origin"]:
        raise UsageError(f"{dataset.name!r} is a regression set, which only `forwhom keep` changes. Use another name.")
    history = versions_before(dataset.lake, dataset.benchmark, dataset.name)
    if dataset.lost_files(every_row=True):
        ready = _ready(draft, dataset, details | {"has_pointer": current}, card)
        with dataset.lake.recorded(dataset.path):
            if not dataset.lake.storage.publish_folder(ready, dataset.path, "manifest.json"):
                for path in dataset.lost_files(every_row=True):  # none, if another process has just published the same
                    dataset.lake.storage.move_in(ready / path.name, path)
                    log.warning("Mended %s.", path)
    if current:
        # The same content can come from other files or newer code, which its manifest does not learn of.
        made_from = {name: details[name] for name in ("sources", "code_version", "asked_roles") if name in details}
        own = {"version": dataset.version, "history": history[:-1] if history[-1:] == [dataset.version] else history}
        write_json(pointer(dataset.lake, dataset.benchmark, dataset.name), own | made_from)


def _ready(draft: Draft, dataset: Dataset, details: Row, write_card: CardWriter) -> Path:
    ready = draft.folder / "ready"
    ready.mkdir()
    for name in ("items.parquet", "pools.parquet", *["metadata.parquet"] * draft.metadata.exists()):
        _copy_with_key(draft.folder / name, ready / name, dataset.key)
    if draft.drops:
        drops = [dataset.key | {"stage": "load", "reason": why, "rows": n} for why, n in draft.drops.items()]
        Table(ready / "drops.parquet", tables.DROPS).write(drops)
    if draft.lineage.exists():
        (draft.folder / "lineage.parquet").rename(ready / "lineage.parquet")
    manifest = dataset.key | {"items": draft.item_count, "slices": draft.slices, "created_at": now()} | details
    (ready / "card.md").write_text(card := write_card(manifest), encoding="utf-8")
    write_json(ready / "manifest.json", manifest | {"card": card})
    return ready


def _copy_with_key(source: Path, target: Path, key: Row) -> None:
    constants = as_arrow([key], tables.DATASET_KEY)
    with pq.ParquetFile(source) as file:
        schema = pa.unify_schemas([constants.schema, file.schema_arrow])
        with pq.ParquetWriter(target, schema, compression="zstd") as writer:
            for batch in file.iter_batches(BATCH_ROWS):
                repeated = [pa.repeat(column[0], len(batch)) for column in constants.columns]
                writer.write_batch(pa.record_batch([*repeated, *batch.columns], schema=schema))
    sync(target)
