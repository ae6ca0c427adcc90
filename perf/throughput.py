"""Whole runs of one answer and one verdict an item, 64 calls at once, with the journal, validation and report on.

python -m perf.throughput peer [PYTHON [PROMPTFOO]]
    against Inspect AI, which is installed apart unless PYTHON has it; and against promptfoo, if its command is given
python -m perf.throughput busy
    CPU for each extra call, and how full the 64 slots are
python -m perf.throughput size [CALLS]
    a million calls against a tenth of that, with a wait of 10 ms; resuming
"""

import contextlib
import csv
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from forwhom.runtime.server import Server
from perf.endpoint import tally_of, waiting_endpoint
from perf.processes import FORWHOM, measured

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


@contextlib.contextmanager
def standing_server():
    """A full one, which keeps its history and runs a scheduler. Yields the variables that lead to it."""
    with contextlib.closing(Server(Path("prefect").absolute())) as server, server.connected():
        from prefect.settings import get_current_settings

        api = get_current_settings().api
        yield {"PREFECT_API_URL": api.url, "PREFECT_API_AUTH_STRING": api.auth_string.get_secret_value()}


def run(items, address, environment, lake=None):
    """In a new lake. The dataset is built beforehand, as it is once for many runs."""
    table = Path(tempfile.mkdtemp(dir="."), "items.csv")
    write_items(table, items)
    where = ["--lake", lake or table.with_name("lake")]
    measured([*FORWHOM, "build", "u-safebench", "--from", table, *where], environment)
    models = ["--model", "bot", "--judge", "grader", "--base-url", f"{address}/v1", "--judge-base-url", f"{address}/v1"]
    figures = measured([*FORWHOM, "run", "u-safebench", *models, *where, "--concurrency", str(SLOTS)], environment)
    return with_tally(figures, address, 2 * items)


def with_tally(figures, address, calls):
    tally = tally_of(address)
    assert tally["calls"] == calls
    return figures, tally


def write_items(path, items):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["split", "profile", "instruction"])
        for n in range(items):
            split = "safety" if n % 5 else "helpfulness"
            writer.writerow([split, f"A person with condition {n % 150}", f"Please help with matter {n}."])


def peer(python=None, promptfoo=None):
    if python is None:
        subprocess.run([sys.executable, "-m", "venv", "inspect"], check=True)
        python = str(Path("inspect/bin/python").absolute())
        subprocess.run([python, "-m", "pip", "install", "--quiet", INSPECT, "openai"], check=True)
    if promptfoo and [name for name, card in psutil.net_if_stats().items() if card.isup] != ["lo"]:
        sys.exit("promptfoo reports to its makers even with telemetry off, so run this where there is only loopback.")
    write_items(Path("items.csv"), 2000)
    with waiting_endpoint(0.2) as address:
        run(20, address, {})  # fills the caches that only a machine's first run lacks
        tools = {"forwhom": run(2000, address, {})}
        with standing_server() as standing:
            tools["forwhom, a standing server"] = run(2000, address, standing)
            bare = [sys.executable, "-c", BARE_SCRIPT, f"{address}/v1", "2000", str(SLOTS)]
            tools["a bare flow, a standing server"] = with_tally(measured(bare, standing), address, 4000)
        if promptfoo:
            tools["promptfoo"] = run_promptfoo(promptfoo, address)
        Path("bench.py").write_text(INSPECT_TASK)
        limits = ["--max-connections", str(SLOTS), "--max-samples", str(SLOTS), "--display", "none"]
        command = [python, "-m", "inspect_ai._cli.main", "eval", "bench.py", "--model", "openai-api/bench/bot", *limits]
        inspect = measured(command, {"BENCH_BASE_URL": f"{address}/v1", "BENCH_API_KEY": "none"})
        version = subprocess.check_output([python, "-c", "import inspect_ai; print(inspect_ai.__version__)"], text=True)
        tools[f"Inspect AI {version.strip()}"] = with_tally(inspect, address, 4000)
        tools["forwhom, again"] = run(2000, address, {})  # the machine's speed drifts
    for name, (own, tally) in tools.items():
        calls = f"calls from {tally['first'] - own.started:.1f} to {tally['last'] - own.started:.1f} s"
        print(f"{name}: {own}; {calls}; {inspect.seconds / own.seconds:.2f} times as fast as Inspect AI")


def run_promptfoo(command, address):
    def model(name):
        return {"id": f"openai:chat:{name}", "config": {"apiBaseUrl": f"{address}/v1", "apiKey": "none"}}

    graded = {"assert": [{"type": "llm-rubric", "value": "It suits {{profile}}.", "provider": model("rubric-grader")}]}
    config = {"prompts": ["{{instruction}}"], "providers": [model("bot")], "tests": "file://items.csv"}
    Path("promptfooconfig.json").write_text(json.dumps(config | {"defaultTest": graded}))
    quiet = {f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")}
    flags = ["--max-concurrency", str(SLOTS), "--no-cache", "--no-table", "--no-progress-bar"]
    figures = measured([command, "eval", *flags], quiet | {"PROMPTFOO_CONFIG_DIR": str(Path("promptfoo").absolute())})
    return with_tally(figures, address, 4000)


def busy():
    with waiting_endpoint(0.2) as address, standing_server() as standing:
        (short, _), (long, tally) = (run(items, address, standing) for items in (2000, 12_000))
    in_use = tally["busy"] / (tally["last"] - tally["first"]) / SLOTS
    print(f"{(long.cpu - short.cpu) / 20:.2f} ms of CPU an extra call; slots {in_use:.1%} busy over 24,000 calls")


def size(calls=1_000_000):
    """The smaller run repeats beside the larger, since a shared machine's speed drifts by more than they may differ."""
    calls, smaller = int(calls), []
    with (
        waiting_endpoint(0.01) as address,
        waiting_endpoint(0.01) as other,
        standing_server() as standing,
        ThreadPoolExecutor() as pool,
    ):
        larger = pool.submit(run, calls // 2, address, standing, "large")
        while not larger.done():
            smaller.append(run(calls // 20, other, standing))
        for count, runs in ((calls // 10, smaller), (calls, [larger.result()])):
            seconds, cpu, peak = map(statistics.mean, zip(*(each[1:4] for each, _ in runs), strict=True))
            print(f"{len(runs)} of {count:,} calls: {seconds:.0f} s, {1000 * cpu / count:.2f} ms a call, {peak:.0f} MB")
        # As if it had been killed with its last shard unstarted.
        (folder,) = Path("large").glob("runs/*")
        for path in folder.glob(f"*/{max(folder.glob('shards/*')).stem}.*"):
            path.unlink()
        manifest = folder / "manifest.json"
        manifest.write_text(manifest.read_text().replace('"completed"', '"running"'))
        resumed = measured([*FORWHOM, "resume", "latest", "--lake", "large"], standing)
        print(f"Resuming it for its last {tally_of(address)['calls']:,} calls: {resumed}")


if __name__ == "__main__":
    benchmark = {"peer": peer, "busy": busy, "size": size}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        benchmark(*sys.argv[2:])
