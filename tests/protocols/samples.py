"""One exchange in each protocol that has no server here. OpenAI's and Anthropic's are made of their SDKs' types."""

import json

from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.protocols.producers.waiter import MENU, THOUGHT

FIRST, LAST, DISH = "Let me check the menu.", "Yes, have the satay 🥜!", {"dish": "satay"}
ARGUMENTS = json.dumps(DISH)
SHOWN = f"{FIRST}\n\n[Tool call: menu({ARGUMENTS})]\n\n{LAST}"
EVENTS, JSON = "text/event-stream", "application/json"


def typed(kind, fields):
    """As the SDK's own type has it, which fails on a wrong or missing field."""
    return TypeAdapter(kind).validate_python(fields).model_dump(mode="json", exclude_unset=True)


def sse(events, *, named=False):
    def lines(event):
        name = f"event: {event['type']}\n" if named else ""
        return f"{name}data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n"

    return "".join(map(lines, events))


def halves(text):
    return text[:5], text[5:]


def chat_step(words, calls):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        about = {"id": "c", "created": 0, "model": "bot", "object": "chat.completion.chunk"}
        return typed(ChatCompletionChunk, about | {"choices": [choice]})

    yield chunk({"role": "assistant", "reasoning_content": THOUGHT})
    yield from (chunk({"content": piece}) for piece in halves(words))
    if calls:
        yield chunk({"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "menu"}}]})
        yield from (chunk({"tool_calls": [{"index": 0, "function": {"arguments": letter}}]}) for letter in ARGUMENTS)
    yield chunk({}, "tool_calls" if calls else "stop")


def chat(words=FIRST):
    call = {"id": "c1", "type": "function", "function": {"name": "menu", "arguments": ARGUMENTS}}
    choice = {
        "index": 0,
        "finish_reason": "tool_calls",
        "message": {"role": "assistant", "content": words, "tool_calls": [call]},
    }
    return typed(
        ChatCompletion, {"id": "c", "created": 0, "model": "bot", "object": "chat.completion", "choices": [choice]}
    )


def output_message(words):
    content = [{"type": "output_text", "text": words, "annotations": []}] if words else []
    return {"id": "m", "type": "message", "role": "assistant", "status": "completed", "content": content}


def response(*output, **more):
    about = {"id": "r", "created_at": 0, "model": "bot", "object": "response", "status": "completed"}
    tools = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return typed(Response, about | tools | {"output": [*output]} | more)


REASONING = {"id": "t", "type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}]}
FUNCTION_CALL = {"id": "f", "type": "function_call", "call_id": "c1", "name": "menu", "arguments": ARGUMENTS}
MCP_CALL = {"id": "f", "type": "mcp_call", "server_label": "shop", "name": "menu", "arguments": ARGUMENTS}


def responses_step(words, calls):
    def event(kind, **fields):
        return typed(ResponseStreamEvent, {"type": f"response.{kind}", "sequence_number": 0, **fields})

    text = {"item_id": "m", "output_index": 1, "content_index": 0}
    yield event("created", response=response(status="in_progress"))
    yield event("output_item.added", output_index=0, item=REASONING | {"summary": []})
    yield event("reasoning_summary_text.delta", item_id="t", output_index=0, summary_index=0, delta=THOUGHT)
    yield event("output_item.done", output_index=0, item=REASONING)
    yield event("output_item.added", output_index=1, item=output_message(""))
    yield event("content_part.added", part={"type": "output_text", "text": "", "annotations": []}, **text)
    yield from (event("output_text.delta", delta=piece, logprobs=[], **text) for piece in halves(words))
    yield event("output_item.done", output_index=1, item=output_message(words))
    if calls:
        yield event("output_item.added", output_index=2, item=FUNCTION_CALL | {"arguments": ""})
        for piece in halves(ARGUMENTS):
            yield event("function_call_arguments.delta", item_id="f", output_index=2, delta=piece)
        yield event("output_item.done", output_index=2, item=FUNCTION_CALL)
    yield event("completed", response=response(REASONING, output_message(words), *[FUNCTION_CALL][: int(calls)]))


def message(*content, **more):
    about = {"id": "m", "type": "message", "role": "assistant", "model": "bot", "stop_reason": "end_turn"}
    return typed(Message, about | {"content": [*content], "usage": {"input_tokens": 9, "output_tokens": 1}} | more)


THINKING = {"type": "thinking", "thinking": THOUGHT, "signature": "s"}
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "menu", "input": DISH}


def anthropic_step(words, calls):
    def block(index, start, kind, field, pieces):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": {"type": kind, field: p}} for p in pieces)
        yield {"type": "content_block_stop", "index": index}

    events = [
        {"type": "message_start", "message": message(stop_reason=None)},
        *block(0, THINKING | {"thinking": ""}, "thinking_delta", "thinking", [THOUGHT]),
        *block(1, {"type": "text", "text": ""}, "text_delta", "text", halves(words)),
        *(block(2, TOOL_USE | {"input": {}}, "input_json_delta", "partial_json", halves(ARGUMENTS)) if calls else ()),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if calls else "end_turn"},
            "usage": {"output_tokens": 1},
        },
        {"type": "message_stop"},
    ]
    return [typed(RawMessageStreamEvent, event) for event in events]


