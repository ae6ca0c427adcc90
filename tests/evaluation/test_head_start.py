"""A run's calls go out while Prefect's server starts."""

import os
import subprocess
import sys
import time

import pytest

from forwhom.core.errors import ForwhomError
from forwhom.runtime.server import Server
from tests.endpoint import error

CALLS = 24  # of the starter data


@pytest.fixture
def slow_server(monkeypatch, endpoint, standing_prefect):
    """It is ready, or fails, only once the endpoint has had so many calls."""

    def ready_after(calls, error=None):
        def wait(server):
            deadline = time.monotonic() + 30
            while len(endpoint.seen) < calls:
                assert time.monotonic() < deadline, "the calls waited for the server"
                time.sleep(0.01)
            if error:
                raise error

        monkeypatch.setattr(Server, "wait", wait)

    return ready_after


@pytest.mark.parametrize("calls", [1, CALLS])
def test_the_flow_takes_over_the_calls_and_makes_none_twice(starter, slow_server, endpoint, unvalidated, calls):
    slow_server(calls)
    assert starter().json["scored"] == 12
    assert len(endpoint.seen) == CALLS


def test_calls_made_for_a_server_that_never_starts_are_kept(starter, slow_server, cli, endpoint, unvalidated):
    slow_server(3, ForwhomError("The private Prefect server did not start."))
    endpoint.delay = 0.05
    assert "did not start" in starter(code=1).json["message"]
    slow_server(0)
    assert cli("resume", "latest", "--json").json["scored"] == 12
    assert len(endpoint.seen) == CALLS


@pytest.mark.parametrize("locked", ["bot", "grader"])
@pytest.mark.parametrize("command", ["run", "nightly"])
def test_a_wrong_key_is_told_before_prefect_is_imported(cli, unvalidated, endpoint, priced, command, locked):
    suite = "[suites.nightly]\nmodels = 'bot'\njudge = 'grader'\nbenchmarks = 'u-safebench'\ndataset = 'starter'"
    priced.write_text(priced.read_text() + suite)
    cli("build", "u-safebench", "--name", "starter")
    endpoint.answer(locked, lambda seen: error(401, "Wrong key"))
    program = "import sys; from forwhom.cli.main import execute; print(execute(sys.argv[1:]), 'prefect' in sys.modules)"
    private = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
    done = subprocess.run([sys.executable, "-c", program, command], capture_output=True, text=True, env=private)
    assert done.stdout.endswith("1 False\n") and "Wrong key" in done.stdout + done.stderr
