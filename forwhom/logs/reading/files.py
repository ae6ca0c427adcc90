"""The log files that a user names: on this machine or in a bucket, one by one or by folder."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from forwhom.core.errors import UsageError
from forwhom.lake.buckets import Bucket, bucket_named
from forwhom.lake.clouds import is_url, parse_url

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz")
_FETCHED_AT_ONCE = 8 << 20


@dataclass(frozen=True)
class LogFile:
    address: str  # an absolute path, or one such as s3://BUCKET/KEY
    name: str  # within the folder that was named
    size: int
    stamp: str  # changes whenever the bytes may have

    def open(self) -> IO[bytes]:
        """An object is read in parts, so that no unmasked copy reaches the disk."""
        if is_url(self.address):
            scheme, _, key = self.address.partition("://")
            bucket = bucket_named(scheme, key.partition("/")[0])
            return io.BufferedReader(_Object(bucket, key, self.size), _FETCHED_AT_ONCE)
        return Path(self.address).open("rb")


def log_files(named: Sequence[str | Path]) -> list[LogFile]:
    """The files named, and the logs in the folders named, each once."""
    found: dict[str, LogFile] = {}
    for place in named:
        if not (files := [*(_in_bucket(str(place)) if is_url(place) else _on_disk(Path(place).expanduser()))]):
            raise UsageError(f"{place} holds no file ending in {', '.join(SUFFIXES)}, compressed or not.")
        for file in files:
            found.setdefault(file.address, file)
    return [*found.values()]


def _is_log(name: str) -> bool:
    """Langfuse puts a folder of scores beside every export."""
    path = PurePosixPath(name.lower())
    is_hidden = any(part.startswith((".", "~$", "__macosx")) for part in path.parts)
    suffix = path.with_suffix("").suffix if path.suffix in _COMPRESSED else path.suffix
    return suffix in SUFFIXES and not is_hidden and "scores" not in path.parts[:-1]


def _on_disk(place: Path) -> Iterator[LogFile]:
    if not (place.is_dir() or place.is_file()):
        raise UsageError(f"{place} is not a file or a folder. Check the path.")
    inside = {path.relative_to(place).as_posix(): path for path in sorted(place.rglob("*")) if path.is_file()}
    logs = {name: path for name, path in inside.items() if _is_log(name)} if place.is_dir() else {place.name: place}
    for name, path in logs.items():
        status = path.stat()
        yield LogFile(str(path.resolve()), name, status.st_size, f"{status.st_mtime_ns} {status.st_size}")


def _in_bucket(address: str) -> Iterator[LogFile]:
    try:
        cloud, prefix = parse_url(address)
    except UsageError as error:
        raise UsageError(str(error).replace("A lake", "A log").replace("the lake's", "the log's")) from None
    for key, stored in sorted(bucket_named(cloud.extra, prefix.partition("/")[0]).list(prefix).items()):
        name = PurePosixPath(key).name if key == prefix else key.removeprefix(f"{prefix}/")
        if stored and (key == prefix or (key.startswith(f"{prefix}/") and _is_log(name))):
            yield LogFile(f"{cloud.extra}://{key}", name, stored.size, stored.version)


class _Object(io.RawIOBase):
    def __init__(self, bucket: Bucket, key: str, size: int) -> None:
        self._bucket, self._key, self._size, self._at = bucket, key, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        part = range(self._at, min(self._at + len(buffer), self._size))
        content = self._bucket.read(self._key, part) if part else b""
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)
