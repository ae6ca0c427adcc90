"""Texts that a dataset's items draw on, such as distractors, templates and earlier posts."""

from collections.abc import Iterable
from functools import cached_property, lru_cache

from forwhom.lake.parquet import Table


class Pools:
    """Keeps keys in memory and reads texts by row group, as a pool can hold gigabytes."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._group = lru_cache(maxsize=32)(self._read_group)

    @cached_property
    def _places(self) -> dict[str, dict[str, tuple[int, int]]]:
        places: dict[str, dict[str, tuple[int, int]]] = {}
        with self._table.opened() as file:
            for group in range(file.num_row_groups):
                pools, keys = file.read_row_group(group, ["pool", "key"]).to_pydict().values()
                for row, (pool, key) in enumerate(zip(pools, keys, strict=True)):
                    places.setdefault(pool, {})[key] = (group, row)
        return places

    def _read_group(self, group: int) -> list[str]:
        with self._table.opened() as file:
            return list(file.read_row_group(group, ["text"])["text"].to_pylist())

    @property
    def names(self) -> list[str]:
        return list(self._places)

    def keys(self, pool: str) -> list[str]:
        """In the order they were loaded; empty for a pool that the dataset lacks."""
        return list(self._places.get(pool, ()))

    def texts(self, pool: str, keys: Iterable[str]) -> list[str]:
        places = (self._places[pool][key] for key in keys)
        return [self._group(group)[row] for group, row in places]
