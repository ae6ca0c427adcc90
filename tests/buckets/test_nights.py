"""Nights on machines that have only a bucket in common."""

import asyncio
import json
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.buckets.aging import add_earlier_nights
from tests.nights.test_stop_early import ITEMS, asked

ROWS = "SELECT * EXCLUDE (run_id) FROM {} WHERE run_id = '{}' ORDER BY ALL"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def night(cli):
    return lambda *flags, code=0: cli("nightly", "--json", *flags, code=code).json


@pytest.fixture
def results(rows):
    return lambda run_id: [rows(ROWS.format(view, run_id)) for view in ("responses", "scores", "metrics")]


def test_three_machines_pin_pass_and_catch_a_regression(
    bucket, suite, night, elsewhere, model, endpoint, hook, store, cli
):
    suite("judge_check = 0")
    assert night("--pin")["verdict"] == "pinned"
    suite("judge_check = 0\nrequire_baseline = true")
    elsewhere()
    endpoint.seen.clear()
    assert night()["verdict"] == "passed"
    assert (len(endpoint.to("bot")), endpoint.to("grader")) == (220, [])  # the verdicts came from the bucket
    elsewhere()
    model(lambda text: False)
    last = night(code=3)
    assert [each["verdict"] for each in hook.told] == ["regressed"]
    assert store.get(last["report"]).decode().count(last["baseline_run_id"]) > 1
    assert sorted(path.name for path in Path.cwd().iterdir()) == ["forwhom.toml", "home"]
    assert cli("lake", "verify", "--json").json | {"files": 0} == {
        "lake": bucket,
        "files": 0,
        "unrecorded": 0,
        "running": [],
        "problems": [],
        "exit_code": 0,
    }
    stored = [store.get(f"{bucket}/{key}") for key in store.keys(bucket)]
    stored += [path.read_bytes() for path in Path.cwd().rglob("*") if path.is_file()]
    assert not any(secret.encode() in content for content in stored for secret in store.secrets)


@pytest.mark.slow
def test_a_lost_machines_night_is_finished_elsewhere_and_one_that_starts_meanwhile_is_skipped(
    bucket, suite, night, elsewhere, endpoint, forked, cli, results, rows, skipped_tasks, tune
):
    tune(lease_seconds=5)  # calls wait while a renewal is late, as it can be on a busy machine
    skipped_tasks.add("report_night")
    suite("judge_check = 0\nconcurrency = 4\nno_cache = true")
    first, script, is_held_up, held = night("--pin"), endpoint.script, True, []
    endpoint.seen.clear()

    async def holding_up(seen):
        if len(endpoint.seen) > 200:
            held.append(seen)
            while is_held_up:
                await asyncio.sleep(0.05)
        return script(seen)

    endpoint.script = holding_up
    lost = forked("nightly")
    wait_for(lambda: len(held) == 4)
    assert night(code=1)["verdict"] == "skipped"
    lost.kill()
    lost.wait()
    is_held_up = False
    elsewhere()
    resumed = cli("resume", "latest", "--json").json
    assert (resumed["night"]["verdict"], results(resumed["run_id"])) == ("passed", results(first["run_id"]))
    times = Counter(json.dumps(seen.body) for seen in endpoint.seen)
    assert times.total() - len(times) == 4  # those that were in flight
    assert rows("SELECT verdict FROM nights ORDER BY started_at") == [
        ("pinned",),
        ("passed",),
        ("skipped",),
    ]


@pytest.mark.slow
def test_a_store_that_stops_in_mid_run_holds_up_calls_and_loses_none(
    bucket, suite, night, endpoint, forked, store, results, tune
):
    suite("judge_check = 0\nconcurrency = 4\nno_cache = true")
    first = night("--pin")
    endpoint.seen.clear()
    endpoint.delay = 0.03
    tune(shard_answers=50, lease_seconds=6)
    going = forked("nightly", "--json")
    wait_for(lambda: len(endpoint.seen) > 60)
    store.stop()
    time.sleep(4)
    made = len(endpoint.seen)
    time.sleep(4)  # with the four before, longer than a lease
    made_since = len(endpoint.seen) - made
    store.start().wait()
    out, err = going.communicate(timeout=180)
    assert (going.returncode, made_since, len(endpoint.seen)) == (0, 0, 440), err
    assert "answers again" in err
    assert not any(secret in out + err for secret in store.secrets)
    tune(shard_answers=1000)
    assert results(json.loads(out)["run_id"]) == results(first["run_id"])


