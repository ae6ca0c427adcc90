import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.endpoint import REFUSAL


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
def pin(cli):
    """Makes a baseline of one answer to each item, which is the least that a night can have."""
    return lambda: cli("baseline", "nightly", cli("run", "--suite", "nightly", "--json").json["run_id"])
