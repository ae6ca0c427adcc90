"""Leases in a bucket, which has no locks.

A lease is a folder of numbered objects, and belongs to whoever made the highest. Only one writer can make each, since
the write is conditional. The holder rewrites its object every few seconds, and empties it to let go. Another may make
the next number once it is empty, or has stopped changing.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from forwhom.core.errors import ForwhomError, UsageError
from forwhom.core.tuning import tuning
from forwhom.lake.buckets import Bucket, OutOfReach
from forwhom.lake.drivers import Stored
from forwhom.lake.object_paths import ObjectPath

RENEWALS = 6  # in a lease's lifetime


class LeaseLost(OutOfReach):
    pass


def is_held(folder: ObjectPath) -> bool:
    """Its holder could not renew it while the store was down, so that time does not count."""
    _, last = _highest(_numbered(folder))
    return bool(last and last.size) and _age(folder.bucket, last) < tuning().lease_seconds


@contextmanager
def taken(folder: ObjectPath, seconds: float) -> Iterator[bool]:
    """Yields whether this process got it. It waits for a dead holder's to expire, and for a live one's `seconds`."""
    lease = _take(folder, time.monotonic() + seconds)
    if lease is None:
        yield False
        return
    folder.bucket.leases.append(lease)
    threading.Thread(target=lease.keep_renewing, daemon=True).start()
    try:
        yield True
    finally:
        folder.bucket.leases.remove(lease)
        lease.release()


def remove(folder: ObjectPath) -> None:
    """Every lease under it. One that this process holds is not renewed, which would bring it back."""
    for lease in [*folder.bucket.leases]:
        if isinstance(lease, _Held) and lease.key.startswith(f"{folder.key}/"):
            lease.stop_renewing()
    for file in [*folder.rglob("*")]:
        folder.bucket.remove(str(file.key), is_lease=True)


class _Held:
    def __init__(self, folder: ObjectPath, number: int) -> None:
        self._folder, self._number, self._bucket = folder, number, folder.bucket
        self.key, self.token = f"{folder.key}/{number:010}", secrets.token_hex(8).encode()
        self._lifetime, self._confirmed_at = tuning().lease_seconds, time.time()
        self._fault: Exception | None = None
        self._released, self._turn = threading.Event(), threading.Lock()

    @property
    def is_overdue(self) -> bool:
        if self._fault:
            raise self._fault
        # By the wall clock, which unlike the monotonic one goes on while a laptop sleeps.
        return time.time() - self._confirmed_at > 2 * self._lifetime / RENEWALS

    def confirm(self) -> None:
        """Raises unless it is still this process's."""
        if isinstance(self._fault, LeaseLost):
            raise self._fault
        if self._fault or self.is_overdue:
            self._renew()

    def keep_renewing(self) -> None:
        while not self._released.wait(self._lifetime / RENEWALS):
            with suppress(ForwhomError, OSError):  # kept in _fault
                self._renew()

    def _renew(self) -> None:
        with self._turn:
            if self._released.is_set() or isinstance(self._fault, LeaseLost):
                return
            try:
                self._bucket.write(self.key, self.token + secrets.token_hex(8).encode(), is_lease=True)
                written_at = time.time()
                if _highest(_numbered(self._folder))[0] != self._number:
                    raise LeaseLost(
                        f"Another process has taken over this work, as this one was out of touch with "
                        f"{self._bucket.scheme}://{self._bucket.name} for too long. It stores nothing more."
                    )
            except (ForwhomError, OSError) as error:
                self._fault = error
                raise
            self._confirmed_at, self._fault = written_at, None

    def stop_renewing(self) -> None:
        self._released.set()
        with self._turn:  # waits for a renewal that is under way
            pass

    def release(self) -> None:
        self.stop_renewing()
        with suppress(ForwhomError, OSError):  # it expires anyway
            if _numbered(self._folder):  # or else it was removed with what it locked
                self._bucket.write(self.key, b"", is_lease=True)


def _take(folder: ObjectPath, deadline: float) -> _Held | None:
    lifetime, watched, watched_since, is_alive = tuning().lease_seconds, None, 0.0, False
    while True:
        number, last = _highest(earlier := _numbered(folder))
        if last and last.size:
            if (number, last) != watched:
                is_alive, watched, watched_since = is_alive or watched is not None, (number, last), time.monotonic()
            # Its age rests on two clocks agreeing, so an old one is still watched for two renewals.
            silence = min(time.monotonic() - watched_since, time.time() - folder.bucket.recovered_at)
            if silence < (2 * lifetime / RENEWALS if _age(folder.bucket, last) > lifetime else lifetime):
                if is_alive and time.monotonic() > deadline:
                    return None
                time.sleep(lifetime / RENEWALS / 10)
                continue
        if lease := _claim(folder, number + 1, earlier):
            return lease
        is_alive = True  # another was quicker


def _claim(folder: ObjectPath, number: int, earlier: dict[int, Stored]) -> _Held | None:
    bucket, lease = folder.bucket, _Held(folder, number)
    with suppress(FileNotFoundError):
        # A write whose answer was lost is made again, and then meets its own object.
        if not bucket.create(lease.key, lease.token) and bucket.read(lease.key) != lease.token:
            return None
    now = _numbered(folder)
    if number not in now:
        return None
    if any(each != number and earlier.get(each) != stored for each, stored in now.items()):
        bucket.remove(lease.key, is_lease=True)  # its holder spoke at the last moment, or the number was an old one
        return None
    if bucket.create(lease.key, lease.token):
        lease.release()
        raise UsageError(
            f"{bucket.scheme}://{bucket.name} ignores conditional writes (If-None-Match), so two machines could write "
            "one run. Upgrade the store, or use a folder as the lake."
        )
    for each in earlier:
        bucket.remove(f"{folder.key}/{each:010}", is_lease=True)
    return lease


def _numbered(folder: ObjectPath) -> dict[int, Stored]:
    found = folder.bucket.list(f"{folder.key}/")
    return {int(key[-10:]): stored for key, stored in found.items() if stored and key[-10:].isdigit()}


def _highest(numbered: dict[int, Stored]) -> tuple[int, Stored | None]:
    return (number := max(numbered, default=0)), numbered.get(number)


def _age(bucket: Bucket, last: Stored | None) -> float:
    # A store gives times in whole seconds.
    return time.time() - max(last.modified + 1 if last else 0, bucket.recovered_at)