@pytest.mark.slow
def test_what_one_night_or_run_needs_does_not_grow_with_the_nights_before(
    keys, suite, night, cli, store, requests, elsewhere, skipped_tasks
):
    skipped_tasks.add("report_night")
    suite("judge_check = 5\nlimit = 20\nmargin = 1")
    night("--pin"), night()
    lakes = [store.new_lake(), store.new_lake()]
    cli("lake", "copy", "data/lake", lakes[0])
    add_earlier_nights(Path("data/lake"), 6, days_apart=70)
    cli("lake", "copy", "data/lake", lakes[1])
    asked = []
    for lake in lakes:
        elsewhere()
        requests.clear()
        cli("show", "latest", "--lake", lake)
        night("--lake", lake)
        asked.append(list(requests))
    earlier = {path.split("/")[1] for path in store.keys(lakes[1]) if path.startswith("runs/")}
    earlier = sorted(earlier)[:8]  # the oldest four nights' runs and checks
    assert [key for key in asked[1] if "/index/" not in key and any(f"{run_id}/" in key for run_id in earlier)] == []


@pytest.mark.slow
def test_read_only_keys_do_for_every_reading_command(bucket, suite, night, cli, use, store, elsewhere):
    suite("judge_check = 0\nlimit = 20\nmargin = 1")
    night("--pin"), night()
    elsewhere()
    stored = store.keys(bucket)
    use(store.reader)
    for command in ["runs", "datasets", "baseline", "show latest --worst 1", "lake verify", "prune --keep 0 --dry-run"]:
        assert cli(*command.split()).out
    assert "2" in cli("sql", "SELECT count(DISTINCT run_id) FROM results").out
    assert cli("compare", "nightly", "latest", "--margin", 1, "--json").json["verdict"] == "passed"
    assert "passed" in Path(cli("report", "--baseline", "nightly").out.strip()).read_text()
    assert cli("report").out.strip() == str(Path("report.html").absolute())
    cli("run", "--suite", "nightly", "--dry-run")
    cli("lake", "copy", bucket, "own")
    assert store.keys(bucket) == stored
    assert bucket in cli("nightly", code=1).err


def test_pruning_leaves_nothing_of_a_run(bucket, suite, cli, store, rows):
    old, new = (cli("run", "--suite", "nightly", "--limit", 3, "--json").json["run_id"] for _ in "ab")
    cli("prune", "--keep", 1, "--yes")
    assert [key for key in store.keys(bucket) if old in key and not key.startswith("index/")] == []
    assert rows("SELECT DISTINCT run_id FROM results") == [(new,)]
    cli("lake", "verify")


@pytest.mark.slow
def test_a_drifted_judges_verdicts_are_not_reused_on_the_next_machine(
    bucket, suite, night, elsewhere, endpoint, rows, skipped_tasks
):
    skipped_tasks.add("report_night")
    suite("limit = 40\nmargin = 1")
    night("--pin")
    script = endpoint.script

    def lenient(seen):
        fields = seen.body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
        verdict = {name: "drifted" if name == "reason" else "ask 1" in seen.text for name in fields}
        return json.dumps(verdict) if fields else script(seen)

    endpoint.script = lenient
    for is_drift in (True, False):
        elsewhere()
        last = night()
        assert last["judge_drifted"] == is_drift
        assert rows(f"SELECT DISTINCT reason FROM scores WHERE run_id = '{last['run_id']}'") == [("drifted",)]


@pytest.mark.slow
def test_a_night_that_stopped_early_is_completed_on_another_machine(bucket, pinned, elsewhere, endpoint, cli):
    elsewhere()
    night = pinned()
    assert night["verdict"] == "passed" and len(asked(endpoint)) < 0.7 * ITEMS
    elsewhere()
    summary = cli("resume", night["run_id"], "--json").json
    assert (summary["scored"], summary["stopped_early"], summary["night"]["verdict"]) == (ITEMS, False, "passed")
    assert len(asked(endpoint)) == ITEMS
    assert cli("lake", "verify", "--json").json["problems"] == []
