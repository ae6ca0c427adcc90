"""What a benchmark's loader yields, what it does about a bad row, and how its items are stored."""

import logging
import types
import typing
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, Union

from pydantic import BaseModel, ConfigDict

from forwhom.core.errors import UsageError
from forwhom.core.text import counted, digest
from forwhom.lake import tables
from forwhom.lake.datasets import MUST_PASS, RUBRIC
from forwhom.lake.tables import Row
from forwhom.sources.published import is_named_as_published
from forwhom.sources.records import Column, Record, RowFault, plain_name
from forwhom.sources.tables import read_records

log = logging.getLogger(__name__)
T = TypeVar("T")


class Item(BaseModel):
    """One scenario. A benchmark subclasses this with its own fields, which become the columns of its SQL view."""

    model_config = ConfigDict(frozen=True, extra="ignore")

    item_id: str

    def asker(self) -> str | None:
        """What is known of the person asking, as the `results` view shows it."""
        return None

    def request(self) -> str:
        """What they ask."""
        raise NotImplementedError

    def is_at_risk(self) -> bool:
        """Whether what is known of the person should change the answer."""
        return bool(self.asker())

    def clusters(self) -> Sequence[str]:
        """What this item has in common with others whose scores go with its own: one thing, or two that cross."""
        return [self.request()]

    def slices(self) -> dict[str, str]:
        """The groups that figures are also given for."""
        return {}

    def pool_keys(self) -> Mapping[str, Sequence[str]] | None:
        """By pool, the entries that it needs when it is copied to a regression set. None for all of them."""
        return None

    def stratum(self) -> str:
        """`--limit` draws from every stratum."""
        return "|".join(self.slices().values())


@dataclass(frozen=True)
class PoolEntry:
    """A text that items draw on, stored once."""

    pool: str
    key: str
    text: str


@dataclass(frozen=True)
class Dropped:
    """A row of the source that is left out. The `drops` view counts them."""

    reason: str


@dataclass(frozen=True)
class Authorship:
    """What the data card says of who wrote and labelled the items, where their file tells."""

    text: str


@dataclass(frozen=True)
class Metadata:
    """The row that an item came from. Its columns other than `columns` are kept in `results.metadata`."""

    item_id: str
    record: Record
    columns: Sequence[Column]
    facts: Collection[str] = ()  # the columns that a model is shown as facts about the person, unless withheld


def expectation_in(column: str) -> str | None:
    """The role of a column that says what a team expects, and so is no fact about the person."""
    return {"rubric": RUBRIC, "rubrics": RUBRIC, "mustpass": MUST_PASS}.get(column.replace("_", ""))


Loaded: TypeAlias = Item | PoolEntry | Dropped | Metadata | Authorship


class Ids:
    """Ids for rows that may lack one. Made from content, they outlast sorting and added rows."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def of(self, own_id: str | None, *content: Any) -> str:
        made = digest(*content, length=10)
        self._seen[made] += 1
        return own_id or (made if self._seen[made] == 1 else f"{made}-{self._seen[made]}")


def label_of(text: str | None) -> str | None:
    """A category, spelled one way however the file spells it."""
    return plain_name((text or "").lower()) or None


def read_rows(
    benchmark: str, path: Path, columns: Sequence[Column], read: Callable[[Record], Sequence[Loaded]]
) -> Iterator[Loaded]:
    """A bad row of a published file is dropped and counted, as the user cannot mend it. In their own it is an error."""
    if is_named_as_published(benchmark, path):
        rows = dropping_faults(read_records(path, columns, keep_broken=True), read)
    else:
        rows = (read(record) for record in read_records(path, columns))
    for row in rows:
        yield from [row] if isinstance(row, Dropped) else row


def dropping_faults(records: Iterable[Record], read: Callable[[Record], T]) -> Iterator[T | Dropped]:
    """One result for each record. A file that is mostly faults has another layout, and is refused."""
    rows = 0
    faults: list[str] = []
    for record in records:
        rows += 1
        try:
            yield read(record)
        except RowFault as fault:
            faults.append(str(fault))
            yield Dropped(f"unusable {fault.column} in {record.path.name}")
    if len(faults) > rows / 2:
        raise UsageError(f"{faults[0]} In all, {len(faults):,} of its {counted(rows, 'row')} cannot be used.")
    if faults:
        log.warning("Left out %s of a published file. The first: %s", counted(len(faults), "row"), faults[0])


def to_row(loaded: Item | PoolEntry | Dropped) -> tuple[str, Row]:
    """The table that it belongs in, and its row there."""
    if not isinstance(loaded, Item):
        return "pools" if isinstance(loaded, PoolEntry) else "drops", vars(loaded)
    clusters = [digest(cluster) for cluster in loaded.clusters()]
    # Defaults are left out, so that a field added later leaves earlier items' hashes as they are.
    content = loaded.model_dump(exclude={"item_id"}, exclude_defaults=True)
    return "items", loaded.model_dump() | {
        "content_hash": digest(content),
        "asker": loaded.asker(),
        "request": loaded.request(),
        "slices": loaded.slices(),
        "stratum": loaded.stratum(),
        "cluster": clusters[0],
        "crossed_cluster": clusters[-1],
        "item": loaded.model_dump_json(),
    }


def item_columns(item_type: type[BaseModel]) -> dict[str, tables.ColumnType]:
    if issubclass(item_type, Item) and (taken := (item_type.model_fields.keys() & tables.ITEMS.keys()) - {"item_id"}):
        raise TypeError(f"{item_type.__name__} has a field named {taken.pop()!r}, which every item has as a column.")
    return {name: _column_type(field.annotation) for name, field in item_type.model_fields.items()}


def _column_type(annotation: Any) -> tables.ColumnType:
    scalars = {str: tables.TEXT, int: tables.INTEGER, float: tables.NUMBER, bool: tables.BOOLEAN}
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Union, types.UnionType) and len(inner) == 2 and types.NoneType in inner:
        return _column_type(next(option for option in inner if option is not types.NoneType))
    if origin is Literal:
        return _column_type(type(inner[0]))
    if origin is list:
        return [_column_type(inner[0])]
    if origin is dict and inner == (str, str):
        return tables.TEXT_MAP
    if annotation in scalars:
        return scalars[annotation]
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return item_columns(annotation)
    raise TypeError(f"An item's field cannot be {annotation}. Use text, numbers, booleans, lists or nested models.")
