"""Streaming the entries of a JSON array or of JSON Lines, in bounded memory."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from forwhom.core.errors import UsageError
from forwhom.sources.encoding import open_text
from forwhom.sources.limits import MAX_ENTRY_CHARACTERS, too_deep

_CHUNK = 1 << 20
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_DECODER = json.JSONDecoder(strict=False)


def json_values(path: Path) -> Iterator[Any]:
    """Each element of a top-level array, or each top-level value."""
    with open_text(path) as file:
        text = _Cursor(path, file)
        while first := text.peek():
            if first != "[":
                yield text.value()
                continue
            text.skip()
            while text.peek() != "]":
                yield text.value()
                if text.peek() == ",":
                    text.skip()
                elif text.peek() != "]":
                    raise text.fault("expected a comma" if text.peek() else "it ends in mid-array")
            text.skip()


class _Cursor:
    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._buffer, self._at, self._lines_dropped = "", 0, 0

    def _read_more(self) -> bool:
        more = self._file.read(max(_CHUNK, len(self._buffer) - self._at))
        if more:
            self._lines_dropped += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def peek(self) -> str:
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def skip(self) -> None:
        self._at += 1

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except RecursionError:
                raise too_deep(self._path) from None
            except json.JSONDecodeError as error:
                # The decoder cannot tell a broken entry from one that the buffer cuts off.
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if cut_off and len(self._buffer) - self._at > MAX_ENTRY_CHARACTERS:
                    raise self.fault(f"one entry is over the limit of {MAX_ENTRY_CHARACTERS >> 20} MB") from None
                if not (cut_off and self._read_more()):
                    self._at = error.pos
                    raise self.fault(error.msg + ("; the file may be cut short" if cut_off else "")) from None
            except ValueError:
                raise self.fault("a number is too long") from None
            else:
                self._at = end
                return value

    def fault(self, problem: str) -> UsageError:
        line = self._lines_dropped + self._buffer.count("\n", 0, self._at) + 1
        return UsageError(f"{self._path}, line {line}, is not valid JSON ({problem}). Mend it, or fetch it again.")
