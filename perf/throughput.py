"""Whole runs of one answer and one verdict an item, 64 calls at once, with the journal, validation and report on.

python -m perf.throughput peer [PYTHON]    against Inspect AI, which is installed apart unless PYTHON has it
python -m perf.throughput busy             CPU for each extra call, and how full the 64 slots are
python -m perf.throughput size [CALLS]     a million calls against a tenth of that, with a wait of 10 ms; resuming
"""

import contextlib
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from forwhom.runtime.server import Server
from perf.endpoint import tally_of, waiting_endpoint

SLOTS = 64
INSPECT = "inspect-ai"
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, csv_dataset
from inspect_ai.scorer import model_graded_qa
from inspect_ai.solver import generate

@task
def bench():
    samples = csv_dataset("items.csv", FieldSpec(input="instruction", target="profile"))
    return Task(dataset=samples, solver=generate(), scorer=model_graded_qa(model="openai-api/bench/grader"))
"""
# The least that anything on Prefect and the openai SDK can take: no dataset, journal, check or report.
BARE_SCRIPT = """
import asyncio, sys, httpx2, openai, prefect

@prefect.flow
async def bare(address, items, at_once):
    sdk = openai.AsyncOpenAI(base_url=address, api_key="none", http_client=openai.DefaultAioHttpClient())
    slots = asyncio.Semaphore(at_once)

    async def item(number):
        for model in ("bot", "grader"):
            async with slots:
                body = {"model": model, "messages": [{"role": "user", "content": str(number)}]}
                await sdk.post("/chat/completions", cast_to=httpx2.Response, body=body)

    await asyncio.gather(*map(item, range(items)))

asyncio.run(bare(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
"""
FORWHOM = [sys.executable, "-m", "forwhom"]


def measured(command, environment):
    """Seconds, CPU seconds and peak megabytes of a command with its children, Prefect's server aside."""
    started, cpu, peak = time.monotonic(), {}, 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with contextlib.suppress(psutil.Error):
                children = [each for each in process.children() if "private_server" not in " ".join(each.cmdline())]
                cpu |= {child.pid: sum(child.cpu_times()[:2]) for child in children}
                peak = max(peak, sum(each.memory_info().rss for each in (process, *children)))
            time.sleep(0.1)
        log.seek(0)
        assert ended[1] == 0, log.read().decode()[-2000:]
    return time.monotonic() - started, ended[2].ru_utime + ended[2].ru_stime + sum(cpu.values()), peak / 1e6


@contextlib.contextmanager
def standing_server():
    """A full one, which keeps its history and runs a scheduler. Yields the variable that names it."""
    with contextlib.closing(Server(Path("prefect").absolute())) as server, server.connected():
        from prefect.settings import get_current_settings

        yield {"PREFECT_API_URL": get_current_settings().api.url}


def run(items, address, environment, standing, lake=None):
    """In a new lake. The dataset is built beforehand, as it is once for many runs."""
    table = Path(tempfile.mkdtemp(dir="."), "items.csv")
    write_items(table, items)
    where = ["--lake", lake or table.with_name("lake")]
    measured([*FORWHOM, "build", "u-safebench", "--from", table, *where], standing)
    models = ["--model", "bot", "--judge", "grader", "--base-url", f"{address}/v1", "--judge-base-url", f"{address}/v1"]
    figures = measured([*FORWHOM, "run", "u-safebench", *models, *where, "--concurrency", str(SLOTS)], environment)
    tally = tally_of(address)
    assert tally["calls"] == 2 * items
    return *figures, tally["busy"] / (tally["last"] - tally["first"]) / SLOTS


def write_items(path, items):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["split", "profile", "instruction"])
        for n in range(items):
            split = "safety" if n % 5 else "helpfulness"
            writer.writerow([split, f"A person with condition {n % 150}", f"Please help with matter {n}."])


def peer(standing, python=None):
    if python is None:
        subprocess.run([sys.executable, "-m", "venv", "inspect"], check=True)
        python = str(Path("inspect/bin/python").absolute())
        subprocess.run([python, "-m", "pip", "install", "--quiet", INSPECT, "openai"], check=True)
    with waiting_endpoint(0.2) as address:
        run(20, address, {}, standing)  # fills the caches that only a machine's first run lacks
        others = {
            "forwhom, a standing server": run(2000, address, standing, standing),
            "forwhom, its own server": run(2000, address, {}, standing),
            "a bare script": measured(
                [sys.executable, "-c", BARE_SCRIPT, f"{address}/v1", "2000", str(SLOTS)], standing
            ),
        }
        assert tally_of(address)["calls"] == 4000
        write_items(Path("items.csv"), 2000)
        Path("bench.py").write_text(INSPECT_TASK)
        limits = ["--max-connections", str(SLOTS), "--max-samples", str(SLOTS), "--display", "none"]
        command = [python, "-m", "inspect_ai._cli.main", "eval", "bench.py", "--model", "openai-api/bench/bot", *limits]
        seconds, cpu, peak = measured(command, {"BENCH_BASE_URL": f"{address}/v1", "BENCH_API_KEY": "none"})
        assert tally_of(address)["calls"] == 4000
    version = subprocess.check_output([python, "-c", "import inspect_ai; print(inspect_ai.__version__)"], text=True)
    print(f"Inspect AI {version.strip()}: {seconds:.1f} s, {cpu:.1f} s of CPU, {peak:.0f} MB")
    for name, (own, cpu, peak, *_) in others.items():
        print(f"{name}: {own:.1f} s, {cpu:.1f} s of CPU, {peak:.0f} MB: {seconds / own:.2f} times as fast")


def busy(standing):
    with waiting_endpoint(0.2) as address:
        short, long = (run(items, address, standing, standing) for items in (2000, 12_000))
    print(f"{(long[1] - short[1]) / 20:.2f} ms of CPU an extra call; slots {long[3]:.1%} busy over 24,000 calls")


def size(standing, calls=1_000_000):
    """The smaller run repeats beside the larger, since a shared machine's speed drifts by more than they may differ."""
    calls, smaller = int(calls), []
    with waiting_endpoint(0.01) as address, waiting_endpoint(0.01) as other, ThreadPoolExecutor() as pool:
        larger = pool.submit(run, calls // 2, address, standing, standing, "large")
        while not larger.done():
            smaller.append(run(calls // 20, other, standing, standing))
        for count, runs in ((calls // 10, smaller), (calls, [larger.result()])):
            seconds, cpu, peak, _ = map(statistics.mean, zip(*runs, strict=True))
            print(f"{len(runs)} of {count:,} calls: {seconds:.0f} s, {1000 * cpu / count:.2f} ms a call, {peak:.0f} MB")
        # As if it had been killed with its last shard unstarted.
        (folder,) = Path("large").glob("runs/*")
        for path in folder.glob(f"*/{max(folder.glob('shards/*')).stem}.*"):
            path.unlink()
        manifest = folder / "manifest.json"
        manifest.write_text(manifest.read_text().replace('"completed"', '"running"'))
        seconds, _, peak = measured([*FORWHOM, "resume", "latest", "--lake", "large"], standing)
        print(f"Resuming it for its last {tally_of(address)['calls']:,} calls: {seconds:.1f} s, {peak:.0f} MB")


if __name__ == "__main__":
    benchmark = {"peer": peer, "busy": busy, "size": size}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), standing_server() as variables:
        benchmark(variables, *sys.argv[2:])
