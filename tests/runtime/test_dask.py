"""A real Dask scheduler, and worker processes."""

import json
import os
from collections import Counter
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(not find_spec("prefect_dask"), reason="the dask extra is not installed")

ROWS = "SELECT * EXCLUDE (run_id) FROM {} ORDER BY ALL"


@pytest.fixture
def cluster(forked, unused_port):
    from distributed import Client

    address = f"tcp://127.0.0.1:{unused_port}"
    dask = {"module": "dask", "env": {n: v for n, v in os.environ.items() if not n.startswith("PREFECT_API")}}
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    forked("scheduler", "--port", unused_port, *loopback, **dask)
    workers = [forked("worker", address, "--nthreads", 1, "--no-nanny", *loopback, **dask) for _ in "ab"]
    with Client(address, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
    return address, workers


@pytest.mark.slow
def test_a_cluster_gives_a_single_processs_results_within_the_runs_limits(
    real_prefect, cli, cluster, endpoint, priced, write, rows, tune
):
    address, workers = cluster
    tune(shard_answers=40)
    tune(stage_part_rows=30)
    for part in range(2):
        write(f"raw/{part}.csv", "\n".join(["query", *(f"Tell x{part}{n} of y{n} at z{part}{n}" for n in range(60))]))

    def make(*flags):
        cli("ingest", "queries", "raw", *flags)
        return cli("rebuild", "sg-bench", "--model", "bot", "--name", "fresh", "--json", *flags).json["dataset"][
            "version"
        ]

    run = ["run", "sg-bench", "--dataset", "fresh", "--condition", "original", "--model", "bot", "--judge", "grader"]
    version = make("--lake", "alone")
    cli(*run, "--lake", "alone")
    alone = Counter(json.dumps(seen.body) for seen in endpoint.seen)
    endpoint.seen.clear()
    assert make("--dask", address) == make("--dask", address) == version
    assert len(endpoint.seen) == 120

    endpoint.delay, endpoint.most_in_flight = 0.02, 0
    stopped = cli(*run, "--dask", address, "--concurrency", 4, "--max-cost", 0.0505, "--json", code=1).json
    assert (stopped["status"], len(endpoint.seen) - 120) == ("stopped", 50)

    def killing(seen):
        if len(endpoint.seen) >= 120 + 80:
            workers[0].kill()

    endpoint.script = killing
    cli("resume", "latest", "--max-cost", 1)
    assert workers[0].wait(10) < 0
    assert 2 < endpoint.most_in_flight <= 4 + 2  # the server may still hold the dead worker's two
    for view in ("raw_queries", "responses", "scores", "metrics"):
        query = ROWS.format(view).replace(" EXCLUDE (run_id)", "" if view == "raw_queries" else " EXCLUDE (run_id)")
        assert rows(query) == rows(query, lake="alone")
    made = Counter(json.dumps(seen.body) for seen in endpoint.seen)
    assert made.keys() == alone.keys()
    assert made.total() - alone.total() <= 2


def test_a_rate_limit_is_divided_among_the_shards():
    from forwhom.engine.plan import BasePlan
    from forwhom.models.spec import ModelSpec

    spec = ModelSpec(name="bot", model="bot", requests_per_minute=600, tokens_per_minute=9000, concurrency=7)
    share = BasePlan(kind="run", models=[spec], judge=ModelSpec(name="jury", model="jury", members=[spec])).divided(3)
    for each in (share.models[0], share.judge.members[0]):
        assert (each.requests_per_minute, each.tokens_per_minute, each.concurrency, share.concurrency) == (
            200,
            3000,
            2,
            5,
        )


def test_a_cluster_that_is_not_there_is_named_and_the_run_goes_on_without(
    real_prefect, cli, endpoint, unused_port, tune
):
    tune(cluster_connect_seconds=0.2)
    flags = ["--dataset", "starter", *endpoint.flags, "--dask", f"tcp://127.0.0.1:{unused_port}"]
    assert "The Dask cluster cannot be used" in cli("run", "u-safebench", *flags, code=1).err
    cli("resume", "latest", "--dask", "none")
