"""Streaming a dump's bytes, whatever it is compressed with, within stated limits."""

import bz2
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any

from forwhom.core.errors import UsageError
from forwhom.sources.limits import CHUNK, cut_short

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_ROW_BYTES = 16 << 20
# Real dumps expand 5 to 20 times.
MAX_EXPANSION = 5000
EXPANSION_CHECKED_PAST = 256 << 20
DAMAGE = (zstd.ZstdError, zlib.error, lzma.LZMAError, OSError)  # what reading a damaged file raises


def decompressor(path: Path) -> Callable[[Path], BufferedIOBase] | None:
    with path.open("rb") as file:
        return decompressor_for(file.read(6))


def decompressor_for(magic: bytes) -> Callable[[Any], BufferedIOBase] | None:
    """What opens a path or a binary file that begins with these six bytes, if it is compressed."""
    # A zstd stream may begin with a skippable frame. Reddit's monthly dumps use a 2 GiB window.
    if magic.startswith(b"\x28\xb5\x2f\xfd") or magic[1:4] == b"\x2a\x4d\x18":
        return partial(zstd.ZstdFile, options={zstd.DecompressionParameter.window_log_max: 31})
    others: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
    return next((kind for start, kind in others.items() if magic.startswith(start)), None)


def check_expansion(path: Path, unpacked: int) -> None:
    if unpacked > EXPANSION_CHECKED_PAST and unpacked > MAX_EXPANSION * path.stat().st_size:
        raise UsageError(f"{path} unpacks to over {MAX_EXPANSION:,} times its size, which is the limit. It is no dump.")


def chunks(path: Path) -> Iterator[bytes]:
    total = 0
    try:
        unpacking = decompressor(path)
        with unpacking(path) if unpacking else path.open("rb") as file:
            while chunk := file.read(CHUNK):
                total += len(chunk)
                check_expansion(path, total)
                yield chunk
    except EOFError:
        raise cut_short(path) from None
    except DAMAGE as error:
        raise UsageError(f"{path} cannot be read ({error}). If it is damaged, fetch it again.") from None


def lines(data: bytes) -> list[bytes]:
    """With their line feeds, and then what follows the last. This is six times as fast as `split`."""
    found = BytesIO(data).readlines()
    return [*found, b""] if data[-1:] in (b"\n", b"") else found


def pieces(path: Path, stream: Iterable[bytes], split: Callable[[bytes], list[bytes]]) -> Iterator[list[bytes]]:
    """A list of whole pieces for each chunk. The last list holds only what follows the last of them.

    Splitting bytes before decoding keeps a character whole across chunks.
    """
    rest = b""
    for chunk in stream:
        *whole, rest = split(rest + chunk)
        if len(rest) > MAX_ROW_BYTES:
            raise UsageError(f"{path} has a row over the limit of {MAX_ROW_BYTES >> 20} MB. Is it a dump of this kind?")
        yield whole
    yield [rest]
