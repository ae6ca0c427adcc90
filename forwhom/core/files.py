"""Local files: their checksum, writing one whole or not at all, and keeping --output from destroying one."""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from forwhom.core.errors import UsageError


def check_replaceable(path: Path, *, force: bool, is_earlier_output: Callable[[Path], bool] | None = None) -> None:
    """A job that writes the same export every night may replace its own."""
    if force or not path.is_file() or not path.stat().st_size or (is_earlier_output and is_earlier_output(path)):
        return
    other = " and holds something else" if is_earlier_output else ""
    raise UsageError(f"{path} already exists{other}, so it was left as it is. Give another --output, or add --force.")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path, and rename it to `path` once it is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield scratch
        if durable:
            sync(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
