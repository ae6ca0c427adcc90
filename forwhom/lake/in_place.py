"""Objects as files of which DuckDB reads only parts. It takes them through fsspec's interface."""

from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from forwhom.lake.buckets import Bucket


class ObjectFiles(AbstractFileSystem):  # type: ignore[misc]
    cachable = False

    def __init__(self, bucket: Bucket) -> None:
        super().__init__()
        self.protocol, self._bucket = bucket.scheme, bucket

    def _key(self, path: str) -> str:
        return path.removeprefix(f"{self.protocol}://")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if not (stored := self._bucket.list(key := self._key(path), deep=False).get(key)):
            raise FileNotFoundError(path)
        return {"name": key, "type": "file", "size": stored.size, "mtime": stored.modified}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def cat_file(self, path: str, start: int = 0, end: int = 0, **_: Any) -> bytes:
        return self._bucket.read(self._key(path), range(start, end)) if end > start else b""
