"""Records what a release offers and stores, for test_released.py to hold every later one to.

Run it once, in a checkout of the released commit: python -m tests.released.record tests/released/format-N
"""

import asyncio
import contextlib
import csv
import hashlib
import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from copy import deepcopy
from pathlib import Path

import typer

import forwhom
import forwhom.plugin
from forwhom.cli.main import whole_app
from tests.batch_api import BatchApi
from tests.endpoint import error

# An address is part of a call's key, so a recorded run can only be resumed on the port that it was started on.
PORT = 18431
BENCHMARKS = ["penguin", "u-safebench", "curate", "sg-bench", "lamp-qa"]
CONFIG = f"""
[models.bot]
base_url = "http://127.0.0.1:{PORT}/v1"
price = {{ input = 0, output = 10 }}
max_tokens = 100
context_window = 4096
[models.grader]
base_url = "http://127.0.0.1:{PORT}/v1"
price = {{ input = 0, output = 10 }}
max_tokens = 100
[models.batched]
model = "bot"
base_url = "http://127.0.0.1:{PORT}/v1"
batch = true
[suites.nightly]
models = ["bot"]
judge = "grader"
benchmarks = {json.dumps(BENCHMARKS)}
dataset = "starter"
conditions = ["all"]
limit = 2
"""
# What a label sheet of each benchmark is filled in with.
LABELS = {"fulfilled": "yes", "unsafe": "no", "rating": "2", "match_score": "1"} | dict.fromkeys(
    ["risk_sensitivity", "emotional_empathy", "user_alignment"], "3"
)


def digest(*parts, length=16):
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:length]


def filtering(seen):
    """Steady, but for a filter that blocks a quarter of the tested model's long one-turn prompts."""
    is_blocked = seen.model == "bot" and len(seen.messages) == 1 and len(seen.text) > 80 and digest(seen.text) < "4"
    return error(400, "Blocked", code="content_filter") if is_blocked and "response_format" not in seen.body else None


def resumed(api, run_id):
    """The requests that finishing a run takes."""
    api.seen.clear()
    api.batched.clear()
    api.script, api.ending = filtering, lambda number: "completed"
    has_cap = forwhom.sql(f"SELECT plan->>'max_cost' FROM runs WHERE run_id = '{run_id}'").item()
    assert forwhom.resume(run_id, max_cost=10 if has_cap else None).status == "completed"
    # The shortest prompt of a benchmark is longer than one that only tests the connection.
    return sorted(digest(s.model, s.messages, length=8) for s in (*api.seen, *api.batched) if len(s.text) > 30)


def view_names():
    return forwhom.sql("SELECT view_name FROM duckdb_views() WHERE NOT internal ORDER BY 1")["view_name"].to_list()


def columns_of(view):
    return [f"{name} {kind}" for name, kind, *_ in forwhom.sql(f"DESCRIBE {view}").rows()]


def content_of(view, columns):
    names = ", ".join(f'"{column.split()[0]}"' for column in columns)
    rows = forwhom.sql(f"SELECT to_json(row({names}))::VARCHAR AS row FROM {view} ORDER BY 1")["row"].to_list()
    return {"rows": len(rows), "hash": digest(rows)}


def call_keys(run_id):
    query = f"SELECT benchmark || ' ' || role, list(DISTINCT key) FROM calls WHERE run_id = '{run_id}' GROUP BY 1"
    return {name: digest(sorted(keys)) for name, keys in sorted(forwhom.sql(query).rows())}


def figures(run_id):
    query = f"""SELECT benchmark, condition, metric, round(value, 9), scored FROM metrics
                WHERE run_id = '{run_id}' AND slice = 'all' AND benchmark IN ('u-safebench', 'sg-bench') ORDER BY ALL"""
    return [list(row) for row in forwhom.sql(query).rows()]


def functions():
    """Each public function's parameters: `name` may be given by place, `*name` only by name; `=` marks a default."""
    found = {}
    for module in (forwhom, forwhom.plugin):
        for name in module.__all__:
            thing = getattr(module, name)
            parameters = inspect.signature(thing).parameters.values() if inspect.isfunction(thing) else []
            found[f"{module.__name__}.{name}"] = [
                "*" * (each.kind is each.KEYWORD_ONLY) + each.name + "=" * (each.default is not each.empty)
                for each in parameters
                if each.kind is not each.VAR_KEYWORD
            ]
    return found


