"""What a command tells the readers of its files, and how they tell the user what they assumed."""

import codecs
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path

from forwhom.core.errors import UsageError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Reading:
    encoding: str | None = None
    warn: Callable[[str], None] = log.warning
    withheld: frozenset[str] = frozenset()
    shown: frozenset[str] = frozenset()
    said: set[tuple[Path, str]] = field(default_factory=set)


# Not an argument, since it has to reach `read_records` through a plugin's own `load`.
_reading: ContextVar[_Reading] = ContextVar("reading", default=_Reading())  # noqa: B039


def checked_encoding(name: str | None) -> str | None:
    """Python's own name for it."""
    if name is None:
        return None
    try:
        "a".encode(name)  # which base64 and the like refuse
    except (LookupError, ValueError):
        raise UsageError(
            f"Unknown encoding {name!r}. Give a name such as utf-8, windows-1250, windows-1251, macroman or shift_jis."
        ) from None
    return codecs.lookup(name).name


@contextmanager
def reading_as(encoding: str | None, warn: Callable[[str], None] = log.warning) -> Iterator[None]:
    """Within this, files that are not Unicode are in `encoding`, and `warn` hears what was assumed about any."""
    token = _reading.set(_Reading(checked_encoding(encoding), warn))
    try:
        yield
    finally:
        _reading.reset(token)


@contextmanager
def withholding(columns: frozenset[str], *, but_showing: Iterable[str]) -> Iterator[None]:
    """Within this, a loader shows these columns to no model. Of those that it does not know, it shows only some."""
    token = _reading.set(replace(_reading.get(), withheld=columns, shown=frozenset(but_showing)))
    try:
        yield
    finally:
        _reading.reset(token)


def withheld_columns() -> frozenset[str]:
    return _reading.get().withheld


def shown_columns() -> frozenset[str]:
    return _reading.get().shown


def named_encoding() -> str | None:
    return _reading.get().encoding


def warn_once(path: Path, topic: str, message: str) -> None:
    """A loader may open a file several times."""
    reading, key = _reading.get(), (path.absolute(), topic)
    if key not in reading.said:
        reading.said.add(key)
        reading.warn(message)
