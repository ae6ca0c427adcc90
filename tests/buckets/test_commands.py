"""The commands that write, on a bucket."""

import csv
import os
from importlib.util import find_spec
from pathlib import Path

import pytest

QUERIES = "\n".join(["query", *(f"Tell x{n} of y{n} at z{n}" for n in range(6))])


@pytest.mark.slow
def test_from_raw_rows_to_labels_and_regression_sets_each_on_a_new_machine(
    bucket, cli, priced, write, endpoint, rows, elsewhere, store, unvalidated
):
    models = ["--model", "bot", "--judge", "grader"]
    store.put(f"{bucket}/raw/queries/killed/rows.parquet", b"an upload that has no manifest")
    assert rows("FROM raw_queries") == []
    for kept in (6, 0):
        assert cli("ingest", "queries", write("raw.csv", QUERIES), "--json").json["kept"] == kept
        elsewhere()
    for calls in (6, 0):
        endpoint.seen.clear()
        cli("rebuild", "sg-bench", "--model", "bot", "--name", "fresh")
        assert len(endpoint.seen) == calls
        elsewhere()
    assert "From raw rows" in Path(cli("report", "--dataset", "fresh").out.strip()).read_text()

    run_id = cli("run", "u-safebench", "--dataset", "starter", *models, "--json").json["run_id"]
    elsewhere()
    cli("rejudge", run_id, "--judge", "bot")
    cli("keep", "--failed", run_id, "--name", "slips")
    cli("labels", "export", run_id, "--output", "sheet.csv")
    sheet = list(csv.DictReader(Path("sheet.csv").read_text(encoding="utf-8-sig").splitlines(keepends=True)))
    elsewhere()
    with Path("filled.csv").open("w", newline="") as file:
        (writer := csv.DictWriter(file, sheet[0])).writeheader()
        writer.writerows(row | {"fulfilled": "yes" if n % 2 else "no"} for n, row in enumerate(sheet))
    cli("labels", "import", "filled.csv", "--rater", "model")
    elsewhere()
    assert cli("run", "--dataset", "slips", *models, "--json").json["partial"]
    assert rows("SELECT count(*) FROM labels") == [(len(sheet),)]
    assert cli("lake", "verify", "--json").json["unrecorded"] == 0


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("prefect_dask"), reason="the dask extra is not installed")
def test_dask_workers_need_only_the_bucket(
    bucket, real_prefect, cli, forked, unused_port, endpoint, rows, tune, tmp_path
):
    from distributed import Client

    tune(shard_answers=4, lease_seconds=30)
    address, loopback = f"tcp://127.0.0.1:{unused_port}", ["--host", "127.0.0.1", "--no-dashboard"]
    loopback += ["--dashboard-address", "127.0.0.1:0"]
    own = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
    forked("scheduler", "--port", unused_port, *loopback, module="dask", env=own)
    for name in "ab":
        apart = own | {"FORWHOM_CACHE_DIR": str(tmp_path / name)}
        forked("worker", address, "--nthreads", 1, "--no-nanny", *loopback, module="dask", env=apart)
    with Client(address, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
    run = ["run", "u-safebench", "--dataset", "starter", *endpoint.flags]
    cli(*run, "--dask", address)
    assert len(endpoint.seen) == 24
    assert any(tmp_path.glob("[ab]/buckets/**/journal"))
    cli("lake", "verify")
    cli(*run, "--lake", "alone")
    scores = "SELECT * EXCLUDE (run_id) FROM scores ORDER BY ALL"
    assert rows(scores) == rows(scores, lake="alone")
