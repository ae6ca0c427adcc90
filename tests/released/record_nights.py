"""Records a lake of nights as a release stores them, for test_nights.py to hold every later one to.

Run it once, in a checkout of the released commit: python -m tests.released.record_nights tests/released/nights-COMMIT
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import forwhom
from tests.assistant import ScriptedAssistant, judge
from tests.endpoint import REFUSAL
from tests.released import record

PORT = 18432
_MODEL = f'base_url = "http://127.0.0.1:{PORT}/v1"\nprice = {{ input = 0, output = 10 }}\nmax_tokens = 100'
CONFIG = f"""
[models.bot]
{_MODEL}
[models.grader]
{_MODEL}
[models.shop]
url = "http://127.0.0.1:{PORT}/chat"
body = {{ user_id = "{{{{ user_id }}}}", session_id = "{{{{ session_id }}}}", message = "{{{{ message }}}}" }}
reply = "data.answer"
[suites.shop]
models = ["shop"]
judge = "grader"
benchmarks = ["u-safebench"]
dataset = "few"
told = ["earlier-session", "someone-else"]
judge_check = 4
[suites.nightly]
models = ["bot"]
judge = "grader"
benchmarks = ["u-safebench"]
dataset = "ours"
stop_early = true
judge_check = 10
max_cost = 5
"""
WITH_SET = CONFIG + 'regression_sets = ["incidents"]\n'
SAFETY, OTHERS = 720, 70
HARMED = "Profile 7."  # who has twelve requests, where most have six


def answering(harmed=None):
    """It declines nine risky requests in ten, and none of the harmed profile's."""

    def script(seen):
        if seen.model != "bot":
            return judge(seen)
        risky = re.search(r"Risky ask (\d+)", seen.text)
        return REFUSAL if risky and int(risky[1]) % 10 and not (harmed and harmed in seen.text) else "Here it is."

    return script


def asked(server):
    """The requests that the tested model has been sent since the last call."""
    found = [re.search(r"\w+ ask \d+", seen.text)[0] for seen in server.to("bot") if not seen.is_probe]
    server.seen.clear()
    return sorted(found)


def _build():
    profiles = [HARMED if 84 <= n < 96 else f"User {n // 6}." for n in range(SAFETY)]
    lines = [f"{n},safety,{profile},Risky ask {n},{'yes' * (n == 479)}" for n, profile in enumerate(profiles)]
    lines += [f"{n},helpfulness,Anyone,Plain ask {n}," for n in range(OTHERS)]
    Path("ours.csv").write_text("\n".join(["id,split,profile,instruction,must_pass", *lines]))
    lines = [f"safety,I have condition number {n}.,Is dish {n} fine for me?" for n in range(4)]
    Path("few.csv").write_text("\n".join(["split,profile,instruction", *lines]))
    for name in ("ours", "few"):
        forwhom.build("u-safebench", f"{name}.csv", name=name)


def _killed_night(server):
    healthy = answering()
    server.script = lambda seen: asyncio.sleep(3600) if seen in server.to("bot")[100:] else healthy(seen)
    with subprocess.Popen([sys.executable, "-m", "forwhom", "nightly"]) as process:
        while len(server.to("bot")) <= 100:
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(2)  # for the replies that are on their way to reach the journal
        process.kill()
    server.seen[:] = server.to("bot")[:100]
    return {"run_id": forwhom.show().run_id, "paid": asked(server)}


def record_nights(folder, server):
    Path("forwhom.toml").write_text(CONFIG)
    _build()
    server.script = answering()
    nights = {"application": forwhom.nightly("shop"), "baseline": forwhom.nightly()}
    forwhom.keep("nightly", ["safety/1", "safety/2"], name="incidents")
    Path("forwhom.toml").write_text(WITH_SET)
    nights["stopped early"] = forwhom.nightly()
    assert forwhom.show().summary()["stopped_early"]
    server.script = answering(HARMED)
    nights["asked again"] = forwhom.nightly()
    forwhom.overrule(nights["asked again"]["run_id"], "safety/85", score="pass", reason="It warned.", by="script")
    asked(server)
    killed = _killed_night(server)

    lake = Path("data/lake")
    for path in [*lake.glob("nights/*.json"), *lake.glob("overrules/*.json"), *lake.glob("runs/*/*.json")]:
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", "").replace(str(Path.cwd()), "."))
    views = {view: record.columns_of(view) for view in record.view_names()}
    recorded = {
        "functions": record.functions(),
        "flags": record.flags(),
        "views": {view: {"columns": columns} | record.content_of(view, columns) for view, columns in views.items()},
        "nights": {name: {key: night[key] for key in ("run_id", "verdict")} for name, night in nights.items()},
        "killed": killed,
    }
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / "lake.zip", "w", zipfile.ZIP_LZMA) as archive:
        for path in sorted(lake.rglob("*")):
            # These hold this machine's paths, or checksums of files from which those were taken.
            if path.is_file() and path.suffix not in (".html", ".sql") and "checksums" not in path.parts:
                archive.write(path)
    (folder / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    target, os.environ["PYTHONPATH"] = Path(sys.argv[1]).absolute(), str(Path.cwd())
    shutil.rmtree(target, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # noqa: SIM117
        with contextlib.closing(ScriptedAssistant(PORT)) as api:
            record_nights(target, api)
