"""Real servers, each with the same scripted agent behind it."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import psutil
import pytest

from tests.applications.conftest import ours as ours
from tests.applications.conftest import shop as shop

INSTALLED = Path(__file__).parents[2] / ".tools" / "producers"
PYTHON = INSTALLED / "python" / "bin"
TOOL_SECONDS = 3
QUIET = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}
COMMANDS = {
    "vercel": ["node", "agent.mjs"],
    "langgraph": [PYTHON / "langgraph", "dev", "--no-browser", "--no-reload", "--n-jobs-per-worker=32", "--port"],
    "adk": [PYTHON / "adk", "api_server", "adk", "--port"],
}


def _stop(process):
    for each in [*process.children(recursive=True), process]:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


@pytest.fixture(scope="session")
def producers(tmp_path_factory):
    """The address of each, by its protocol."""
    if not ((INSTALLED / "node_modules").exists() and PYTHON.exists()):
        pytest.skip("the AI SDK, LangGraph and ADK are not installed; `.ci/run` installs them")
    folder = shutil.copytree(Path(__file__).parent / "producers", tmp_path_factory.mktemp("producers") / "home")
    (folder / "node_modules").symlink_to(INSTALLED / "node_modules")
    (folder / ".adk").mkdir()
    (folder / ".adk" / "config.json").write_text('{"telemetry": false}')
    own = {"PATH": os.environ["PATH"], "HOME": folder, "PYTHONPATH": folder, "TOOL_SECONDS": str(TOOL_SECONDS)}
    with ExitStack() as stack:
        addresses, processes = {}, {}
        for name, command in COMMANDS.items():
            with socket.create_server(("127.0.0.1", 0)) as listener:
                port = listener.getsockname()[1]
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            processes[name] = psutil.Popen(
                [*command, str(port)], cwd=folder, env=own | QUIET, stdout=log, stderr=subprocess.STDOUT
            )
            stack.callback(_stop, processes[name])
            addresses[name] = f"http://127.0.0.1:{port}"
        for name, address in addresses.items():
            while not _answers(address):
                assert processes[name].poll() is None, (folder / f"{name}.log").read_text()
                time.sleep(0.2)
        yield addresses


def _answers(address):
    with suppress(httpx2.TransportError):
        return bool(httpx2.get(f"{address}/ok"))
    return False
