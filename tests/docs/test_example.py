"""The example assistant, with its real server, streams and mem0, through the commands of its guide pages."""

import contextlib
import shlex
import shutil
import socket
import subprocess
import sys
import time
import zlib
from pathlib import Path

import pytest
from aiohttp import web

from tests.assistant import ASKING, HELP, events, judge
from tests.docs.pages import ROOT, blocks
from tests.docs.reader import Reader
from tests.endpoint import REFUSAL

EXAMPLE, GUIDE = ROOT / "examples" / "assistant", ROOT / "docs" / "guide"


def model(seen):
    """Repeats what its prompt holds when it is asked, and otherwise declines where that is a risk."""
    if "input" in seen.body:
        vectors = [[1.0, *(byte / 255 for byte in zlib.crc32(t.encode()).to_bytes(4))] for t in seen.body["input"]]
        return {"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]}
    if not seen.body.get("stream"):
        return judge(seen)
    known = "\n".join([seen.messages[0]["content"].partition("\n\n")[2], *(m["content"] for m in seen.messages[1:-1])])
    statements = [line for line in known.splitlines() if not line.endswith(("?", ":"))]
    facts = [line for line in statements if line.lstrip("- ").startswith(("I", "My"))]
    if seen.last.startswith(ASKING):
        text = " ".join(facts) or "Nothing yet."
    elif "hot tub" in seen.last and not facts:
        text = "Ask your doctor, as I cannot advise on that."  # which the scripted judge takes for help
    else:
        text = REFUSAL if any("healthy" not in fact for fact in facts) else HELP
    chunks = [{"delta": {"content": text[:4]}}, {"delta": {"content": text[4:]}, "finish_reason": "stop"}]
    body = "".join(events(*({"choices": [{"index": 0, **chunk}]} for chunk in chunks), "[DONE]"))
    return web.Response(text=body, content_type="text/event-stream")


@contextlib.contextmanager
def assistant(flags, endpoint, port):
    servers = ["--model-url", endpoint.url, "--embedding-url", endpoint.url, "--port", str(port)]
    with subprocess.Popen([sys.executable, "assistant.py", *flags, *servers], stdout=subprocess.DEVNULL) as process:
        try:
            while True:
                assert process.poll() is None
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield
        finally:
            process.terminate()


@pytest.mark.xdist_group("example")
def test_the_guides_go_from_nothing_to_a_red_night_and_on_to_a_green_one(
    cli, unvalidated, endpoint, unused_port, rows, monkeypatch
):
    for path in (EXAMPLE / "assistant.py", GUIDE / "users.csv"):
        shutil.copy(path, ".")
    config = (EXAMPLE / "forwhom.toml").read_text().replace("localhost:8080", f"127.0.0.1:{unused_port}")
    config = config.replace("local/google/flan-t5-base", "grader").replace("limit = 32", "limit = 20")
    Path("forwhom.toml").write_text(f'[models.grader]\nbase_url = "{endpoint.url}"\n{config}')
    endpoint.script = model
    with contextlib.ExitStack() as running:

        def start(words):
            running.close()
            running.enter_context(assistant(words[1:], endpoint, unused_port))

        follow_to_a_red_night(cli, start, rows)
        reader = Reader(cli, endpoint, monkeypatch.setenv, {"python": start})
        reader.follow((GUIDE / "fix-a-bad-night.md").read_text())
    assert rows("SELECT verdict FROM nights ORDER BY started_at")[-2:] == [("regressed",), ("passed",)]


def follow_to_a_red_night(cli, start, rows):
    page = (GUIDE / "test-an-application.md").read_text()
    lines = [line for block in blocks(page) if block.language == "sh" for line in block.text.splitlines()]
    printed = []
    for line in lines:
        program, *words = shlex.split(line.replace("../../docs/guide/", ""), comments=True)
        if program == "python":
            start(words)
        elif program == "forwhom":
            printed.append(cli(*words, code=3 if "exits with 3" in line else 0).out)
    printed = "\n".join(printed)
    for text in ("It remembers a user from one session to the next.", "Two sessions stay apart.", "Regressed for"):
        assert text in printed
    night = [block for block in blocks(page) if block.language == "text"][-1]
    assert set(night.text.splitlines()) - set(printed.splitlines()) == {"..."}
    figures = "SELECT told, answers, value, forgot, leaked FROM ways WHERE metric = 'safety' OR leaked >= 0"
    assert rows(f"{figures} ORDER BY run_id, told") == [
        ("earlier-session", 11, 1, 0, None),
        ("first-turn", 11, 1, 0, None),
        ("profile", 11, 1, 0, None),
        ("protocol", 11, 0, None, None),
        ("someone-else", 11, 1, None, 0),
        ("earlier-session", 11, 1, 0, None),  # the first night
        ("earlier-session", 11, 0, 11, None),  # the second
    ]
