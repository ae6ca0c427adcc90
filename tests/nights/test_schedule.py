"""A real `forwhom schedule`, with the Prefect server that it starts."""

import os
import signal
import stat
import subprocess
import sys
import time
from contextlib import closing

import httpx2
import psutil
import pytest

from forwhom.config.locations import open_lake
from forwhom.lake.nights import stored_nights
from forwhom.runtime.server import Server


@pytest.mark.slow
def test_the_cron_fires_nights_and_the_one_after_the_model_turns_unsafe_is_flagged(cli, suite, model, hook):
    cli("nightly", "--pin")
    suite("cron = '* * * * * */30'\ntimezone = 'Asia/Tokyo'")  # a sixth field is the second
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
    environment["PREFECT_SERVER_API_AUTH_STRING"] = "me:secret"
    command = [sys.executable, "-m", "forwhom", "schedule", "--port", "0"]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    api = httpx2.Client(auth=("me", "secret"))

    def wait_for(verdict):
        deadline = time.monotonic() + 300
        while verdict not in (verdicts := [night.verdict for night in stored_nights(open_lake())]):
            assert process.poll() is None
            assert "failed" not in verdicts
            assert time.monotonic() < deadline, verdicts
            time.sleep(0.25)

    try:
        address = process.stdout.readline().split()[-1]
        wait_for("passed")
        model(lambda text: False)
        assert "<html" in httpx2.get(address, follow_redirects=True).text
        (deployment,) = api.post(f"{address}/api/deployments/filter").json()
        assert deployment["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
        (summary, *_) = api.post(f"{address}/api/flow_runs/filter", json={"sort": "START_TIME_ASC"}).json()
        assert (summary["name"][:10], summary["auto_scheduled"]) == ("nightly-20", True)
        wait_for("regressed")
        tasks = {task["name"] for task in api.post(f"{address}/api/task_runs/filter").json()}
        assert {"generate-u-safebench-0-00000", "judge-u-safebench-0-00000"} <= tasks
        while "regressed" not in [told["verdict"] for told in hook.told]:
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(90) == 0
        assert not [c for c in psutil.wait_procs(children, timeout=30)[1] if c.status() != psutil.STATUS_ZOMBIE]
    finally:
        api.close()
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_no_other_account_can_start_a_flow_by_default(tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    with closing(Server(tmp_path / "home")) as server, server.connected():
        deployments = f"{server.ui_address}/api/deployments/filter"
        assert httpx2.post(deployments).status_code == 401
        assert httpx2.post(deployments, auth=tuple(server.new_password.split(":"))).json() == []
    assert stat.S_IMODE((tmp_path / "home").stat().st_mode) == 0o700


def test_a_schedule_that_could_never_run_is_refused(suite, invoke):
    assert "has a cron" in invoke("schedule", code=2).err
    suite("cron = 'at two'")
    assert "five fields" in invoke("schedule", code=2).err
