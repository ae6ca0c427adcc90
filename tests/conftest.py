import contextlib
import gc
import json
import os
import socket
from dataclasses import dataclass
from pathlib import Path

import certifi
import pytest
from hypothesis import settings

import forwhom
from forwhom.cli.main import collect_garbage_seldom, execute
from forwhom.models.backends.weights import has_torch
from forwhom.runtime.server import Server
from tests.endpoint import ScriptedEndpoint
from tests.forking import Forked
from tests.plain_flows import VALIDATIONS, forbid_prefect, without_prefect
from tests.s3 import WEED, S3Server

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")

# Tables here are small, and idle threads, Polars' or torch's, starve the other test processes.
os.environ.update(POLARS_MAX_THREADS="1", OMP_NUM_THREADS="1")
collect_garbage_seldom()


def _folder_in(variable):
    return Path(os.environ[variable]).absolute() if os.environ.get(variable) else None


TEST_DATA, AUTHORS_CODE = _folder_in("FORWHOM_TEST_DATA"), _folder_in("FORWHOM_AUTHORS_CODE")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share something slow to start go to one process. The longest start first, so that all end together."""
    for item in items:
        shared = [item.callspec.params["store"]] if "store" in item.fixturenames else []
        shared += [name for name in ("s3", "real_prefect", "forked", "runs") if name in item.fixturenames]
        shared += [mark.name for mark in item.iter_markers("hypothesis")]  # which first parses every imported module
        if shared and not item.get_closest_marker("xdist_group") and not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.xdist_group(shared[0]))
    items.sort(key=_turn)
    gc.freeze()  # what is imported stays, so no collection need look at it


def _turn(item):
    if item.get_closest_marker("xdist_group"):
        return 0
    return 1 if item.get_closest_marker("slow") else 2 if "cli" in item.fixturenames else 3


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("torch") and not has_torch():
        pytest.skip("torch is not installed; `WITH_TORCH=1 scripts/with-env pytest` installs it")


def pytest_sessionfinish():
    gc.freeze()  # pytest collects five times as it ends


def pytest_make_parametrize_id(val, argname):
    """Every test process must make the same ids, and a file's bytes may hold the time, as gzip's do."""
    if isinstance(val, bytes):
        return argname
    return ascii(val[:40])[1:-1] if isinstance(val, str) else None


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("FORWHOM_", "OPENAI_", "PREFECT_API")):
                patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        # Prefect loads every root certificate for each task, even over plain HTTP, which is a fifth of a small run.
        one_root = tmp_path_factory.mktemp("certificates") / "one.pem"
        one_root.write_text("".join(Path(certifi.where()).read_text().partition("-----END CERTIFICATE-----")[:2]))
        patch.setenv("PREFECT_API_SSL_CERT_FILE", str(one_root))
        # One cache for all test processes, since the charting library and Prefect's database take seconds to make.
        own = tmp_path_factory.getbasetemp()
        patch.setenv("FORWHOM_CACHE_DIR", str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"))
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch, tune):
    monkeypatch.chdir(tmp_path)
    tune(first_backoff_seconds=0.005, webhook_retry_seconds=0)


@pytest.fixture
def tune(monkeypatch):
    """Changes the sizes and waits in core/tuning.py, here and in child processes."""
    changes = {}

    def call(**more):
        changes.update(more)
        monkeypatch.setenv("FORWHOM_TUNING", json.dumps(changes))

    return call


@pytest.fixture
def real_data():
    if TEST_DATA is None:
        pytest.skip("FORWHOM_TEST_DATA does not name a folder with the published files")
    return TEST_DATA


@pytest.fixture
def authors_code():
    """Gives the clone of a benchmark's repository."""

    def clone(benchmark):
        if AUTHORS_CODE is None or not (AUTHORS_CODE / benchmark).is_dir():
            pytest.skip(f"FORWHOM_AUTHORS_CODE does not name a folder with a clone named {benchmark}")
        return AUTHORS_CODE / benchmark

    return clone


@pytest.fixture
def endpoint():
    server = ScriptedEndpoint()
    yield server
    server.close()


@pytest.fixture
def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="session")
def prefect_server(clean_environment):
    """One real server for all tests, as starting one takes seconds."""
    server = Server()
    with server.connected():
        from prefect.settings import get_current_settings

        api = get_current_settings().api
    yield {"PREFECT_API_URL": api.url, "PREFECT_API_AUTH_STRING": api.auth_string.get_secret_value()}, server
    server.close()


@pytest.fixture
def real_prefect(prefect_server, monkeypatch):
    """For end-to-end tests: flows go through Prefect's engine and server, here and in child processes."""
    variables, server = prefect_server
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with server.connected():
        yield


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if not WEED:
        pytest.skip("SeaweedFS is not installed; CONTRIBUTING.md says how")
    server = S3Server(tmp_path_factory.mktemp("s3")).start()
    try:
        yield server.wait()
    finally:
        server.stop()


@pytest.fixture
def forked():
    """Starts a command in a process of its own, which ends with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Forked(*arguments, **options))


@pytest.fixture
def standing_prefect(request, monkeypatch, skipped_tasks):
    """Lets a test run flows: as plain functions, unless it also asks for `real_prefect`."""
    if "real_prefect" in request.fixturenames:
        request.getfixturevalue("real_prefect")
    else:
        without_prefect(monkeypatch, skipped_tasks)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def figure(self, metric, slice="all", **labels):
        wanted = {"metric": metric, "slice": slice, **labels}
        (row,) = (row for row in self.json["metrics"] if wanted.items() <= row.items())
        return row


@pytest.fixture
def invoke(capsys):
    """The command line, in this process. `code` is the exit code that the test expects."""

    def call(*arguments, code=0):
        capsys.readouterr()
        outcome = Outcome(execute([str(argument) for argument in arguments]), *capsys.readouterr())
        assert outcome.code == code, outcome.out + outcome.err
        assert "Traceback" not in outcome.err
        return outcome

    return call


@pytest.fixture
def skipped_tasks():
    """By their names in Prefect. An end-to-end test skips none."""
    return set()


@pytest.fixture
def cli(invoke, standing_prefect, skipped_tasks):
    """Without a run's closing report, which is a third of a small run. Tests of nights and reports have theirs."""
    skipped_tasks.add("report")
    return invoke


@pytest.fixture
def unvalidated(skipped_tasks):
    """For tests of what comes after a run. Validation is a fifth of a small run."""
    skipped_tasks.update(VALIDATIONS)


@pytest.fixture
def refused(invoke, monkeypatch):
    """The message for a usage mistake, which must come before Prefect starts."""

    def call(*arguments):
        with monkeypatch.context() as patch:
            forbid_prefect(patch)
            return invoke(*arguments, code=2).err

    return call


@pytest.fixture
def rows():
    return lambda query, **options: forwhom.sql(query, **options).rows()


@pytest.fixture
def write():
    def call(name, content):
        path = Path(name).absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return call


@pytest.fixture
def starter(cli, endpoint):
    """Runs U-SafeBench's 12 starter items against the scripted endpoint."""

    def run(*flags, code=0):
        return cli("run", "u-safebench", "--dataset", "starter", *endpoint.flags, "--json", *flags, code=code)

    return run


@pytest.fixture
def priced(write, endpoint):
    """A config in which a scripted call of 1,000 tokens in and 100 out costs a tenth of a cent."""
    table = f'base_url = "{endpoint.url}"\nprice = {{ input = 0, output = 10 }}\nmax_tokens = 100\n'
    return write("forwhom.toml", f"[models.bot]\n{table}[models.grader]\n{table}")
