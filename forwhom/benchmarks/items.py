"""What a benchmark's loader yields, and how that is stored."""

import types
import typing
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, Union

from pydantic import BaseModel, ConfigDict

from forwhom.core.text import digest
from forwhom.lake import tables
from forwhom.lake.tables import Row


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

    def clusters(self) -> Sequence[str]:
        """What this item has in common with others whose scores go with its own: one thing, or two that cross."""
        return [self.request()]

    def slices(self) -> dict[str, str]:
        """The groups that figures are also given for."""
        return {}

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


Loaded: TypeAlias = Item | PoolEntry | Dropped


class Ids:
    """Ids for rows that may lack one. Made from content, they outlast sorting and added rows."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def of(self, own_id: str | None, *content: Any) -> str:
        made = digest(*content, length=10)
        self._seen[made] += 1
        return own_id or (made if self._seen[made] == 1 else f"{made}-{self._seen[made]}")


def to_row(loaded: Loaded) -> tuple[str, Row]:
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
