"""The role of each column of a user's table: what a model is shown, what groups users, and what is only kept."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forwhom.benchmarks.items import Authorship, Loaded, Metadata, expectation_in, to_row
from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import well_formed
from forwhom.lake.datasets import GROUP, KEPT, MUST_PASS, OWN, RUBRIC, SHOWN, Dataset, describe_datasets
from forwhom.lake.tables import Row
from forwhom.sources.header import column_named
from forwhom.sources.records import Record, clean, plain_name
from forwhom.sources.tables import read_records

log = logging.getLogger(__name__)

NO_GROUPS = "none"
MOST_GROUP_COLUMNS = 8  # every pair of them is a grouping too
MOST_RUBRIC_CHARACTERS = 5000
_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0")


@dataclass(frozen=True)
class Roles:
    """The columns that `--group`, `--show` and `--hide` name."""

    group: Sequence[str] = ()
    show: Sequence[str] = ()
    hide: Sequence[str] = ()

    @classmethod
    def of(cls, *names: str | Sequence[str] | None) -> "Roles":
        listed = ([each] if isinstance(each, str) else each or [] for each in names)
        roles = cls(*(list(dict.fromkeys(map(plain_name, each))) for each in listed))
        if both := set(roles.show) & set(roles.hide):
            raise UsageError(f"The column {both.pop()!r} is given to both --show and --hide. Choose one.")
        if len(roles.group) > MOST_GROUP_COLUMNS:
            raise UsageError(f"--group takes at most {MOST_GROUP_COLUMNS} columns, since each pair is tested too.")
        return roles

    def carried_on(self, earlier: Mapping[str, Any]) -> "Roles":
        """With those of the dataset's last build, so that a forgotten flag neither drops a gate nor shows a column."""
        columns = earlier.get("columns", {})
        hidden = [name for name, own in columns.items() if own[0] == KEPT]
        last = Roles(**earlier.get("asked_roles", {"group": group_columns(columns)}))
        shown = [*last.show, *(name for name, own in columns.items() if own == [SHOWN, GROUP])]
        group = [name for name in self.group or last.group if name != NO_GROUPS]
        hide = [
            name for name in dict.fromkeys([*self.hide, *hidden]) if name not in {*self.show, *group} - {*self.hide}
        ]
        show = [name for name in dict.fromkeys([*self.show, *shown]) if name not in self.hide]
        return Roles(group, show, hide)

    def __bool__(self) -> bool:
        return bool(self.group or self.show or self.hide)

    @property
    def withheld(self) -> frozenset[str]:
        return frozenset({*self.group, *self.hide} - {*self.show})


