"""A command in a process to kill or signal, forked from one that has done its seconds of imports."""

import json
import multiprocessing.forkserver
import os
import runpy
import sys
import tempfile
from pathlib import Path

import pytest

from tests.plain_flows import without_prefect

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.preloaded"])


class Forked:
    """As much of Popen as the tests use. Its flows go through Prefect only under `real_prefect`."""

    def __init__(self, *arguments, module="forwhom", env=None):
        self._printed = [tempfile.NamedTemporaryFile("r") for _ in range(2)]  # noqa: SIM115 - closed on exit
        given = [[module, *map(str, arguments)], dict(env or os.environ), [file.name for file in self._printed]]
        self._process = _forks.Process(target=_command, args=given)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(Path(__file__).parents[1])  # where the fork server finds `tests`
            patch.delenv("PREFECT_API_URL", raising=False)  # or every later child would keep this test's
            patch.delenv("PREFECT_API_AUTH_STRING", raising=False)
            multiprocessing.forkserver.ensure_running()
        self._process.start()
        self.kill = self._process.kill

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()
        for file in self._printed:
            file.close()

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def wait(self, timeout=60):
        self._process.join(timeout)
        assert self.returncode is not None
        return self.returncode

    def communicate(self, timeout=60):
        self.wait(timeout)
        return [file.read() for file in self._printed]


def _command(arguments, environment, outputs):
    from prefect import settings

    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    sys.argv = arguments
    # Great Expectations still starts when it is needed, but most of these are killed before then.
    changes = json.loads(environment.get("FORWHOM_TUNING", "{}")) | {"starts_validator_early": False}
    os.environ["FORWHOM_TUNING"] = json.dumps(changes)
    server = {getattr(settings, name): value for name, value in environment.items() if name.startswith("PREFECT_API")}
    if arguments[0] == "forwhom" and settings.PREFECT_API_URL not in server:
        without_prefect(pytest.MonkeyPatch())
    with settings.temporary_settings(server):  # Prefect read the environment when it was imported
        runpy.run_module(arguments[0], run_name="__main__")
