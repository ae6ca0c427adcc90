"""How long and how deep a user's file may be, and the errors for one that is too long, too deep or cut short."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO, TypeVar

from forwhom.core.errors import UsageError

T = TypeVar("T")

CHUNK = 1 << 20  # how much of a file is read at a time
MAX_ENTRY_CHARACTERS = 64 << 20
MAX_DEPTH = 100


def too_long(subject: str, limit: int = MAX_ENTRY_CHARACTERS) -> UsageError:
    return UsageError(f"{subject} is over the limit of {limit >> 20} MB. Shorten it, or leave it out.")


def too_deep(subject: str | Path) -> UsageError:
    return UsageError(f"{subject} is nested too deeply: the limit is {MAX_DEPTH} levels. Is it the right file?")


def cut_short(path: Path) -> UsageError:
    return UsageError(f"{path} is cut short, as by an unfinished download. Fetch it again.")


def bounded_lines(file: TextIO, path: Path, limit: int = MAX_ENTRY_CHARACTERS) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
        if len(line) > limit:
            raise too_long(f"{path}, line {number},", limit)
        yield line


def parsed_within_depth(parse: Callable[[str], T], text: str, path: Path) -> T:
    """What a parser survives may still be too deep for the code that walks it."""
    try:
        parsed = parse(text)
    except RecursionError:
        raise too_deep(path) from None
    level: list[Any] = [parsed]
    for _ in range(MAX_DEPTH + 1):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [value for values in nested for value in values]):
            return parsed
    raise too_deep(path)
