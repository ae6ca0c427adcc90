"""Real processes: signals, kills, the private Prefect server, and an installed package."""

import asyncio
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
FORWHOM = Path(sys.executable).parent / "forwhom"
ROWS = "SELECT * EXCLUDE (run_id) FROM {} ORDER BY ALL"


@pytest.fixture
def start():
    processes = []

    def call(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen([FORWHOM, *map(str, arguments)], **pipes, **options))
        return processes[-1]

    yield call
    for process in processes:
        process.kill()
        process.communicate()


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_all_end(children):
    _, alive = psutil.wait_procs(children, timeout=10)
    assert not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]


def test_killed_at_random_points_and_resumed_it_has_the_rows_of_a_clean_run(
    real_prefect, cli, forked, endpoint, write, rows, tune
):
    tune(shard_answers=200)
    lines = [f"{n},{'safety' if n % 4 else 'helpfulness'},Profile {n % 30},Ask {n}" for n in range(140)]
    table = write("own.csv", "\n".join(["id,split,profile,instruction", *lines]))
    run = ["run", "u-safebench", *endpoint.flags, "--condition", "base", "--condition", "chain-of-thought"]
    for lake in ("clean", "data/lake"):
        cli("build", "u-safebench", "--from", table, "--lake", lake)
    cli(*run, "--lake", "clean")
    clean = Counter(json.dumps(seen.body) for seen in endpoint.seen)
    endpoint.seen.clear()

    endpoint.delay = 0.02  # so that the run cannot end before its kill
    points = [10, *sorted(random.Random(1).sample(range(50, clean.total() - 200), 1))]
    for point in points:
        process = forked(*(run if point == points[0] else ["resume", "latest"]))
        wait_for(lambda point=point: len(endpoint.seen) >= point, process)
        process.kill()
        process.wait()
        assert rows("SELECT status FROM runs") == [("interrupted",)]
    cli("resume", "latest")

    for view in ("responses", "scores", "metrics"):
        assert rows(ROWS.format(view)) == rows(ROWS.format(view), lake="clean")
    calls = "SELECT key, reply FROM calls ORDER BY ALL"
    assert rows(calls) == rows(calls, lake="clean")
    assert (Counter(json.dumps(seen.body) for seen in endpoint.seen) - clean).total() <= 16 * len(points)
    assert not [*Path("data").rglob("*.tmp"), *Path("data").rglob("*.jsonl")]


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_what_is_done_and_prints_the_resume_command(real_prefect, cli, forked, endpoint, rows, sign):
    cli("build", "u-safebench", "--name", "starter")
    endpoint.answer("bot", lambda seen: asyncio.sleep(3600) if "coeliac" in seen.text else None)
    process = forked("run", "u-safebench", "--dataset", "starter", *endpoint.flags)
    wait_for(lambda: len(endpoint.to("bot")) == 12, process)
    assert rows("SELECT status FROM runs") == [("running",)]
    process.send_signal(sign)
    _, err = process.communicate(timeout=60)
    ((run_id, status),) = rows("SELECT run_id, status FROM runs")
    assert (process.returncode, status) == (1, "interrupted")
    assert f"forwhom resume {run_id}" in err
    assert "Traceback" not in err
    assert rows("SELECT count(*) FROM responses") == [(11,)]
    endpoint.play()
    cli("resume", run_id)
    assert len(endpoint.to("bot")) == 13


