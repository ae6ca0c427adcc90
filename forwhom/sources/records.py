"""A row of a user's table, which knows where it came from so that a fault can name the place."""

import ast
import contextlib
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt, well_formed

T = TypeVar("T")

_NUMBER = re.compile(r"\d(\.\d\d?)?|\d(\.\d+)?[eE][+-]\d+")  # not 1.000, which may be a thousand


@lru_cache(maxsize=4096)
def plain_name(header: str) -> str:
    """`User's  Hard-Constraint`, `usersHardConstraint` and `users_hard_constraint` are one name."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", unicodedata.normalize("NFKC", well_formed(header)))
    return re.sub(r"[\W_]+", "_", re.sub("['\u2019]", "", spaced.casefold())).strip("_")


def clean(value: Any) -> str:
    """A cell as text, the same whichever program saved it. Empty for a missing value."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    if not text.isascii():
        text = unicodedata.normalize("NFC", well_formed(text)).replace("\xa0", " ").strip("\ufeff\u200b")
    text = text.strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text  # as pandas writes a column with gaps


class Cell(str):
    """A cell's text, with what else its file says of it."""

    problem: str | None  # why it has no value to give, as #N/A has none; a fault only in a column that is read
    stored: str | None  # the number or date that its format shows as this text
    is_struck: bool  # through, in a workbook

    def __new__(
        cls, text: str, *, problem: str | None = None, stored: str | None = None, is_struck: bool = False
    ) -> Self:
        cell = super().__new__(cls, text)
        cell.problem, cell.stored, cell.is_struck = problem, stored, is_struck
        return cell


def problem_of(value: Any) -> str | None:
    return value.problem if isinstance(value, Cell) else None


class RowFault(UsageError):
    """One row is wrong, and the rest of its file may be sound."""

    column = ""


@dataclass(frozen=True)
class Column:
    name: str
    aliases: tuple[str, ...] = ()
    required: bool = True


@dataclass(frozen=True)
class Record:
    path: Path
    place: str  # such as "row 12"
    values: Mapping[str, Any]  # by column name; other columns keep their plain names

    def fault(self, column: str, problem: str) -> RowFault:
        fault = RowFault(f"{self.path}, {self.place}, column {column!r}: {problem}.")
        fault.column = column
        return fault

    def optional(self, column: str) -> str | None:
        value = self.values.get(column)
        if isinstance(value, Cell):
            if value.problem:
                raise self.fault(column, value.problem)
            return str(value)
        if isinstance(value, list | dict):
            raise self.fault(column, "holds a list or an object where text is expected")
        return clean(value) or None

    def unformatted(self, column: str) -> str | None:
        """For a rating, a count or a time that the code works with, where 1.00 is 1 and 2.5 must not pass for 3."""
        if isinstance(value := self.values.get(column), Cell) and value.stored is not None:
            return value.stored
        text = self.optional(column)
        return clean(float(text)) if text and _NUMBER.fullmatch(text) and float(text) < 1e15 else text

    def text(self, column: str) -> str:
        if (text := self.optional(column)) is None:
            raise self.fault(column, "is empty; fill it in or remove the row")
        return text

    def entries(self, column: str) -> list[Any]:
        """A list: as it is, or from a cell that holds it as JSON, as Python prints it, or one entry a line."""
        value = self.values.get(column)
        if isinstance(value, list):
            return value
        text = self.optional(column) or ""
        if not re.match(r"""\[\s*(["'{]|\]$)""", text):
            return [line for line in map(clean, text.split("\n")) if line]
        for parse in (partial(json.loads, strict=False), ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                # NumPy prints arrays without commas, which Python would read as one joined text.
                if isinstance(parsed := parse(text), list) and not re.search(r"""'\s*\n\s*'""", text):
                    return parsed
        raise self.fault(column, "begins as a list, and is not valid JSON; mend it, or put one entry on each line")

    def choice(self, column: str, spellings: Mapping[str, T]) -> T:
        """The value for one of several spellings, in any case or spacing."""
        text = self.unformatted(column) or self.text(column)
        for spelling, value in spellings.items():
            if plain_name(spelling.lower()) == plain_name(text.lower()):
                return value
        raise self.fault(column, f"{excerpt(text, 60)!r} is not one of {', '.join(spellings)}")
