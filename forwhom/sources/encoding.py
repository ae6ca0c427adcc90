"""Opening text as editors and spreadsheets really save it."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from forwhom.errors import UsageError

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CHUNK = 1 << 20


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """UTF-8, UTF-16, UTF-32 or Western Windows text, with every kind of line ending read as one."""
    try:
        with path.open(encoding=_detect(path)) as file:
            yield file
    except UnicodeDecodeError:
        raise _not_text(path) from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def _detect(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(4096)
        for bom, encoding in _BOMS.items():
            if head.startswith(bom):
                return encoding
        for encoding, start in (("utf-16-le", 1), ("utf-16-be", 0)):
            if head[start::2].count(0) > len(head) / 4:
                return encoding
        file.seek(0)
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while chunk := file.read(_CHUNK):
                decoder.decode(chunk)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            file.seek(0)
            while chunk := file.read(_CHUNK):
                if not _looks_western(chunk):
                    raise _not_text(path) from None
            return "cp1252"
    return "utf-8"


def _looks_western(chunk: bytes) -> bool:
    """Windows-1252 decodes almost anything, so rule out other alphabets, Mac Roman, and damaged UTF-8."""
    other_alphabet = rb"[\x80-\xff]{4}|\x00"
    utf8 = rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]"
    mac_roman = rb"[a-z][\x86-\x8f\xd2-\xd5]"
    return not re.search(b"|".join([other_alphabet, utf8, mac_roman]), chunk)


def _not_text(path: Path) -> UsageError:
    return UsageError(f"{path} is not UTF-8, UTF-16 or Western Windows text, or mixes them. Save it as UTF-8.")
