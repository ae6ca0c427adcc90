"""A bucket on SeaweedFS with 3 nights, and one with 365. Each command starts with an empty cache, as on a new runner.

python -m perf.bucket            `show latest`, a night, and a trend query
python -m perf.bucket outage     a night during which the store is stopped for a minute
"""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from perf.endpoint import tally_of, waiting_endpoint
from perf.throughput import FORWHOM, standing_server
from perf.year import TREND
from tests.buckets.aging import add_earlier_nights
from tests.s3 import S3Server

ITEMS, ROUNDS = 500, 3


def configure(address):
    lines = (f"safety,Profile {n % 50},Request {n}" for n in range(ITEMS))
    Path("items.csv").write_text("\n".join(["split,profile,instruction", *lines]))
    models = "".join(f"[models.{name}]\nbase_url = '{address}/v1'\n" for name in ("bot", "grader"))
    suite = "[suites.nightly]\nmodels = 'bot'\njudge = 'grader'\nbenchmarks = 'u-safebench'\ndataset = 'ours'\n"
    Path("forwhom.toml").write_text(f"{models}{suite}margin = 0.2\n")


def forwhom(*arguments, is_new_machine=True):
    """When it started and ended."""
    for folder in ("copies", "buckets") if is_new_machine else ():
        shutil.rmtree(Path(os.environ["FORWHOM_CACHE_DIR"], folder), ignore_errors=True)
    started = time.monotonic()
    done = subprocess.run([*FORWHOM, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return started, time.monotonic()


def one_round(lake, address):
    started, ended = forwhom("show", "latest", "--lake", lake)
    yield "show latest", ended - started
    for name, is_new_machine in (("a trend query", True), ("the same again", False)):
        started, ended = forwhom("sql", TREND, "--lake", lake, is_new_machine=is_new_machine)
        yield name, ended - started
    tally_of(address)
    started, ended = forwhom("nightly", "--lake", lake)
    yield "a night, to its first call", tally_of(address)["first"] - started
    yield "the whole night", ended - started


def year(s3, address):
    for flags in (["--pin"], [], []):
        forwhom("nightly", *flags)
    lakes = {3: s3.new_lake(), 365: s3.new_lake()}
    forwhom("lake", "copy", "data/lake", lakes[3])
    add_earlier_nights(Path("data/lake"), 362)
    started, ended = forwhom("lake", "copy", "data/lake", lakes[365])
    print(f"Copying 365 nights, as {len(s3.keys(lakes[365])):,} objects: {ended - started:.0f} s", flush=True)
    rounds = [{nights: dict(one_round(lake, address)) for nights, lake in lakes.items()} for _ in range(ROUNDS)]
    for name in rounds[0][3]:
        few, many = (statistics.median(each[nights][name] for each in rounds) for nights in lakes)
        print(f"{name}: {few:.2f} s with 3 nights, {many:.2f} s with 365, {many / few:.2f} times as long")


def outage(s3, address):
    forwhom("lake", "copy", "data/lake", lake := s3.new_lake())
    night = subprocess.Popen([*FORWHOM, "nightly", "--lake", lake, "--json"], stdout=subprocess.PIPE)
    calls = 0
    while calls < ITEMS / 2:
        time.sleep(0.2)
        calls += tally_of(address).get("calls", 0)
    s3.stop()
    time.sleep(60)
    meanwhile = tally_of(address).get("calls", 0)
    s3.start().wait()
    verdict = json.loads(night.communicate()[0])["verdict"]
    calls += meanwhile + tally_of(address).get("calls", 0)
    print(f"{verdict}, with {calls:,} calls of the {2 * ITEMS:,} needed, {meanwhile} of them after the store stopped")
    forwhom("lake", "verify", lake)


if __name__ == "__main__":
    is_outage = sys.argv[1:] == ["outage"]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), contextlib.ExitStack() as stack:
        (store := Path("store").absolute()).mkdir()
        server = S3Server(store).start()
        stack.callback(server.stop)
        os.environ |= server.wait().variables | stack.enter_context(standing_server())
        os.environ["FORWHOM_CACHE_DIR"] = str(Path("cache").absolute())
        configure(endpoint := stack.enter_context(waiting_endpoint(0.2 if is_outage else 0)))
        forwhom("build", "u-safebench", "--from", "items.csv", "--name", "ours")
        (outage if is_outage else year)(server, endpoint)
