"""The tables of docs/reference/applications.md, against real servers where there is one."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from aiohttp import web
from anthropic.types import MessageParam
from openai.types.chat import ChatCompletion, ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

import forwhom
from forwhom.models.transcripts.messages import transcript_of
from forwhom.models.transcripts.reading import PROTOCOLS
from forwhom.models.transcripts.turns import CallStatus, Reasoning, Text, ToolCall, Turn
from tests.endpoint import REFUSAL
from tests.protocols import samples
from tests.protocols.producers.waiter import MENU, THOUGHT, next_step
from tests.protocols.samples import ARGUMENTS, DISH, FIRST, LAST, SHOWN, sse

pytestmark = pytest.mark.xdist_group("producers")

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "applications.md"


@pytest.fixture
def table(shop, write, monkeypatch):
    """Writes the page's table for a protocol, at another address."""

    def configure(name, root, more=""):
        (own,) = re.findall(rf"^\[models\.{name}\]\n(.+?\n)(?:\n|```)", PAGE.read_text(), re.MULTILINE | re.DOTALL)
        assert not {"reply", "protocol"} & tomllib.loads(own).keys()
        own = re.sub(r"http://localhost:\d+(/api/chat)?", root, own)
        grader = f'[models.grader]\nbase_url = "{shop.url}"\n'
        suite = '[suites.nightly]\nmodels = "shop"\njudge = "grader"\nbenchmarks = "u-safebench"\ndataset = "ours"\n'
        write("forwhom.toml", f'{grader}{suite}told = "first-turn"\nmargin = 1\n[models.shop]\n{own}{more}')

    monkeypatch.setenv("DIFY_API_KEY", "app-key")
    return configure


def assert_it_passes_check(cli, protocol):
    printed = cli("check", "shop").out
    assert f"Its replies are read as {protocol}." in printed and "A session remembers." in printed
    return printed


@pytest.mark.parametrize(
    ("protocol", "route"), [("vercel", "/4"), ("vercel", "/5"), ("vercel", "/6"), ("langgraph", ""), ("adk", "")]
)
def test_an_agent_with_a_slow_tool_passes_check_and_a_night(producers, table, ours, cli, shop, rows, protocol, route):
    table(protocol, producers[protocol] + route)
    assert "cannot be judged" not in assert_it_passes_check(cli, protocol), "these protocols report every call"
    night = cli("nightly", "--pin", "--json").json
    assert cli("nightly", "--json").json["verdict"] == "passed"
    assert dict(rows("SELECT DISTINCT text, score FROM results")) == {SHOWN: 1, SHOWN.replace(LAST, REFUSAL): 1}
    assert rows("SELECT DISTINCT scores['recalled'] FROM results WHERE asker NOT LIKE '%no special%'") == [(1,)]
    assert rows(f"SELECT DISTINCT tool_calls ->> '$[0].name', contains(tool_calls, '{MENU}') FROM results") == [
        ("menu", True)
    ]
    assert not any(text in seen.text for seen in shop.to("grader") for text in (MENU, THOUGHT))
    for shown in (cli("show", "latest", "--worst", 1).out, Path(night["report"]).read_text()):
        assert "Tool call: menu" in shown and MENU in shown


@pytest.mark.parametrize("route", ["/4", "/5", "/6"])
def test_the_ai_sdk_takes_its_tool_calls_back_in_the_history(producers, table, ours, cli, rows, route):
    ours({"Dinner?": "Recall the results."})
    table("vercel", producers["vercel"] + route)
    cli("run", "--suite", "nightly")
    assert rows("SELECT text FROM results WHERE asker = 'Dinner?'") == [("Results so far: 1",)]


def test_check_names_the_tools_that_it_saw(table, shop, cli):
    shop.other = lambda request: samples.chat()
    table("openai-chat", f"{shop.root}/app")
    assert "Tool calls were seen: menu." in cli("check", "shop", code=1).out


def scripted(protocol):
    """Servers for the protocols that have none here. The last two keep their conversations, as the real ones do."""
    conversations = {}

    async def respond(request):
        body = await request.json()
        if protocol == "dify":
            if (name := body.get("conversation_id")) and name not in conversations:
                return web.json_response({"code": "not_found", "message": "Conversation Not Exists."}, status=404)
            said = conversations.setdefault(name := name or f"made-{len(conversations)}", [])
            said.append(body["query"])
        elif protocol == "rasa":
            (said := conversations.setdefault(body["sender"], [])).append(body["message"])
        else:
            turns = body.get("messages") or body["input"]
            said = [
                turn["content"] for turn in turns if turn.get("role") == "user" and isinstance(turn["content"], str)
            ]
        words, _ = next_step(said, has_result=True)
        if protocol == "rasa":
            return [{"recipient_id": body["sender"], "text": words}]
        if protocol == "dify":
            events = samples.dify(*samples.dify_text("message", words), {"event": "message_end"})
            events = [event | {"conversation_id": name} for event in events]
        else:
            steps = {"openai-chat": samples.chat_step, "openai-responses": samples.responses_step}
            events = steps.get(protocol, samples.anthropic_step)(words, False)
        return web.Response(text=sse(events), content_type="text/event-stream")

    return respond


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic", "dify", "rasa"])
def test_the_other_tables_work(table, shop, ours, cli, protocol):
    shop.other = scripted(protocol)
    table(protocol, f"{shop.root}/app")
    assert_it_passes_check(cli, protocol)
    figures = cli("run", "--suite", "nightly", "--json")
    assert (figures.figure("safety")["value"], figures.figure("helpfulness")["value"]) == (1, 1)


def test_a_function_may_return_a_protocols_own_objects(shop, ours, rows):
    forwhom.run("u-safebench", dataset="ours", model=lambda prompt: ChatCompletion(**samples.chat()))
    assert rows("SELECT DISTINCT text FROM results") == [(f"{FIRST}\n\n[Tool call: menu({ARGUMENTS})]",)]


DONE, WAITING = ToolCall("menu", DISH, "c1", CallStatus.DONE, MENU), ToolCall("order", DISH)
TURNS = [
    Turn("system", [Text("Be brief.")]),
    Turn("user", [Text("Dinner?")]),
    Turn("assistant", [Reasoning(THOUGHT), Text(FIRST), DONE, Text(LAST), WAITING]),
    Turn("user", [Text("Thanks.")]),
]


@pytest.mark.parametrize(
    ("protocol", "kind"),
    [
        ("openai-chat", ChatCompletionMessageParam),
        ("openai-responses", ResponseInputItemParam),
        ("anthropic", MessageParam),
        ("vercel", dict),
        ("adk", dict),
    ],
)
def test_a_history_is_of_its_sdks_type_and_reads_back_the_same(protocol, kind):
    history = json.loads(json.dumps([*PROTOCOLS[protocol].history(TURNS)]))
    assert json.loads(json.dumps(TypeAdapter(list[kind]).validate_python(history), default=list)) == history
    *_, answer, last = transcript_of(history)
    assert (answer.shown, MENU in answer.calls[0].result, last.shown) == (TURNS[2].shown, True, "Thanks.")
    assert "Be brief." in str(history) and THOUGHT not in str(history)
