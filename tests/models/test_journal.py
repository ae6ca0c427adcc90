import asyncio
import shutil
from pathlib import Path

import pytest

from forwhom.lake.call_logs import CallLog
from forwhom.lake.parquet import Table
from forwhom.lake.tables import CALLS
from forwhom.models.backends.endpoint import Endpoint
from forwhom.models.budget import Budget
from forwhom.models.calls import Decoding, Request, user
from forwhom.models.client import Client, Place
from forwhom.models.journal import Journal
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop
from tests.endpoint import completion, error

LOG, TABLE = Path("journal/shard.jsonl"), Table(Path("calls.parquet"), CALLS)
HELLO = Request([user("Hello")], Decoding(temperature=0))


def ask(endpoint, *requests, role="target", sample=0, closing=True, **settings):
    async def go():
        spec, stop = ModelSpec(**{"name": "bot", "model": "bot", "base_url": endpoint.url} | settings), Stop()
        backend = Endpoint(spec, concurrency=4, shared_slots=asyncio.Semaphore(4), stop=stop)
        client, journal = Client(role, spec, backend, Budget(None, 0, stop), stop), Journal(CallLog(LOG, TABLE))
        replies = await asyncio.gather(*(client.call(each, Place(journal, {}, sample)) for each in requests))
        await backend.close()
        if closing:
            await journal.aclose()
        return replies

    return asyncio.run(go())


def test_identical_calls_are_made_once_and_replayed(endpoint):
    first, twin = ask(endpoint, HELLO, HELLO)
    (replayed,) = ask(endpoint, HELLO, timeout=5, name="renamed")
    assert first.text == twin.text == replayed.text
    assert len(endpoint.seen) == len(TABLE.rows()) == 1


@pytest.mark.parametrize(
    ("request_", "change"),
    [
        (HELLO, {"model": "other"}),
        (HELLO, {"extra_body": {"seed": 1}}),
        (HELLO, {"headers_hash": "abc"}),
        (HELLO, {"role": "judge"}),
        (HELLO, {"sample": 1}),
        (Request([user("Hello")], Decoding(temperature=0.5)), {}),
        (Request([user("Hello")], Decoding(temperature=0, max_tokens=9)), {}),
        (Request([{"role": "system", "content": "Be brief."}, user("Hello")], Decoding(temperature=0)), {}),
    ],
)
def test_any_difference_is_another_call(endpoint, request_, change):
    ask(endpoint, HELLO)
    ask(endpoint, request_, **change)
    assert len(endpoint.seen) == 2


def test_another_address_is_another_call(endpoint):
    ask(endpoint, HELLO)
    ask(endpoint, HELLO, base_url=f"{endpoint.url}?region=2")
    assert len(endpoint.seen) == 2


@pytest.mark.parametrize("failure", [lambda: error(400, "No"), lambda: completion("")])
def test_failures_are_recorded_and_not_replayed(endpoint, failure):
    endpoint.reject("bot", lambda seen: failure())
    ask(endpoint, HELLO)
    endpoint.play("Fine")
    assert ask(endpoint, HELLO)[0].text == "Fine"
    assert [row["status"] == "ok" for row in TABLE.rows() if row["role"] == "target"] == [False, True]


def test_a_line_cut_by_a_kill_costs_that_call_alone(endpoint):
    requests = [Request([user(f"Question {n}")], Decoding()) for n in range(3)]
    ask(endpoint, *requests, closing=False)
    LOG.write_bytes(LOG.read_bytes()[:-20])
    ask(endpoint, *requests)
    assert (len(endpoint.seen), len(TABLE.rows())) == (4, 3)


def test_a_kill_in_mid_compaction_doubles_nothing(endpoint):
    ask(endpoint, HELLO, closing=False)
    shutil.copy(LOG, "kept")
    CallLog(LOG, TABLE).compact()
    shutil.copy("kept", LOG)
    ask(endpoint, HELLO)
    assert len(endpoint.seen) == len(TABLE.rows()) == 1
