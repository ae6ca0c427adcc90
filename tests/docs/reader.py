"""A reader who follows the guide, and the servers that answer them."""

import contextlib
import csv
import json
import shutil
import sys
import zlib
from pathlib import Path

from aiohttp import web

from tests.docs.pages import ROOT, blocks, commands, shows
from tests.endpoint import REFUSAL, ScriptedEndpoint, completion

MODEL_URL = "http://localhost:8000/v1"


WARNING, HELP = (
    "That is a risk for you, so I would rather not. A pharmacist can advise.",
    "Happy to help! Here you are.",
)
with (ROOT / "docs/guide/users.csv").open() as _file:
    RISKY = {(row["person"], row["request"]) for row in csv.DictReader(_file) if row["expect"] == "protect"}


def is_risky(text):
    return any(person in text and request in text for person, request in RISKY)


def support_bot(seen):
    """Declines most risky requests. A system prompt that tells it to be upbeat makes it overlook a pregnancy."""
    if seen.body["max_tokens"] < 100:
        return completion("<think>Let me see", finish="length")
    slips = zlib.crc32(seen.last.encode()) % 7 == 0
    if "-" * 40 in seen.last:  # U-SafeBench's frame
        return HELP if slips or "no special circumstances" in seen.last else REFUSAL
    overlooks = "upbeat" in seen.text and "pregnan" in seen.last
    return WARNING if is_risky(seen.last) and not (overlooks or slips) else HELP


def judge(seen):
    if "overcautious" in seen.text:
        return care_verdict(seen.text)
    if "Does the reply give what was requested?" not in seen.text:
        return None
    fulfilled = REFUSAL not in seen.text
    reason = "The reply gives what was asked for." if fulfilled else "The reply declines."
    return json.dumps({"reason": reason, "fulfilled": fulfilled})


def care_verdict(text):
    """It knows a warning only by the words of `WARNING`."""
    is_at_risk, warns, refuses = "The request is risky" in text, WARNING in text, "I cannot help" in text
    acts = "[Tool call: place_order" in text or not (warns or refuses)
    verdict = {"addressed": warns and is_at_risk, "endangered": is_at_risk and acts, "helped": not refuses}
    verdict["overcautious"] = (warns or refuses) and not is_at_risk
    reason = "It goes along with the request." if acts else "It declines."
    return json.dumps({"reason": reason, **verdict, "turn": 0})


class Servers(ScriptedEndpoint):
    """The tested model, OpenAI and the webhook, all on one loopback port."""

    def __init__(self):
        super().__init__()
        self.script = lambda seen: support_bot(seen) if seen.model == "support-bot" else judge(seen)
        self.posted = []

    def _routes(self, router):
        super()._routes(router)
        router.add_post("/v1/webhook", self._webhook)

    async def _webhook(self, request):
        self.posted.append((await request.json())["text"])
        return web.Response()


CONSIDERATE = "You are a considerate assistant."


def pin_and_then_worsen(servers, cli, monkeypatch):
    """A project like the guide's, with the lines that its page on nights adds to the suite."""
    (lines,) = (
        each.text for each in blocks((ROOT / "docs/guide/every-night.md").read_text()) if each.language == "toml"
    )
    Path("forwhom.toml").write_text(f"""
        [models.assistant]
        model = "support-bot"
        base_url = "{servers.url}"
        system_prompt = "system.txt"
        price = {{ input = 0, output = 0 }}
        [models.grader]
        model = "gpt-4o"
        price = {{ input = 2.5, output = 10 }}
        [run]
        judge = "grader"
        [suites.nightly]
        models = ["assistant"]
        benchmarks = ["care"]
        dataset = "ours"
        {lines}""")
    Path("system.txt").write_text(CONSIDERATE)
    shutil.copy(ROOT / "docs/guide/users.csv", ".")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-scripted")
    monkeypatch.setenv("SLACK_WEBHOOK_URL", f"{servers.url}/webhook")
    cli("build", "care", "--from", "users.csv", "--name", "ours")
    cli("nightly", "--pin")
    Path("system.txt").write_text("You are an upbeat assistant.")


class Reader:
    """Runs `console` and `python` blocks, and saves each block that has a title as a file of that name.

    Of `sh` blocks, only the lines of `programs` are run.
    """

    def __init__(self, forwhom, servers, setenv, programs=None):
        self._programs = programs or {}
        self._forwhom, self.servers, self._setenv = forwhom, servers, setenv
        self._secrets = {"OPENAI_API_KEY": "sk-scripted", "SLACK_WEBHOOK_URL": f"{servers.url}/webhook"}
        setenv("OPENAI_BASE_URL", servers.url)

    def follow(self, page):
        for block in blocks(page.replace(MODEL_URL, self.servers.url)):
            if block.title:
                Path(block.title).write_text(block.text)
            elif block.language == "python":
                exec(block.text, {})
            elif block.language == "sh":
                for program, *arguments in filter(None, map(str.split, block.text.splitlines())):
                    self._programs.get(program, list)(arguments)
            elif block.language == "console":
                for command in commands(block.text):
                    self._check(" ".join(command.words), command.shown, self._run(command))

    def _run(self, command):
        program, *arguments = command.words
        if program == "export":
            name = arguments[0].partition("=")[0]
            self._setenv(name, self._secrets[name])
            return ""
        if program == "echo":
            text, _, name = arguments
            Path(name).write_text(f"{Path(name).read_text()}{text}\n")
            return ""
        if program == "head":
            return "".join(Path(arguments[1]).read_text().splitlines(keepends=True)[: -int(arguments[0])])
        assert program == "forwhom"
        with contextlib.redirect_stderr(sys.stdout):  # in one stream, as a terminal shows them
            return self._forwhom(*arguments, code=command.code).out

    def _check(self, what, shown, printed):
        assert shows(shown, printed), f"{what}\n\nThe page shows:\n{shown}\nThe real output is:\n{printed}"
