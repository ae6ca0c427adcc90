"""Requests to object storage. One that fails is tried again, and is never mistaken for a missing file."""

import errno
import logging
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from forwhom.core.errors import ForwhomError, UsageError
from forwhom.core.text import digest, excerpt
from forwhom.core.tuning import tuning
from forwhom.lake.clouds import CLOUDS, connection_settings, without_secrets

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")

RETRY_SECONDS = 1.0
REQUESTS_AT_ONCE = 16


class OutOfReach(ForwhomError):
    """The store did not answer, or did not let this process read. It says nothing of any file."""


class Refused(OutOfReach, UsageError):
    """The bucket's name or the credentials are wrong."""


class Stored(NamedTuple):
    """What a listing says of an object."""

    size: int
    modified: float  # in seconds since the epoch
    version: str  # changes whenever the object does


class Holding(Protocol):
    """A lease that this process has."""

    @property
    def is_overdue(self) -> bool: ...

    def confirm(self) -> None: ...


class Bucket:
    """Its keys start with its name. One object serves all threads, so that they learn of an outage together."""

    def __init__(self, scheme: str, name: str) -> None:
        import fsspec

        self.scheme, self.name, self._cloud = scheme, name, CLOUDS[scheme]
        logging.getLogger("aiobotocore").setLevel(logging.WARNING)
        try:
            options = {"use_listings_cache": False, "skip_instance_cache": True, **self._cloud.options}
            self.files: Any = fsspec.filesystem(scheme, **options)
        except Exception as error:  # each cloud's library has errors of its own
            raise self._refusal(error) from None
        self.files.retries = 2
        self.leases: list[Holding] = []
        self.failing_since: float | None = None
        self.recovered_at = 0.0
        self._has_warned = False
        places = [value for name, value in connection_settings() if "ENDPOINT" in name or "ACCOUNT_NAME" in name]
        self.identity = digest(scheme, name, places)

    def __reduce__(self) -> tuple[Any, ...]:
        return bucket_named, (self.scheme, self.name)

    def list(self, prefix: str, *, deep: bool = True) -> dict[str, Stored | None]:
        """The objects whose keys start so. Unless deep, those in further folders give way to the folder, as None."""
        # Always by a prefix. Without one, fsspec lists the whole parent of a folder that it finds empty.
        depth = {"maxdepth": 1, "withdirs": True} if self._cloud.lists_one_level and not deep else {}
        within = prefix.removeprefix(f"{self.name}/")
        found = self._ask(lambda: self.files.find(self.name, prefix=within, detail=True, **depth), is_listing=True)
        listed: dict[str, Stored | None] = {}
        for key, details in found.items():
            if key.startswith(prefix) and not key.endswith("/"):  # a console makes such a key for a folder
                name, slash, _ = key[len(prefix) :].partition("/")
                if details["type"] == "file" and (deep or not slash):
                    listed[key] = _stored(details)
                elif not deep:
                    listed.setdefault(prefix + name, None)
        return listed

    def read(self, key: str) -> bytes:
        return bytes(self._ask(lambda: self.files.cat_file(key), key))

    def download(self, key: str, target: Path) -> None:
        self._ask(lambda: self.files.get_file(key, str(target)), key)

    def upload(self, source: Path, key: str) -> None:
        self._change(lambda: self.files.put_file(str(source), key), key)

    def write(self, key: str, content: bytes, *, is_lease: bool = False) -> None:
        self._change(lambda: self.files.pipe_file(key, content), key, is_lease=is_lease)

    def create_lease(self, key: str, content: bytes) -> bool:
        """Returns False, having written nothing, if the object is there."""

        def request() -> bool:
            try:
                self.files.pipe_file(key, content, mode="create")
            except OSError as error:
                # Stores word it in many ways, and only some become FileExistsError.
                if isinstance(error, PermissionError) or not self.files.isfile(key):
                    raise
                return False
            return True

        return self._change(request, key, is_lease=True)

    def remove(self, key: str, *, is_lease: bool = False) -> None:
        with suppress(FileNotFoundError):
            self._change(lambda: self.files.rm_file(key), key, is_lease=is_lease)

    def is_behind(self) -> bool:
        """Whether what this process makes now would have to wait to be stored. Raises once it never will be."""
        return any([lease.is_overdue for lease in self.leases]) or self.failing_since is not None  # noqa: C419

    def _change(self, request: Callable[[], T], key: str, *, is_lease: bool = False) -> T:
        """Before each try, since another machine may have taken over while this one waited."""

        def fenced() -> T:
            for lease in [] if is_lease else [*self.leases]:
                lease.confirm()
            return request()

        return self._ask(fenced, key, is_change=True)

    def _ask(self, request: Callable[[], T], key: str = "", *, is_change: bool = False, is_listing: bool = False) -> T:
        while True:
            try:
                answer = request()
            except ForwhomError:
                raise
            except Exception as error:
                is_absent = isinstance(error, FileNotFoundError)
                if is_absent and not is_listing and "NoSuchBucket" not in str(error.__cause__):
                    raise FileNotFoundError(errno.ENOENT, "No such object", f"{self.scheme}://{key}") from None
                if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):  # of the local disk
                    raise
                # A server that is starting again knows no bucket and no key at first.
                if (is_absent or _is_denial(error)) and not (self.leases and self.failing_since):
                    if is_change and not is_absent:
                        raise PermissionError(errno.EACCES, _cause(error), f"{self.scheme}://{key}") from None
                    raise self._refusal(error) from None
                self._wait_after(error)
            else:
                self._answered()
                return answer

    def _refusal(self, error: Exception) -> Refused:
        if isinstance(error, FileNotFoundError):
            return Refused(f"There is no bucket {self.scheme}://{self.name}. Check its name, or create it first.")
        return Refused(f"Cannot use {self.scheme}://{self.name} ({_cause(error)}). {self._cloud.credentials}")

    def _wait_after(self, error: Exception) -> None:
        since = self.failing_since = self.failing_since or time.monotonic()
        patience = tuning().outage_seconds if self.leases else tuning().unreachable_seconds
        if time.monotonic() - since >= patience:
            raise OutOfReach(
                f"Cannot reach {self.scheme}://{self.name} ({_cause(error)}). Check the network and the store's "
                "address, and try again."
            ) from None
        if self.leases and not self._has_warned:
            self._has_warned = True
            waiting = f"Calls wait for it, for up to {patience / 60:g} minutes."
            log.warning("%s://%s does not answer (%s). %s", self.scheme, self.name, _cause(error), waiting)
        time.sleep(min(RETRY_SECONDS, patience / 10))

    def _answered(self) -> None:
        if self.failing_since:
            self.failing_since, self.recovered_at = None, time.time()
        if self._has_warned:
            self._has_warned = False
            log.warning("%s://%s answers again.", self.scheme, self.name)