@dataclass
class Columns:
    """Turns what a loader yields into stored rows, and learns each column's roles on the way."""

    benchmark: str
    asked: Roles
    is_kept: bool  # False for a published file, whose other columns are none of the user's
    given: Roles = field(default_factory=Roles)  # those of `asked` that are not carried on, and so have to be there
    roles: dict[str, list[str]] = field(default_factory=dict)
    authorship: str | None = None
    _found: set[str] = field(default_factory=set)
    _grouped: set[str] = field(default_factory=set)

    def rows(self, loaded: Iterable[Loaded]) -> Iterator[tuple[str, Row]]:
        for each in loaded:
            if isinstance(each, Authorship):
                self.authorship = each.text
            elif not isinstance(each, Metadata):
                yield to_row(each)
            elif self.is_kept and (row := self._row(each))["metadata"]:
                yield "metadata", row
        self._check()

    def _row(self, source: Metadata) -> Row:
        record = source.record
        for name in record.values:
            if name and name not in self.roles:
                self.roles[name] = self._roles_of(name, source)
        own = {column.name for column in source.columns}
        kept = [n for n in record.values if n and (n not in own or self.roles[n] not in ([OWN], [SHOWN]))]
        groups = {name: value for name in kept if GROUP in self.roles[name] and (value := record.optional(name))}
        self._grouped.update(groups)
        metadata = {name: text for name in kept if (text := _as_text(record.values[name]))}
        expected = {self.roles[name][0]: name for name in kept if record.values[name] is not None}
        return {
            "item_id": source.item_id,
            "metadata": metadata,
            "groups": groups,
            "rubric": _rubric(record, expected[RUBRIC]) if RUBRIC in expected else None,
            "must_pass": MUST_PASS in expected and _must_pass(record, expected[MUST_PASS]),
        }

    def _roles_of(self, name: str, source: Metadata) -> list[str]:
        def named_in(asked: Sequence[str]) -> bool:
            names = {each for each in asked if column_named(each, source.record, source.columns) == name}
            self._found |= names
            return bool(names)

        is_group, is_shown, is_hidden = map(named_in, (self.asked.group, self.asked.show, self.asked.hide))
        if name in source.facts:
            role = SHOWN if is_shown or not (is_group or is_hidden) else KEPT
        elif any(column.name == name for column in source.columns):
            role = OWN
            if is_hidden:
                raise UsageError(f"{self.benchmark} needs the column {name!r}, so --hide cannot take it.")
        else:
            role = expectation_in(name) or KEPT
            if is_shown and role != KEPT:
                raise UsageError(f"The column {name!r} never reaches a tested model, so --show cannot take it.")
            if role != KEPT and any(role in own and other in source.record.values for other, own in self.roles.items()):
                raise source.record.fault(name, f"is a second column that means {role!r}. Remove or rename one")
            if is_shown:
                raise UsageError(
                    f"{self.benchmark} shows a model only its own columns, so --show cannot take {name!r}. "
                    "Write that fact into the text that describes the person."
                )
        return [role, GROUP] if is_group else [role]

    def _check(self) -> None:
        for name in (*(each for each in self.given.group if each != NO_GROUPS), *self.given.show, *self.given.hide):
            if not self.roles:
                raise UsageError(f"The loader of {self.benchmark} keeps no columns. It has to yield `Metadata` too.")
            if name not in self._found:
                raise unknown("column", name, self.roles)
        if empty := set(group_columns(self.roles)) - self._grouped:
            raise UsageError(f"The column {empty.pop()!r} is empty in every row, so it groups nobody.")


def _rubric(record: Record, column: str) -> str | None:
    """A list is one expectation a line."""
    is_list = isinstance(cell := record.values[column], list) and all(isinstance(each, str) for each in cell)
    text = "\n".join(filter(None, map(clean, cell))) if is_list else record.optional(column)
    if text and len(text) > MOST_RUBRIC_CHARACTERS:
        raise record.fault(column, f"has {len(text):,} characters, and the limit is {MOST_RUBRIC_CHARACTERS:,}")
    return text or None


def _must_pass(record: Record, column: str) -> bool:
    spellings = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
    return bool(record.optional(column)) and record.choice(column, spellings)


def group_columns(roles: Mapping[str, Sequence[str]]) -> list[str]:
    return [name for name, own in roles.items() if GROUP in own]


def warn_of_lost_roles(dataset: Dataset, roles: Mapping[str, Sequence[str]]) -> None:
    """A night finds a lost group, rubric or must-pass case too, and does not pass."""
    for earlier in describe_datasets(dataset.lake, dataset.name):
        if earlier["current"] and (earlier["benchmark"], earlier["dataset"]) == (dataset.benchmark, dataset.name):
            for name, before in earlier.get("columns", {}).items():
                if GROUP in before and GROUP not in roles.get(name, ()):
                    log.warning("%r was a group in this dataset, and no longer is. `--group %s` keeps it.", name, name)
                elif before[0] in (RUBRIC, MUST_PASS) and not any(before[0] in own for own in roles.values()):
                    log.warning("This dataset had the column %r, and no longer has.", name)
                elif SHOWN in before and KEPT in roles.get(name, ()):
                    log.warning("%r was shown to models, and no longer is. `--show %s` shows it.", name, name)


def warn_of_unread_expectations(benchmark: str, files: Sequence[Path]) -> None:
    """For a loader from another package that keeps no columns, which would otherwise drop them unseen."""
    for path in files:
        with suppress(UsageError):  # it may be no table
            for name in filter(expectation_in, next(read_records(path, [])).values):
                log.warning("The column %r has no effect, as the loader of %s yields no `Metadata`.", name, benchmark)


def _as_text(cell: object) -> str:
    is_nested = isinstance(cell, list | dict)
    return well_formed(json.dumps(cell, ensure_ascii=False, default=str)) if is_nested else clean(cell)