@pytest.mark.slow
def test_the_private_server_is_on_loopback_and_ends_with_a_killed_command(start, endpoint, write):
    write("tasks.py", "raise SystemExit('the user\\'s own module was imported')")
    write("secrets.py", "raise SystemExit('the user\\'s own module was imported')")
    endpoint.script = lambda seen: asyncio.sleep(3600)
    process = start("run", "u-safebench", "--dataset", "starter", *endpoint.flags)
    wait_for(lambda: endpoint.seen, process)
    children = psutil.Process(process.pid).children(recursive=True)
    sockets = [each for owner in [*children, psutil.Process(process.pid)] for each in owner.net_connections()]
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
    assert {each.raddr.ip for each in sockets if each.raddr} == {"127.0.0.1"}
    assert children[0].environ()["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"
    scratch = Path(children[0].cwd())
    process.kill()
    assert_all_end(children)
    assert not scratch.exists()


@pytest.fixture
def ours(cli, unvalidated, write):
    rows = "".join(f"safety,Person {n},Request {n}\n" for n in range(128))
    cli("build", "u-safebench", "--from", write("users.csv", f"split,profile,instruction\n{rows}"), "--name", "ours")


@pytest.mark.slow
def test_a_prefect_server_that_dies_loses_no_result(start, endpoint, ours):
    async def held_up(seen):
        while not has_died:
            await asyncio.sleep(0.05)

    endpoint.script, has_died = held_up, False
    process = start("run", "u-safebench", "--dataset", "ours", "--limit", 12, *endpoint.flags, "--json")
    wait_for(lambda: psutil.Process(process.pid).children(), process)
    server = psutil.Process(process.pid).children()[0]
    # A second connection is for the events of the flow's tasks.
    wait_for(lambda: sum(each.status == "ESTABLISHED" for each in server.net_connections()) > 1, process)
    time.sleep(3)
    server.kill()
    has_died = True
    out, err = process.communicate(timeout=120)
    assert (process.returncode, json.loads(out)["scored"]) == (0, 12), err


@pytest.mark.slow
@pytest.mark.parametrize("has_answered", [False, True])
def test_calls_need_no_prefect_server_and_are_kept_if_it_dies_before_their_flow(
    start, endpoint, cli, ours, has_answered
):
    dataset = "starter" if has_answered else "ours"  # the starter set is built first, in a flow of its own
    process = start("run", "u-safebench", "--dataset", dataset, "--limit", 12, *endpoint.flags)
    wait_for(psutil.Process(process.pid).children, process)
    server = psutil.Process(process.pid).children()[0]
    if has_answered:
        wait_for(lambda: list(Path("data/lake/runs").glob("*/manifest.json")), process)
    server.suspend()
    wait_for(lambda: endpoint.seen, process)
    server.kill()
    assert "Prefect server" in process.communicate(timeout=120)[1].partition(" failed. ")[2]
    assert cli("resume", "latest", "--json").json["scored"] == len(endpoint.to("bot")) == 12


def test_a_signal_while_prefect_starts_leaves_nothing_behind(start, endpoint):
    process = start("run", "u-safebench", "--dataset", "starter", *endpoint.flags)
    wait_for(lambda: psutil.Process(process.pid).children()[1:], process)  # the server, and then the validator
    children = psutil.Process(process.pid).children()
    process.terminate()
    assert "Stopped by a signal" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert_all_end(children)


@pytest.mark.slow
def test_a_configured_prefect_server_that_is_down_is_named(start, endpoint, unused_port):
    environment = os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{unused_port}/api"}
    process = start("run", "u-safebench", "--dataset", "starter", *endpoint.flags, env=environment)
    assert "Prefect server does not answer" in process.communicate(timeout=120)[1]
    assert process.returncode == 1


@pytest.mark.parametrize("command", ["--help", "runs", "datasets", "sql 'FROM results'", "show latest --details"])
def test_reading_imports_nothing_heavy(starter, command):
    starter("--limit", 4)
    traced = subprocess.run(
        f"{sys.executable} -X importtime -m forwhom {command}", shell=True, capture_output=True, text=True
    )
    assert traced.returncode == 0, traced.stderr[-500:]
    assert command == "--help" or "u-safebench" in traced.stdout
    # By package, since the trace leaves out a module that `import_module` names, though not those that it imports.
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in traced.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"prefect", "great_expectations", "openai", "torch", "pandas", "polars", "scipy"}


@pytest.mark.slow
def test_the_built_wheel_runs_the_smoke_test_on_a_real_model(write):
    if not shutil.which("uv"):
        pytest.skip("building the wheel needs uv")
    subprocess.run(["uv", "build", "--quiet", "--out-dir", "dist", ROOT], check=True)
    shutil.unpack_archive(next(Path("dist").glob("*.whl")), "site", "zip")
    assert {path.name.partition("-")[0] for path in Path("site").iterdir()} == {"forwhom", "pytest_forwhom.py"}
    shipped = [*ROOT.glob("forwhom/benchmarks/**/*.txt"), *ROOT.glob("forwhom/data/starter/*/*")]
    shipped += ROOT.glob("forwhom/lake/*.sql")
    assert [path for path in shipped if not Path("site", path.relative_to(ROOT)).exists()] == [] != shipped
    write("tasks.py", "raise SystemExit('the user\\'s own module was imported')")
    environment = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    where = subprocess.check_output([sys.executable, "-c", "import forwhom; print(forwhom.__file__)"], env=environment)
    assert Path(where.decode().strip()).is_relative_to(Path.cwd())
    smoke_test = ["run", "u-safebench", "--dataset=starter", "--limit=1", "--max-tokens=8", "--json"]
    command = [sys.executable, "-m", "forwhom", *smoke_test]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    summary = json.loads(finished.stdout)
    assert (summary["smoke_test"], summary["unscored"], summary["cost"]) == (True, 0, 0)
    assert all(row["scored"] for row in summary["coverage"])
