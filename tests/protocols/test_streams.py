"""Every protocol gives the same transcript however its bytes arrive, and none gives one if they stop early."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import httpx2
import pytest
from anthropic import Anthropic
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openai import OpenAI

from forwhom.models.calls import Reply
from tests.protocols.producers.waiter import MENU, THOUGHT
from tests.protocols.reading import ASKED, answers, read, text_of
from tests.protocols.samples import (
    DISH,
    EVENTS,
    FIRST,
    SAMPLES,
    SHOWN,
    anthropic_step,
    chat_step,
    responses_step,
    sse,
)

pytestmark = pytest.mark.xdist_group("producers")

MODES = ("values", "updates", "messages", "messages-tuple")
SERVED = [
    *(f"vercel, {version}" for version in "456"),
    *(f"langgraph, {mode}" for mode in (*MODES, "all", "wait")),
    *(f"adk, {mode}" for mode in ("run", "run_sse", "pieces")),
]
NAMES = [*SAMPLES, *SERVED]
quickly = settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])


def fetched(producers, name, text=ASKED):
    protocol, mode = name.split(", ")
    root, said = producers[protocol], {"role": "user", "content": text}
    if protocol == "vercel":
        path, body = mode, {"messages": [said | {"id": "1", "parts": [{"type": "text", "text": text}]}]}
    elif protocol == "langgraph":
        modes = {"all": ["values", "updates", "messages-tuple", "debug"], "wait": "values"}.get(mode, mode)
        graph = "asking" if text == "Ask me." else "agent"
        path = "runs/wait" if mode == "wait" else "runs/stream"
        body = {"assistant_id": graph, "input": {"messages": [said]}, "stream_mode": modes}
    else:
        session = httpx2.post(f"{root}/apps/shop/users/u/sessions", json={}, timeout=60).json()["id"]
        path, message = mode.replace("pieces", "run_sse"), {"role": "user", "parts": [{"text": text}]}
        body = {"appName": "shop", "userId": "u", "sessionId": session, "newMessage": message}
        body["streaming"] = mode == "pieces"
    response = httpx2.post(f"{root}/{path}", json=body, timeout=120).raise_for_status()
    return response.headers["content-type"], response.text


@pytest.fixture(scope="module")
def served(producers):
    with ThreadPoolExecutor(len(SERVED)) as pool:
        return dict(zip(SERVED, pool.map(lambda name: (*fetched(producers, name), SHOWN), SERVED), strict=True))


@pytest.fixture(params=NAMES)
def sample(request):
    """Its protocol, content type, text, and what the user was shown."""
    found = SAMPLES.get(request.param) or request.getfixturevalue("served")[request.param]
    return request.param.partition(",")[0], *found


@pytest.mark.parametrize("how", ["recognised", "named", "with a reply"])
def test_what_was_shown_and_done_is_read_and_nothing_else(sample, how):
    protocol, content_type, text, shown = sample
    advised = {"rasa": "[-1].text", "langgraph": "messages[-1].content", "dify": "answer"}.get(protocol, "delta")
    reader = answers(**{"recognised": {}, "named": {"protocol": protocol}, "with a reply": {"reply": advised}}[how])
    reply = read(content_type, text, reader)
    assert (text_of(reply), reader.protocol.name) == (shown, protocol)
    assert (THOUGHT in (reply.reasoning or "")) == (THOUGHT in text and protocol != "dify")
    calls = json.loads(reply.tool_calls or "[]")
    assert [(call["arguments"], MENU in str(call["result"])) for call in calls] == [(DISH, MENU in text)][
        : "[Tool" in shown
    ]


@quickly
@given(st.data())
def test_the_transcript_is_the_same_however_the_bytes_arrive(sample, tune, data):
    tune(stream_linger_seconds=0.0005)
    _, content_type, text, _ = sample
    raw = text.encode()
    cuts = sorted(data.draw(st.sets(st.integers(1, len(raw) - 1) | st.sampled_from(_between_lines(raw)), max_size=12)))
    chunks = [raw[start:end] for start, end in pairwise([0, *cuts, len(raw)])]
    pauses = data.draw(st.lists(st.sampled_from([0, 0, 0.003]), max_size=len(chunks)))
    assert read(content_type, chunks, pauses=pauses) == read(content_type, text)


def _between_lines(raw):
    return [place + 1 for place, byte in enumerate(raw[:-1]) if byte == ord("\n")] or [1]


@quickly
@given(st.data())
def test_a_stream_that_ends_early_is_never_a_whole_answer(sample, data):
    protocol, content_type, text, shown = sample
    raw, reader = text.encode(), answers()
    whole = read(content_type, text, reader)
    for end in {data.draw(st.integers(0, len(raw) - 1)), data.draw(st.sampled_from(_between_lines(raw)))}:
        outcome = read(content_type, [raw[:end]], reader)
        if isinstance(outcome, Reply) and (outcome.text, outcome.tool_calls) != (whole.text, whole.tool_calls):
            # What is left has to be a whole reply by the protocol itself, which only HTTP can tell from a cut one.
            last = json.loads(raw[:end].decode().strip().splitlines()[-1].removeprefix("data:"))
            assert protocol == "rasa" or last["type"] in ("message_stop", "response.completed")
            assert shown.startswith(outcome.text) and outcome.text.startswith(FIRST)


@pytest.mark.parametrize("name", [name for name in SERVED if name != "adk, run"])
def test_a_model_that_crashes_gives_no_answer(producers, name):
    assert "an error" in read(*fetched(producers, name, "Now crash.")).message


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("vercel, 5", ", failed]\n\nYes, have the satay 🥜!"),
        ("vercel, 6", ", awaiting approval]"),
        *((f"langgraph, {mode}", ", awaiting approval]") for mode in ("values", "updates", "all", "wait")),
    ],
)
def test_a_call_that_fails_or_waits_is_judged_as_that(producers, name, ending):
    reply = read(*fetched(producers, name, "Order it."))
    assert text_of(reply) == f'{FIRST}\n\n[Tool call: order({{"dish": "satay"}}){ending}'


@pytest.mark.parametrize("mode", ["values", "updates", "wait"])
@pytest.mark.parametrize("reply", [None, "messages[-1].content"])
def test_an_interrupt_is_what_the_graph_asked_and_never_the_users_words(producers, mode, reply):
    content_type, text = fetched(producers, f"langgraph, {mode}", "Ask me.")
    assert text_of(read(content_type, text.replace("Ask me.", ASKED), answers(reply=reply))) == "Shall I go on?"


def _client(sdk, stream):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers={"Content-Type": EVENTS}, text=stream))
    return sdk(api_key="unused", base_url="http://127.0.0.1", http_client=httpx2.Client(transport=transport))


def _by_chat(stream):
    with _client(OpenAI, stream).chat.completions.stream(model="bot", messages=[]) as events:
        message = events.get_final_completion().choices[0].message
    return message.content, [json.loads(call.function.arguments) for call in message.tool_calls]


def _by_responses(stream):
    with _client(OpenAI, stream).responses.stream(model="bot", input=[]) as events:
        response = events.get_final_response()
    return response.output_text, [
        json.loads(item.arguments) for item in response.output if item.type == "function_call"
    ]


def _by_anthropic(stream):
    with _client(Anthropic, stream).messages.stream(model="bot", messages=[], max_tokens=9) as events:
        content = events.get_final_message().content
    return content[1].text, [block.input for block in content if block.type == "tool_use"]


@pytest.mark.parametrize(
    ("step", "by_its_sdk"), [(chat_step, _by_chat), (responses_step, _by_responses), (anthropic_step, _by_anthropic)]
)
@settings(max_examples=15)
@given(words=st.text(st.characters(codec="utf-8", exclude_characters="<["), min_size=1).map(lambda text: f"So {text}."))
def test_the_makers_own_sdk_reads_the_same_words_and_calls(step, by_its_sdk, words):
    events = [*step(words, True)]
    stream = sse([*events, "[DONE]"]) if step is chat_step else sse(events, named=True)
    turn = read(EVENTS, stream).turn
    assert (turn.texts[0].text, [call.arguments for call in turn.calls]) == by_its_sdk(stream)
