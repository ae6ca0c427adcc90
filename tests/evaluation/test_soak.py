"""The short version of perf/soak.py, and sharing a lake."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest

import forwhom
from perf.soak import soak


@pytest.mark.slow
def test_faults_and_kills_leave_the_rows_of_a_clean_run(standing_prefect, forked):
    thrown = soak(kills=2, repeats=1, condition="all", start=forked)
    assert len(thrown["faults"]) == 9
    assert sum(thrown["faults"].values()) > thrown["calls"] / 7


def test_two_runs_and_a_reader_share_a_lake(standing_prefect, endpoint, tune, rows):
    tune(shard_answers=6)
    counts = []

    async def together(seen):
        while not (endpoint.to("one") and endpoint.to("two") and counts):
            await asyncio.sleep(0.01)

    endpoint.script = together
    settings = {"dataset": "starter", "judge": "grader", "base_url": endpoint.url, "judge_base_url": endpoint.url}
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(contextvars.copy_context().run, forwhom.run, "u-safebench", model=name, repeats=3, **settings)
            for name in ("one", "two")
        ]
        while not all(run.done() for run in runs):
            counts += rows("SELECT count(*) FROM results")[0]
    assert [run.result().status for run in runs] == ["completed"] * 2
    assert counts == sorted(counts)
    assert rows("SELECT model, count(score) FROM results GROUP BY ALL ORDER BY ALL") == [("one", 36), ("two", 36)]


def test_one_slow_call_holds_up_no_later_shard(cli, endpoint, tune):
    tune(shard_answers=4)

    async def last_to_end(seen):
        while seen is endpoint.seen[1] and len(endpoint.to("grader")) < 11:
            await asyncio.sleep(0.01)

    endpoint.script = lambda seen: last_to_end(seen) if len(endpoint.seen) > 1 else None
    cli(
        "run",
        "u-safebench",
        "--dataset",
        "starter",
        *endpoint.flags,
        "--concurrency",
        2,
        "--timeout",
        60,
        "--retries",
        0,
    )
    assert len(endpoint.seen) == 24
