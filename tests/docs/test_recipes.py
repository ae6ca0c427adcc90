"""The recipes for scheduling nights, taken from the pages and run as cron, GitHub and a Prefect worker run them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.docs.pages import ROOT, blocks
from tests.docs.reader import Servers, pin_and_then_worsen
from tests.s3 import WRITER, installed

GUIDE = ROOT / "docs/guide/every-night.md"
PROGRAMS = Path(sys.executable).parent


def recipe(page, holding):
    (text,) = (block.text for block in blocks(page.read_text()) if holding in block.text)
    return text


@pytest.fixture
def servers(write, cli, unvalidated, monkeypatch):
    """The guide's project, with its baseline pinned and its model then made worse. Only a recipe gives the keys."""
    servers = Servers()
    servers.secrets = {"OPENAI_API_KEY": "sk-scripted", "SLACK_WEBHOOK_URL": f"{servers.url}/webhook", **WRITER}
    monkeypatch.setenv("OPENAI_BASE_URL", servers.url)
    with monkeypatch.context() as patch:
        pin_and_then_worsen(servers, cli, patch)
    yield servers
    servers.close()


def shell(command, **variables):
    done = subprocess.run(["/bin/sh", "-ec", command], env=os.environ | variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_workflow_passes_actionlint(write):
    if not (actionlint := installed("actionlint")):
        pytest.skip("actionlint is not installed; CONTRIBUTING.md says how")
    workflow = recipe(GUIDE, "runs-on:")
    assert shell(f"{actionlint} {write('nightly.yml', workflow)}") == (0, "")
    assert shell(f"{actionlint} {write('nightly.yml', workflow.replace('secrets.', 'secret.'))}")[0] == 1


@pytest.mark.slow
def test_the_cron_line_gives_the_night_its_keys(servers, write):
    keys = recipe(GUIDE, "# keys.env")
    write("keys.env", re.sub(r"(\w+)=.*", lambda line: f"{line[1]}={servers.secrets[line[1]]}", keys))
    Path(".venv").symlink_to(PROGRAMS.parent)
    line = recipe(GUIDE, "nightly.log").split(None, 5)[5].replace("/srv/evals", str(Path.cwd()))
    assert shell(line, PATH="/usr/bin:/bin")[0] == 3, Path("nightly.log").read_text()
    assert "pregnant" in servers.posted[0]


@pytest.mark.slow
def test_the_workflows_steps_catch_a_regression_and_never_pin(s3, servers, cli, monkeypatch):
    job, lake = yaml.safe_load(recipe(GUIDE, "runs-on:"))["jobs"]["nightly"], s3.new_lake()
    store = {name: value for name, value in s3.variables.items() if name not in WRITER}
    runner = {**store, "FORWHOM_LAKE": lake, "GITHUB_STEP_SUMMARY": "summary.md", "PATH": f"{PROGRAMS}:/usr/bin:/bin"}

    def exit_codes():
        for step in (each for each in job["steps"] if "pip install" not in each.get("run", "pip install")):
            given = job["env"] | step.get("env", {})
            secrets = {
                n: servers.secrets[value.split(".")[1].strip(" }")] for n, value in given.items() if "{" in value
            }
            yield shell(step["run"].replace("cases.xlsx", "users.csv"), **secrets, **runner)[0]

    assert list(exit_codes()) == [0, 2, 0, 0]
    assert "no baseline 'nightly'" in servers.posted[0]
    with monkeypatch.context() as patch:
        for name, value in s3.variables.items():
            patch.setenv(name, value)
        cli("lake", "copy", "data/lake", lake)
    shutil.rmtree("data")
    assert list(exit_codes()) == [0, 3, 0, 0]
    assert "pregnant" in servers.posted[1]
    assert "regressed" in Path("summary.md").read_text()


@pytest.mark.slow
def test_a_process_worker_runs_the_deployed_night(servers, write, rows, unused_port):
    page, here = ROOT / "docs/reference/nightly.md", str(Path.cwd())
    write("prefect.yaml", recipe(page, "deployments:").replace("/srv/evals", here))
    own = {"PREFECT_HOME": f"{here}/prefect", "PATH": f"{PROGRAMS}:/usr/bin:/bin", "DO_NOT_TRACK": "1"}
    own |= {"PREFECT_API_URL": f"http://127.0.0.1:{unused_port}/api", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    start = [PROGRAMS / "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(unused_port), "--no-ui"]
    with subprocess.Popen(start, env=os.environ | own, stdout=subprocess.DEVNULL) as server:
        try:
            wait = "for n in $(seq 60); do prefect work-pool ls && break; sleep 1; done"
            *setup, worker = recipe(page, "prefect work-pool create").splitlines()
            code, said = shell("\n".join([wait, *setup, "prefect deployment run forwhom-nightly/nightly"]), **own)
            assert code == 0, said
            said = shell(f"{worker.partition('#')[0]} --run-once", **own, **servers.secrets)[1]
        finally:
            server.terminate()
    assert rows("SELECT verdict FROM nights ORDER BY started_at") == [("pinned",), ("regressed",)], said
    assert "pregnant" in servers.posted[0]
