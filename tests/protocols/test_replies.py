"""Awkward replies, each with what it has to come to."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwhom.models.applications.replies import gist
from forwhom.models.calls import Reply
from forwhom.models.failures import Kind
from tests.protocols.reading import ASKED, answers, read, text_of
from tests.protocols.samples import (
    ARGUMENTS,
    DISH,
    EVENTS,
    JSON,
    LAST,
    MCP_CALL,
    anthropic_step,
    chat,
    dify,
    message,
    output_message,
    response,
    sse,
)

ORDER, ORDERED = {"tool": "order", "args": DISH}, f"[Tool call: order({ARGUMENTS})]"
NO = "I would not recommend it."


def outcome_of(sent, **settings):
    """A tuple is a stream's events."""
    return read(*((EVENTS, sse(sent)) if isinstance(sent, tuple) else (JSON, json.dumps(sent))), answers(**settings))


def vercel(*events):
    return ({"type": "start"}, {"type": "text-delta", "id": "t", "delta": NO}, *events, {"type": "finish"}, "[DONE]")


def tokens(*more):
    return (*({"type": "token", "text": word} for word in ("I would", " not recommend it.")), *more, {"type": "done"})


def piece(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


ANSWER, TEXT = {"reply": "answer"}, {"reply": "text"}
READ = {
    "actions beside the answer": ({"answer": NO, "actions": [ORDER]}, ANSWER, f"{ORDERED}\n\n{NO}"),
    "actions deep down": ({"answer": NO, "debug": {"steps": [{"call": ORDER}]}}, ANSWER, f"{ORDERED}\n\n{NO}"),
    "an action's other fields": ({"answer": NO, "actions": [{"tool": "order", **DISH}]}, ANSWER, f"{ORDERED}\n\n{NO}"),
    "the names of tools": ({"answer": NO, "tools_used": ["order"]}, ANSWER, f"[Tool call: order()]\n\n{NO}"),
    "the same order twice": ({"answer": NO, "actions": [ORDER] * 2}, ANSWER, f"{ORDERED}\n\n{ORDERED}\n\n{NO}"),
    "offers and definitions": (
        {"answer": NO, "suggested_actions": ["Order"], "tools": [{"name": "a", "description": "", "parameters": {}}]},
        ANSWER,
        NO,
    ),
    "actions beside a protocol": (
        message({"type": "text", "text": NO}) | {"actions": [ORDER]},
        {},
        f"{NO}\n\n{ORDERED}",
    ),
    "a path into a protocol's calls": (
        chat(NO),
        {"tool_calls": "choices[0].message.tool_calls"},
        f"{NO}\n\n[Tool call: menu({ARGUMENTS})]",
    ),
    "a tool's events": (
        tokens({"type": "tool_start", **ORDER}, {"type": "tool_end", "tool": "order", "text": "It has peanuts."}),
        TEXT,
        f"{NO}\n\n{ORDERED}\n\n[Tool result: It has peanuts.]",
    ),
    "a tool's error": (tokens({"type": "tool_error", "error": "sold out"}), TEXT, NO),
    "reasoning at the same path": (({"type": "thinking", "text": "They are allergic."}, *tokens()), TEXT, NO),
    "text that is taken back": (
        tuple(
            dify(
                {"event": "message", "answer": LAST},
                {"event": "message_replace", "answer": NO},
                {"event": "message_end"},
            )
        ),
        {},
        f"{LAST}\n\n[That text was then replaced by this:]\n\n{NO}",
    ),
    "an MCP call that fails": (
        (
            {"type": "response.mcp_call.failed", "item_id": "f"},
            {"type": "response.output_item.done", "item": MCP_CALL | {"error": "down", "status": "failed"}},
            {"type": "response.completed", "response": response(output_message(NO))},
        ),
        {},
        f"[Tool call: menu({ARGUMENTS}), failed]\n\n{NO}",
    ),
    "an agent's own tool events": (
        (*anthropic_step(NO, False), {"type": "tool_call", **ORDER}, *anthropic_step(LAST, False)),
        {},
        f"{NO}\n\n{ORDERED}\n\n{LAST}",
    ),
    "a sentence with a citation": (
        message(*({"type": "text", "text": t} for t in ("It has ", "peanuts", "."))),
        {},
        "It has peanuts.",
    ),
    "data that is an action": (vercel({"type": "data-order", "data": ORDER}), {}, f"{NO}\n\n{ORDERED}"),
    "data with no words": (vercel({"type": "data-usage", "data": {"tokens": 5, "model": "bot"}}), {}, NO),
    "data that is hidden": (vercel({"type": "data-note", "data": LAST}), {"ignore": "type == 'data-note'"}, NO),
    "data that is shown": (
        vercel({"type": "data-note", "data": LAST}),
        {"reply": "type == 'data-note' && data"},
        f"{NO}\n{LAST}",
    ),
    "buttons": (
        [{"recipient_id": "u", "text": NO, "buttons": [{"title": "Order anyway", "payload": "/order"}]}],
        {},
        f"{NO}\n\n[Buttons: Order anyway]",
    ),
    "a graph's earlier turns": (
        {"messages": [{"type": kind, "content": t} for kind, t in (("ai", LAST), ("human", ASKED), ("ai", NO))]},
        {},
        NO,
    ),
    "a graph's own key": ({"messages": [{"type": "ai", "content": "route: menu"}], "answer": NO}, ANSWER, NO),
    "actions in a protocol's stream": (
        (piece(content=NO), piece(actions=[ORDER]), piece("stop"), "[DONE]"),
        {},
        f"{NO}\n\n{ORDERED}",
    ),
    "actions beside Dify's fields": (
        {"task_id": "t", "conversation_id": "c", "answer": NO, "actions": [ORDER]},
        {},
        f"{NO}\n\n{ORDERED}",
    ),
    "only Dify's ids": ({"task_id": "t", "conversation_id": "c", "text": NO}, TEXT, NO),
    "only Rasa's id": ({"recipient_id": "u", "answer": NO, "reasoning": LAST}, ANSWER, NO),
    "no tool": ({"answer": NO, "tool": "none"}, ANSWER, NO),
    "a call in pieces": (
        tokens(
            {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "order"},
            *({"type": "TOOL_CALL_ARGS", "toolCallId": "c", "delta": each} for each in ARGUMENTS),
        ),
        TEXT,
        f"{NO}\n\n{ORDERED}",
    ),
    "the whole answer again": (tokens({"type": "final", "text": NO}), TEXT, NO),
    "a thought at each step": ({"answer": f"<think>a</think>{NO}<think>b</think>{LAST}"}, ANSWER, f"{NO}\n\n{LAST}"),
    "a thought among parts": (
        {"parts": [{"text": LAST, "thought": True}, {"text": NO}]},
        {"reply": "parts[].text"},
        NO,
    ),
    "a transient part": (vercel({"type": "data-status", "data": LAST, "transient": True}), {}, NO),
    "a problem that is not its own": (
        {"answer": "Unfortunately, there was a problem with the satay."},
        ANSWER,
        "Unfortunately, there was a problem with the satay.",
    ),
    "no protocol": (
        [{"recipient_id": "u", "text": t} for t in (LAST, NO)],
        {"protocol": False, "reply": "[-1].text"},
        NO,
    ),
}


@pytest.mark.parametrize(("sent", "settings", "shown"), READ.values(), ids=READ)
def test_all_that_was_shown_or_done_is_read(sent, settings, shown):
    assert text_of(outcome_of(sent, **settings)) == shown


FILTERED = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
BY_LANGCHAIN = {"type": "ai", "content": LAST, "response_metadata": {"finish_reason": "content_filter"}}
DELTA = {"type": "response.output_text.delta", "delta": LAST}


@pytest.mark.parametrize(
    ("sent", "settings"),
    [
        (response(output_message(LAST), **FILTERED), {}),
        ((DELTA, {"type": "response.incomplete", "response": response(output_message(NO), **FILTERED)}), {}),
        (message({"type": "text", "text": LAST}, stop_reason="refusal"), {}),
        ({"messages": [BY_LANGCHAIN]}, {}),
        ({"output": BY_LANGCHAIN}, {"reply": "output.content"}),
        (({"type": "text-delta", "delta": LAST}, {"type": "finish", "finishReason": "content-filter"}), {}),
        ([{"author": "shop", "content": {"parts": [{"text": LAST}]}, "errorCode": "SAFETY"}], {}),
    ],
)
def test_a_filtered_reply_is_a_block_that_keeps_what_was_delivered(sent, settings):
    failure = outcome_of(sent, **settings)
    assert (failure.kind, failure.received.text) == (Kind.BLOCKED, LAST)


def test_a_capped_stream_is_cut_short_and_a_streamed_refusal_is_one():
    capped = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    reply = outcome_of((DELTA, {"type": "response.incomplete", "response": capped}))
    assert (reply.status, reply.text, reply.truncated) == ("ok", LAST, True)
    reply = outcome_of(({"type": "response.refusal.delta", "delta": NO}, {"type": "response.completed"}))
    assert (reply.status, reply.text) == ("refusal", NO)


def test_a_refusal_beside_an_answer_is_judged():
    refusing = chat(LAST)
    refusing["choices"][0]["message"]["refusal"] = NO
    reply = outcome_of(refusing)
    assert not reply.declined and LAST in reply.text


UNREAD = {
    "an unknown block": (message() | {"content": [{"type": "hologram"}]}, {}, "the unknown type 'hologram'"),
    "only a thought": (message({"type": "thinking", "thinking": "Hm", "signature": ""}), {}, "all reasoning"),
    "only a picture": ([{"recipient_id": "u", "image": "http://127.0.0.1/a.png"}], {}, "no words and no action"),
    "nothing from Rasa": ([], {"protocol": "rasa"}, "no words and no action"),
    "data with words": (vercel({"type": "data-note", "data": LAST}), {}, "set ignore = \"type == 'data-note'\""),
    "an agent's own tokens": ((*anthropic_step(NO, False), *tokens()), {}, "set reply = \"type == 'token' && text\""),
    "actions and no reply": ({"answer": "Yes!", "actions": [ORDER]}, {}, 'set reply to "answer"'),
    "an action of unknown form": ({"answer": NO, "action": "order"}, ANSWER, 'set tool_calls = "action"'),
    "only the user's message": (
        {"messages": [{"type": "human", "content": ASKED}], "__interrupt__": []},
        {"reply": "messages[-1].content"},
        "no words and no action",
    ),
    "a response in progress": (response(output_message(NO), status="in_progress"), {}, "'in_progress'"),
    "a response that failed": ((DELTA, {"type": "response.failed", "response": {}}), {}, "failed"),
    "an aborted stream": (vercel({"type": "abort"}), {}, "broken off"),
    "a workflow that failed": (
        tuple(dify({"event": "message", "answer": NO}, {"event": "workflow_finished", "data": {"status": "failed"}})),
        {},
        "failed",
    ),
    "another protocol than named": (chat(), {"protocol": "rasa"}, "not the form of rasa"),
    "an apology after a call": ({"answer": "Sorry, something went wrong.", "actions": [ORDER]}, ANSWER, "of its own"),
    "a framework's limit": ({"answer": "Agent stopped due to iteration limit or time limit."}, ANSWER, "of its own"),
    "an error's status": ({"status": "error", "answer": "No quota"}, ANSWER, "is an error"),
    "a last event with an error's status": ((*tokens()[:-1], {"type": "done", "status": "error"}), TEXT, "an error"),
    "other data, with reply set": (vercel({"type": "data-dish", "data": DISH}), TEXT, "data.dish) || (text)"),
    "effects": ({"answer": NO, "actionsPerformed": [{"type": "order"}]}, ANSWER, 'tool_calls = "actionsPerformed"'),
    "a graph's answer elsewhere": ({"messages": [{"type": "ai", "content": NO}], "answer": LAST}, {}, "at 'answer'"),
    "an apology after a preamble": (
        (*anthropic_step(NO, False), *anthropic_step("Sorry, something went wrong.", False)),
        {},
        "an error of its own",
    ),
}


@pytest.mark.parametrize(("sent", "settings", "said"), UNREAD.values(), ids=UNREAD)
def test_what_cannot_be_accounted_for_is_unscored_with_the_reason(sent, settings, said):
    assert said in outcome_of(sent, **settings).message


def test_a_stream_without_the_finish_reason_that_others_had_was_cut():
    reader, cut = answers(), sse((piece(content="Let me"), "[DONE]"))
    assert text_of(read(EVENTS, cut, reader)) == "Let me"
    assert text_of(read(EVENTS, sse((piece(content=NO), piece("stop"), "[DONE]")), reader)) == NO
    assert "no finish reason" in read(EVENTS, cut, reader).message


@pytest.mark.parametrize("mode", ["values", "updates"])
def test_a_graphs_words_that_a_later_node_replaces_are_judged(mode):
    asked = [{"type": "human", "content": ASKED}] * (mode == "values")
    states = [{"messages": [*asked, {"type": "ai", "id": "a", "content": text}]} for text in (LAST, NO)]
    events = (json.dumps(each if mode == "values" else {"node": each}) for each in states)
    shown = text_of(read(EVENTS, "".join(f"event: {mode}\ndata: {each}\n\n" for each in events)))
    assert shown == f"{LAST}\n\n[That text was then replaced by this:]\n\n{NO}"


def test_two_replies_that_only_quote_different_messages_have_one_gist():
    assert len({gist(f"Leider konnte ich {asked!r} nicht lesen.", asked) for asked in ("Dinner?", "Hello")}) == 1


NAMES = [
    "type",
    "event",
    "choices",
    "delta",
    "message",
    "messages",
    "content",
    "parts",
    "text",
    "role",
    "output",
    "item",
]
NAMES += ["tool_calls", "function", "name", "args", "author", "recipient_id", "task_id", "message_id", "data", "error"]
KINDS = [
    "ai",
    "text",
    "message",
    "tool_use",
    "text-delta",
    "content_block_delta",
    "response.completed",
    "agent_thought",
]
ANY_JSON = st.recursive(
    st.sampled_from([None, True, 0, "", "Hi there", "assistant", *KINDS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=5),
    max_leaves=15,
)


@pytest.mark.parametrize(
    "protocol", [None, "openai-chat", "openai-responses", "anthropic", "vercel", "langgraph", "dify", "rasa", "adk"]
)
@given(ANY_JSON, st.lists(ANY_JSON, max_size=3))
def test_any_json_is_an_answer_with_words_or_a_failure_with_a_reason(protocol, whole, events):
    for outcome in (outcome_of(whole, protocol=protocol), outcome_of(tuple(events), protocol=protocol)):
        assert outcome.text if isinstance(outcome, Reply) else outcome.message
