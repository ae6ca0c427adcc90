"""A new version of a dataset, made from the items that the lake holds, with today's slices."""

from collections.abc import Callable, Iterator
from pathlib import Path

from forwhom.benchmarks.items import Item, item_columns, to_row
from forwhom.benchmarks.registry import get_benchmark
from forwhom.lake import tables
from forwhom.lake.datasets import Dataset
from forwhom.lake.draft import Draft, place_of, write_draft
from forwhom.lake.tables import Row

MOST_CHECKED = 500


def has_old_slices(dataset: Dataset, item_type: type[Item]) -> bool:
    """Looks at one item of each stratum, since a run must not wait for all of them to be read."""
    strata = dataset.items.column("stratum")
    places = [*{stratum: place for place, stratum in enumerate(strata)}.values()][:MOST_CHECKED]
    items = map(item_type.model_validate_json, dataset.items.at("item", places))
    stored = zip(items, dataset.items.at("slices", places), places, strict=True)
    return any((item.slices(), item.stratum()) != (dict(slices), strata[place]) for item, slices, place in stored)


def redraft(source: Dataset, folder: Path, keeps: Callable[[str], bool] | None = None) -> tuple[Draft, Dataset]:
    """`keeps` is a review's verdict on each item's content hash."""
    item_type, kept = get_benchmark(source.benchmark).item_type, set()

    def rows() -> Iterator[tuple[str, Row]]:
        for batch in source.items.batches(["item_id", "content_hash", "item"]):
            for stored in batch.to_pylist():
                if keeps and not keeps(stored["content_hash"]):
                    yield "drops", {"reason": "rejected in review"}
                    continue
                kept.add(stored["item_id"])
                table, row = to_row(item_type.model_validate_json(stored["item"]))
                yield table, row | {"content_hash": stored["content_hash"]}  # by which runs are paired
        yield from (("pools", entry) for batch in source.pools.batches() for entry in batch.to_pylist())
        yield from (("metadata", row) for row in source.metadata.rows() if row["item_id"] in kept)
        for dropped in [] if keeps else source.drops.rows():
            yield from [("drops", dropped)] * dropped["rows"]

    draft = write_draft(folder, item_columns(item_type), rows())
    dataset = place_of(draft, source.lake, source.benchmark, source.name)
    if lineage := [row | dataset.key for row in source.lineage.rows() if row["item_id"] in kept]:
        draft.lineage.write(lineage)
    return draft, dataset


def carried_details(source: Dataset) -> Row:
    """What its manifest says of where the items came from."""
    own = (*tables.DATASET_KEY, "items", "slices", "created_at", "card")
    return {name: value for name, value in source.manifest().items() if name not in own}