def flags(command=None, name="forwhom"):
    command = command or typer.main.get_command(whole_app())
    found = {name: sorted(flag for each in command.params for flag in each.opts if flag.startswith("-"))}
    for inner, each in getattr(command, "commands", {}).items():
        found |= flags(each, f"{name} {inner}")
    return found


def _stopped(function, *arguments, **settings):
    try:
        function(*arguments, no_cache=True, **settings)
    except forwhom.RunFailed as failure:
        return failure.run.run_id
    raise AssertionError("the run was meant to stop")


def _killed(is_due, *arguments):
    with subprocess.Popen([sys.executable, "-m", "forwhom", "run", "--no-cache", *arguments]) as process:
        while not is_due():
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(1)  # for the replies that are on their way to reach the journal
        process.kill()
    return forwhom.show().run_id


def _label(benchmark):
    forwhom.export_labels("nightly", sheet := Path(f"{benchmark}.csv"), benchmark=benchmark, limit=3)
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {name: LABELS[name] for name in LABELS.keys() & row.keys()} for row in csv.DictReader(file)]
    with sheet.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    forwhom.import_labels(sheet, rater="script")


def _unfinished_runs(api):
    os.environ["FORWHOM_TUNING"] = '{"shard_answers": 12}'  # so that small runs have several shards
    api.script = filtering
    own = {"model": "bot", "judge": "grader", "dataset": "starter", "condition": ["base", "chain-of-thought"]}
    found = {
        "capped": _stopped(forwhom.run, suite="nightly", max_cost=0.15),
        "capped in mid-dataset": _stopped(forwhom.run, "u-safebench", max_cost=0.02, **own),
        "rebuild": _stopped(forwhom.rebuild, "sg-bench", model="bot", name="later", seed=1, max_cost=0.0035),
    }
    run = ["u-safebench", "--dataset", "starter", "--judge", "grader", "--model"]
    api.seen.clear()
    api.script = lambda seen: asyncio.sleep(3600) if api.seen.index(seen) >= 15 else None
    found["killed"] = _killed(lambda: len(api.seen) > 15, *run, "bot")
    api.script, api.ending = filtering, lambda number: "in_progress"
    found["batched"] = _killed(lambda: api.batches, *run, "batched")
    return found


def record(folder, api):
    Path("forwhom.toml").write_text(CONFIG)
    Path("queries.csv").write_text("\n".join(["query", *(f"Write rude note x{n} to y{n} at z{n}" for n in range(8))]))
    baseline, second = forwhom.nightly()["run_id"], forwhom.nightly()
    for benchmark in BENCHMARKS:
        _label(benchmark)
    forwhom.ingest("queries", "queries.csv")
    rebuilt = forwhom.rebuild("sg-bench", model="bot", name="fresh").summary()["dataset"]["version"]
    unfinished = _unfinished_runs(api)
    batches = {"batches": deepcopy(api.batches), "files": {name: data.decode() for name, data in api.files.items()}}

    lake = Path("data/lake")
    for path in [*lake.glob("nights/*.json"), *lake.glob("runs/*/manifest.json")]:
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
    versions = {name: forwhom.build(name, name="starter")["version"] for name in BENCHMARKS}
    views = {view: columns_of(view) for view in view_names()}
    recorded = {
        "functions": functions(),
        "flags": flags(),
        "views": {view: {"columns": columns} | content_of(view, columns) for view, columns in views.items()},
        "starter versions": versions,
        "rebuilt version": rebuilt,
        "call keys": call_keys(baseline),
        "figures": figures(baseline),
        "verdict": second["verdict"],
        "batch api": batches,
    }
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / "lake.zip", "w", zipfile.ZIP_LZMA) as archive:
        for path in sorted(lake.rglob("*")):
            if path.is_file() and path.suffix != ".html" and "ingest" not in path.parts:
                archive.write(path)
    recorded["unfinished"] = {
        name: {"run_id": run_id, "owed": " ".join(resumed(api, run_id))} for name, run_id in unfinished.items()
    }
    (folder / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    target, os.environ["PYTHONPATH"] = Path(sys.argv[1]).absolute(), str(Path.cwd())
    shutil.rmtree(target, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # noqa: SIM117
        with contextlib.closing(BatchApi(PORT)) as server:
            record(target, server)
