"""Streaming the entries of a JSON array or of JSON Lines, in bounded memory.

This drives Python's own decoder because users' files need its leniency. ijson refuses NaN and a line break inside
a text, turns half of an emoji into another character, and names no line.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from forwhom.core.errors import UsageError
from forwhom.sources.encoding import open_text
from forwhom.sources.limits import CHUNK, MAX_ENTRY_CHARACTERS, too_deep

_NOT_SPACE = re.compile(r"[^\s\ufeff\x1a]")
_DECODER = json.JSONDecoder(strict=False)


def json_values(path: Path) -> Iterator[Any]:
    """Each element of a top-level array, or each top-level value."""
    with open_text(path) as file:
        yield from JsonStream(path, file)


class JsonStream:
    def __init__(self, path: Path, file: TextIO, chunk: int = CHUNK, limit: int = MAX_ENTRY_CHARACTERS) -> None:
        self._path, self._file, self._chunk, self._limit = path, file, chunk, limit
        self._buffer, self._at, self._lines_dropped = "", 0, 0

    def __iter__(self) -> Iterator[Any]:
        while self._peek():
            yield from self._entries()

    def entries_under(self, key: str) -> Iterator[Any]:
        """The same, but of an object with an array under `key`, only that array's elements."""
        while self._peek():
            if not self._take("{"):
                yield from self._entries()
                continue
            fields, is_wrapper = {}, False
            for _ in self._until("}"):
                if not (isinstance(name := self._value(), str) and self._take(":")):
                    raise self._fault("expected a name and a colon")
                if name == key and self._peek() == "[":
                    is_wrapper = True
                    yield from self._entries()
                else:
                    fields[name] = self._value()
            yield from [] if is_wrapper else [fields]

    def _entries(self) -> Iterator[Any]:
        for _ in self._until("]") if self._take("[") else [None]:
            yield self._value()

    def _until(self, closing: str) -> Iterator[None]:
        """Once before each entry of the array or object that has been opened."""
        while not self._take(closing):
            yield
            if not self._take(",") and self._peek() != closing:
                raise self._fault("expected a comma" if self._peek() else "it ends in mid-array")

    def _read_more(self) -> bool:
        more = self._file.read(max(self._chunk, len(self._buffer) - self._at))
        if more:
            self._lines_dropped += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _take(self, mark: str) -> bool:
        if is_next := self._peek() == mark:
            self._at += 1
        return is_next

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
                # A number that the buffer cuts off still reads as one.
                if not (isinstance(value, int | float) and end > len(self._buffer) - 3 and self._read_more()):
                    self._at = end
                    return value
            except RecursionError:
                raise too_deep(self._path) from None
            except json.JSONDecodeError as error:
                # The decoder cannot tell a broken entry from one that the buffer cuts off.
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if cut_off and len(self._buffer) - self._at > self._limit:
                    raise self._fault(f"one entry is over the limit of {self._limit >> 20} MB") from None
                if not (cut_off and self._read_more()):
                    self._at = error.pos
                    raise self._fault(error.msg + ("; the file may be cut short" if cut_off else "")) from None
            except ValueError:
                raise self._fault("a number is too long") from None

    def _fault(self, problem: str) -> UsageError:
        line = self._lines_dropped + self._buffer.count("\n", 0, self._at) + 1
        return UsageError(f"{self._path}, line {line}, is not valid JSON ({problem}). Mend it, or fetch it again.")
