"""Requests to object storage. One that fails is tried again, and is never mistaken for a missing file."""

import errno
import logging
import os
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, Protocol, TypeVar

from forwhom.core.errors import DISK_FULL, ForwhomError, UsageError
from forwhom.core.text import digest, excerpt
from forwhom.core.tuning import tuning
from forwhom.lake.clouds import CLOUDS, connection_settings, without_secrets
from forwhom.lake.drivers import Stored

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")

RETRY_SECONDS = 1.0
REQUESTS_AT_ONCE = 16
_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")


class OutOfReach(ForwhomError):
    """The store did not answer, or did not let this process read. It says nothing of any file."""


class Refused(OutOfReach, UsageError):
    """The bucket's name or the credentials are wrong."""


class Holding(Protocol):
    """A lease that this process has."""

    @property
    def is_overdue(self) -> bool: ...

    def confirm(self) -> None: ...


class Bucket:
    """Its keys start with its name. One object serves all threads, so that they learn of an outage together."""

    def __init__(self, scheme: str, name: str) -> None:
        self.scheme, self.name, self._cloud = scheme, name, CLOUDS[scheme]
        logging.getLogger("urllib3").setLevel(logging.ERROR)  # it warns whenever a pool of connections is full
        try:
            self._driver = self._cloud.driver(name)
        except Exception as error:  # each cloud's library has errors of its own
            raise self._refusal(error) from None
        self.leases: list[Holding] = []
        self.failing_since: float | None = None
        self.recovered_at = 0.0
        self._has_warned = False
        places = [value for name, value in connection_settings() if "ENDPOINT" in name or "ACCOUNT_NAME" in name]
        places += re.findall(r"(?:Endpoint|AccountName)=([^;]+)", os.environ.get("AZURE_STORAGE_CONNECTION_STRING", ""))
        self.identity = digest(scheme, name, places)

    def __reduce__(self) -> tuple[Any, ...]:
        return bucket_named, (self.scheme, self.name)

    def list(self, prefix: str, *, deep: bool = True) -> dict[str, Stored | None]:
        """The objects whose keys start so. Unless deep, those in further folders give way to the folder, as None."""
        found = self._ask(lambda: [*self._driver.list(self._within(prefix), deep=deep)])
        listed: dict[str, Stored | None] = {}
        for key, stored in found:
            if stored is None:
                listed.setdefault(f"{self.name}/{key.rstrip('/')}", None)
            elif not key.endswith("/"):  # a console makes such a key for a folder
                listed[f"{self.name}/{key}"] = stored
        return listed

    def read(self, key: str, part: range | None = None) -> bytes:
        def request() -> bytes:
            self._driver.get(self._within(key), content := BytesIO(), part)
            return content.getvalue()

        return self._ask(request, key)

    def download(self, key: str, target: Path) -> None:
        def request() -> None:
            with target.open("wb") as file:
                self._driver.get(self._within(key), file, None)

        self._ask(request, key)

    def upload(self, source: Path, key: str) -> None:
        def request() -> None:
            with source.open("rb") as file:
                self._driver.put(self._within(key), file, only_new=False)

        self._change(request, key)

    def write(self, key: str, content: bytes, *, is_lease: bool = False) -> None:
        self._change(
            lambda: self._driver.put(self._within(key), BytesIO(content), only_new=False), key, is_lease=is_lease
        )

    def create(self, key: str, content: bytes) -> bool:
        """Returns False, having written nothing, if the object is there."""
        try:
            self._change(
                lambda: self._driver.put(self._within(key), BytesIO(content), only_new=True), key, is_lease=True
            )
        except FileExistsError:
            return False
        return True

    def _within(self, key: str) -> str:
        return key.removeprefix(self.name).removeprefix("/")

    def remove(self, key: str, *, is_lease: bool = False) -> None:
        with suppress(FileNotFoundError):
            self._change(lambda: self._driver.delete(self._within(key)), key, is_lease=is_lease)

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

    def _ask(self, request: Callable[[], T], key: str = "", *, is_change: bool = False) -> T:
        """Without a key, it is a listing."""
        while True:
            try:
                answer = request()
            except ForwhomError:
                raise
            except Exception as error:
                self._raise_if_final(error, f"{self.scheme}://{key}" if key else None, is_change)
                self._wait_after(error)
            else:
                self._answered()
                return answer

    def _raise_if_final(self, error: Exception, address: str | None, is_change: bool) -> None:
        """By the store's status and code, which mean the same on every cloud."""
        if isinstance(error, OSError) and error.errno in DISK_FULL:  # of the local disk
            raise error
        status, code = self._driver.answer_in(error) or (None, "")
        if address and status == 404 and code not in _NO_BUCKET:
            self._answered()
            raise FileNotFoundError(errno.ENOENT, "No such object", address) from None
        if is_change and (status == 412 or code == "BlobAlreadyExists"):
            raise FileExistsError(errno.EEXIST, "The object is there", address) from None
        if self.leases and self.failing_since:
            return  # a server that is starting again knows no bucket and no key at first
        if status == 404:
            raise Refused(
                f"There is no bucket {self.scheme}://{self.name}. Check its name, or create it first."
            ) from None
        if status in (401, 403) and is_change:
            raise PermissionError(errno.EACCES, _cause(error), address) from None
        if (status in (400, 401, 403) and code != "RequestTimeout") or (not status and _is_about_credentials(error)):
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> Refused:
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


def _is_about_credentials(error: Exception) -> bool:
    """By name, as each cloud's library has classes of its own. A ValueError is a setting that cannot be used."""
    kinds = ("Credential", "Authentication", "ProfileNotFound", "Token", "SSO", "ParamValidation", "Refresh", "Signing")
    return any(kind in type(error).__name__ for kind in kinds) or type(error) is ValueError


def _cause(error: Exception) -> str:
    return excerpt(without_secrets(str(error) or type(error).__name__), 200).rstrip(".")
