"""Bytes to text: Unicode if they read as such, and otherwise what `--encoding` names, or Windows-1252."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.sources.limits import CHUNK, MAX_ENTRY_CHARACTERS, too_long
from forwhom.sources.read_options import named_encoding, warn_once

_ADVICE = "save it as UTF-8, or name a table's encoding, as in --encoding windows-1250"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """With every kind of line ending read as one."""
    try:
        with path.open(encoding=file_encoding(path)) as file:
            yield file
    except UnicodeError:
        tried = named_encoding() or "Windows-1252"
        raise UsageError(f"{path} is not Unicode or {tried}, or mixes encodings. To read it, {_ADVICE}.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path) -> str:
    with open_text(path) as file:
        if len(text := file.read(MAX_ENTRY_CHARACTERS + 1)) > MAX_ENTRY_CHARACTERS:
            raise too_long(str(path))
    return text


def decoded(row: bytes, path: Path) -> str:
    """One row of a dump, where a bad byte must cost only its own row. Raises UnicodeDecodeError."""
    return row.decode("ascii" if row.isascii() else _encoding_of(row, path))


def file_encoding(path: Path, chunk: int = CHUNK) -> str:
    """A file of gigabytes is streamed, so its first chunk that is not ASCII stands for it."""
    with path.open("rb") as file:
        while (sample := file.read(chunk)) and sample.isascii() and b"\0" not in sample:
            pass
        while not sample[-2:].isascii() and (more := file.read(chunk)):  # so as to end between characters
            sample += more
    return _encoding_of(sample, path) if sample else named_encoding() or "utf-8"


def _encoding_of(sample: bytes, path: Path) -> str:
    from bs4.dammit import UnicodeDammit  # slow to import, and most files are ASCII

    unicode, other = json.detect_encoding(sample), named_encoding() or "windows-1252"
    if str(UnicodeDammit(sample, user_encodings=[unicode, other]).original_encoding).startswith("utf"):
        return unicode
    if not named_encoding():
        line = _telling_line(sample.decode(other, "replace"))
        taken = f'{path} is not Unicode, so it is read as Windows-1252. One line then reads: "{line}".'
        warn_once(path, "encoding", f"{taken} If that is wrong, {_ADVICE}.")
    return other


def _telling_line(text: str) -> str:
    """Garbled text has runs of odd characters. Failing those, letters tell more than curly quotes do."""
    found = (re.search(odd, text) for odd in (r"[^\x00-\x7f]{2}", r"[^\W\x00-\x7f]", r"[^\x00-\x7f]"))
    at = next((match.start() for match in found if match), 0)
    before, after = re.split(r"[\r\n]", text[max(at - 60, 0) : at]), re.split(r"[\r\n]", text[at : at + 60])
    return excerpt(before[-1] + after[0], 120)
