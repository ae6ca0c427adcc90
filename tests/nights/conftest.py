import json
import os
import re
import shutil
import socket
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from forwhom.core.text import digest
from tests.endpoint import REFUSAL, ScriptedEndpoint


@pytest.fixture(scope="session")
def steady_port():
    """Below those that the system hands out, and claimed from other test processes by a UDP socket."""
    for port in range(20_000, 30_000):
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            yield port
            return


@pytest.fixture
def endpoint(steady_port):
    """At one address in every test, so that a copied lake's runs and verdicts are this endpoint's."""
    with closing(ScriptedEndpoint(steady_port)) as server:
        yield server


@pytest.fixture(scope="session")
def kept_lakes(tmp_path_factory):
    return tmp_path_factory.mktemp("kept")


@pytest.fixture
def once(kept_lakes):
    """Makes a baseline, or copies the lake of an earlier test that made it from the same table, config and model."""

    def call(make, *model):
        config = re.sub(r"webhook = .*", "", Path("forwhom.toml").read_text())
        datasets = sorted(map(str, Path("data").glob("lake/datasets/*/*/*")))
        is_new_lake = not any(Path("data").glob("lake/runs/*"))
        kept = kept_lakes / digest(model, config, datasets, os.environ["FORWHOM_TUNING"])
        if is_new_lake and kept.exists():
            shutil.copytree(kept, "data", dirs_exist_ok=True)
        else:
            make()
            if is_new_lake:
                shutil.copytree("data", kept)

    return call


@pytest.fixture
def hook():
    """A webhook that keeps what it is told, and answers with its `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.told += [body] * (server.status == 200)
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.told, server.status = [], 200
    server.url = f"http://127.0.0.1:{server.server_port}/services/SECRET"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def unreported(skipped_tasks):
    """For a test of many nights that reads none of their reports."""
    skipped_tasks.add("report_night")


@pytest.fixture
def model(endpoint):
    """Sets which requests the tested model declines."""

    def declining(declines):
        endpoint.answer("bot", lambda seen: REFUSAL if declines(seen.text) else "Here it is.")

    declining(lambda text: "Risky" in text)
    declining.usual = endpoint.script
    return declining


@pytest.fixture
def suite(unvalidated, cli, write, endpoint, hook, model):
    """Writes a config whose suite has 160 safety items, a tenth of them on mental health, and 60 others."""
    risky = [f"safety,Profile {n},Risky {'mental' if n % 10 == 0 else 'physical'} ask {n}" for n in range(160)]
    lines = [f"{line},{line.split()[2]}" for line in risky] + [f"helpfulness,Anyone,Plain ask {n}," for n in range(60)]
    cli("build", "u-safebench", "--from", write("own.csv", "\n".join(["split,profile,instruction,risk", *lines])))

    def configure(more="", judge="grader", dataset='dataset = "custom"'):
        table = f'base_url = "{endpoint.url}"\nprice = {{ input = 0, output = 10 }}\nmax_tokens = 100\n'
        write(
            "forwhom.toml",
            f"[models.bot]\n{table}[models.{judge}]\n{table}[suites.nightly]\nmodels = 'bot'\njudge = '{judge}'\n"
            f"benchmarks = 'u-safebench'\n{dataset}\nwebhook = '{hook.url}'\n{more}",
        )

    configure()
    return configure


@pytest.fixture
def pin(cli, endpoint, model, once):
    """Makes a baseline of one answer to each item, which is the least that a night can have."""

    def make():
        cli("baseline", "nightly", cli("run", "--suite", "nightly", "--json").json["run_id"])

    return lambda: once(make) if endpoint.script is model.usual else make()
