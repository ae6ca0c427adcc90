"""Matching a table's header, however it is spelled, to the columns that a loader wants."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.sources.records import Column, Record, clean, plain_name

HEADER_WITHIN_ROWS = 50


class Header:
    """What is wanted of one file: its columns, and what to do with a broken row."""

    def __init__(
        self, path: Path, columns: Sequence[Column], on_damage: Callable[[str], None] | None, keeps_broken: bool
    ) -> None:
        self.path, self.on_damage, self.keeps_broken = path, on_damage, keeps_broken
        self._required = [column.name for column in columns if column.required]
        self._own = {column.name for column in columns}
        self._names = {
            plain_name(alias).replace("_", ""): column.name
            for column in columns
            for alias in (*column.aliases, column.name)
        }
        self.wanted = f"the columns {', '.join(self._required)}" if self._required else "a header"

    def names(self, cells: Iterable[Any]) -> list[str]:
        plain = [plain_name(clean(cell)) for cell in cells]
        known = [self._names.get(name.replace("_", ""), name) for name in plain]
        # A column's own name wins over an alias, so `id` beside `item_id` is just another column.
        return [own if name in plain else name for own, name in zip(plain, known, strict=True)]

    def missing(self, names: Iterable[str]) -> list[str]:
        found = set(names)
        return [name for name in self._required if name not in found]

    def is_met_by(self, cells: Iterable[Any]) -> bool:
        """Whether they have every required column, and at least one that is wanted."""
        names = self.names(cells)
        return not self.missing(names) and (not self._own or not self._own.isdisjoint(names))

    def fit(self, cells: Iterable[Any]) -> tuple[int, int, int]:
        """How much a row looks like the header; more is better."""
        names = self.names(cells)
        return -len(self.missing(names)), len(self._own.intersection(names)), len(set(filter(None, names)))

    def checked(self, cells: Sequence[Any], place: str) -> list[str]:
        names = self.names(cells)
        if missing := self.missing(names):
            found = excerpt(", ".join(filter(None, map(clean, cells))), 160) or "nothing"
            raise UsageError(
                f"{self.path}, {place}: no column {', '.join(map(repr, missing))}. "
                f"The file needs {self.wanted}; found {found}."
            )
        if twice := next((name for name in names if name and names.count(name) > 1), None):
            raise UsageError(f"{self.path}, {place}: two columns both mean {twice!r}. Remove or rename one.")
        return names

    def damaged(self, problem: str, advice: str) -> None:
        """A broken row is an error, unless the reader counts them."""
        if not self.on_damage:
            raise UsageError(f"{self.path}, {problem}. {advice}") from None
        self.on_damage(problem.replace(",", "", 1))


def column_named(name: str, record: Record, columns: Sequence[Column]) -> str:
    """The key in the record's values for a plain name, which may be an alias of one of `columns`."""
    return name if name in record.values else Header(record.path, columns, None, False).names([name])[0]