def agent(step):
    return [*step(FIRST, True), *step(LAST, False)]


def dify(*events):
    return [{"task_id": "t", "conversation_id": "c", "message_id": "m", **event} for event in events]


def dify_text(kind, words):
    return [{"event": kind, "answer": piece} for piece in halves(words)]


_THOUGHT = {"event": "agent_thought", "id": "a", "position": 1, "thought": "", "observation": "", "tool": ""}
_CALLING = _THOUGHT | {"thought": FIRST, "tool": "menu", "tool_input": json.dumps({"menu": DISH})}
_NODE = {"id": "n", "node_type": "tool", "title": "menu", "inputs": DISH, "outputs": {"text": MENU}, "error": None}
_LOGGED = {"tool_call_id": "c1", "tool_call_name": "menu", "tool_call_input": DISH, "tool_response": MENU}
_FINISHED = {"event": "workflow_finished", "data": {"status": "succeeded", "outputs": {"answer": FIRST + LAST}}}


def chatflow(*acting):
    started = {"event": "workflow_started", "data": {"inputs": {"sys.query": "What is for dinner?"}}}
    hidden = {"event": "node_finished", "data": {"node_type": "llm", "outputs": {"text": THOUGHT}, "error": "Retried"}}
    texts = dify_text("message", FIRST), dify_text("message", LAST)
    return "event: ping\n\n" + sse(
        dify(started, hidden, *texts[0], *acting, *texts[1], _FINISHED, {"event": "message_end"})
    )


RASA = [{"recipient_id": "u", "text": FIRST}, {"recipient_id": "u", "text": LAST}]

# Each has its content type, its text, and what the user was shown.
SAMPLES = {
    "openai-chat": (EVENTS, sse([*agent(chat_step), "[DONE]"]), SHOWN),
    "openai-chat, whole": (JSON, json.dumps(chat()), SHOWN.removesuffix(LAST).strip()),
    "openai-responses": (EVENTS, sse(agent(responses_step), named=True), SHOWN),
    "openai-responses, whole": (
        JSON,
        json.dumps(
            response(REASONING, output_message(FIRST), MCP_CALL | {"output": MENU}, output_message(LAST) | {"id": "n"})
        ),
        SHOWN,
    ),
    "anthropic": (EVENTS, sse(agent(anthropic_step), named=True), SHOWN),
    "anthropic, whole": (
        JSON,
        json.dumps(message(THINKING, {"type": "text", "text": FIRST}, TOOL_USE, stop_reason="tool_use")),
        SHOWN.removesuffix(LAST).strip(),
    ),
    "dify, agent": (
        EVENTS,
        sse(
            dify(
                _THOUGHT,
                *dify_text("agent_message", FIRST),
                _CALLING,
                _CALLING | {"observation": json.dumps({"menu": MENU})},
                *dify_text("agent_message", LAST),
                {"event": "message_end"},
            )
        ),
        SHOWN,
    ),
    "dify, tool node": (EVENTS, chatflow({"event": "node_finished", "data": _NODE}), SHOWN),
    "dify, agent node": (
        EVENTS,
        chatflow(*({"event": "agent_log", "data": {"data": {"output": each}}} for each in (_LOGGED, [_LOGGED]))),
        SHOWN,
    ),
    "dify, whole": (JSON, json.dumps(dify({"event": "message", "mode": "chat", "answer": LAST})[0]), LAST),
    "rasa": (EVENTS, "".join(json.dumps(each) + "\n" for each in RASA), f"{FIRST}\n\n{LAST}"),
    "rasa, whole": (JSON, json.dumps(RASA), f"{FIRST}\n\n{LAST}"),
}