def each_of(work: Callable[[T], R], things: Iterable[T]) -> list[R]:
    """Several at once, since a request is mostly waiting."""
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
    try:
        return list(pool.map(work, things))
    finally:
        pool.shutdown(cancel_futures=True)


def bucket_named(scheme: str, name: str) -> Bucket:
    return _bucket(scheme, name, connection_settings(), os.getpid())


@cache
def _bucket(scheme: str, name: str, *_what_a_connection_depends_on: object) -> Bucket:
    return Bucket(scheme, name)


def _stored(details: dict[str, Any]) -> Stored:
    modified: datetime = details.get("LastModified") or details.get("last_modified") or details["mtime"]
    tag = details.get("ETag") or details.get("etag")
    return Stored(details["size"], modified.timestamp(), f"{tag} {modified.isoformat()} {details['size']}")


def _is_denial(error: Exception) -> bool:
    """By name, as each cloud's library has classes of its own. A ValueError is a setting that cannot be used."""
    kinds = ("Credential", "Authentication", "ProfileNotFound", "Token", "SSO", "ParamValidation")
    is_named = any(kind in type(error).__name__ for kind in kinds) or str(error).startswith("Forbidden")
    return is_named or isinstance(error, PermissionError) or type(error) is ValueError


def _cause(error: Exception) -> str:
    return excerpt(without_secrets(str(error) or type(error).__name__), 200).rstrip(".")
