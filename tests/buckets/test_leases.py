import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from forwhom.lake.leases import LeaseLost
from forwhom.lake.root import Lake
from tests.buckets.front import Front


@pytest.fixture
def lake(bucket):
    return Lake.open(bucket)


def test_of_many_that_ask_at_once_one_gets_it_and_after_that_it_is_free(lake):
    lock, start, end = lake.lock(lake.path / "a.lock"), threading.Barrier(3), threading.Barrier(3)

    def ask(_):
        start.wait()
        with lock.taken(0) as is_ours:
            end.wait()
            return is_ours

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(ask, range(3))) == 1
    assert not lock.is_held
    with lock.taken(0) as is_ours:
        assert is_ours
        assert lock.is_held


def test_a_holder_that_was_taken_for_dead_stores_nothing_more(lake, store, bucket):
    with lake.lock(lake.path / "a.lock").taken():
        store.put(f"{bucket}/leases/a.lock/0000000002", b"another machine")
        time.sleep(0.7)
        with pytest.raises(LeaseLost):
            lake.store(lake.path / "late.json", "late")
    assert [key for key in store.keys(bucket) if "late" in key] == []


def test_a_lease_holds_through_failed_renewals(bucket, store, use, tune):
    tune(lease_seconds=3, outage_seconds=5)
    watched = (other := Lake.open(bucket)).lock(other.path / "a.lock")
    with Front(store.url) as front:
        use(store.through(front.server_port))
        with (lake := Lake.open(bucket)).lock(lake.path / "a.lock").taken():
            front.failing_writes, until = 2, time.monotonic() + 5
            while time.monotonic() < until:
                assert watched.is_held
                time.sleep(0.1)
            lake.store(lake.path / "after.json", "still the holder")
    assert front.failing_writes == 0 and "after.json" in store.keys(bucket)
