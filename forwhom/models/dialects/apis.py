"""The APIs that a model can be called through. A request is built for Chat Completions, and translated last."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Body = dict[str, Any]

ANTHROPIC_VERSION = "2023-06-01"
ANTHROPIC_MAX_TOKENS = 4096  # where a request has no cap, since that API needs one
_RESPONSES_MIN_TOKENS = 16


class Api(NamedTuple):
    path: str
    translated: Callable[[Body], Body]
    lacks: tuple[str, ...] = ()  # settings of Chat Completions that forwhom may send


def _for_responses(body: Body) -> Body:
    body = {"store": False} | body  # by default, OpenAI would keep each conversation
    body["input"] = [item for message in body.pop("messages") for item in _as_items(message)]
    if "tools" in body:
        body["tools"] = [
            {"type": "function", "strict": False, **tool["function"]} if "function" in tool else tool
            for tool in body["tools"]
        ]
    if cap := _cap_taken_from(body):
        body["max_output_tokens"] = max(cap, _RESPONSES_MIN_TOKENS)
    if wanted := body.pop("response_format", None):
        _nest(body, "text", format={"type": wanted["type"], **wanted.get("json_schema", {})})
    _nest(body, "text", verbosity=body.pop("verbosity", None))
    _nest(body, "reasoning", effort=body.pop("reasoning_effort", None))
    return body


def _as_items(message: Body) -> list[Body]:
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    calls = [
        {"type": "function_call", "call_id": each["id"], **each["function"]} for each in message.get("tool_calls", [])
    ]
    return (
        calls
        if calls and not message["content"]
        else [{"role": message["role"], "content": message["content"]}, *calls]
    )


def _for_anthropic(body: Body) -> Body:
    messages = body["messages"]
    if system := [message["content"] for message in messages if message["role"] == "system"]:
        body["system"] = "\n\n".join(system)
    body["messages"] = [_with_blocks(message) for message in messages if message["role"] != "system"]
    if "tools" in body:
        body["tools"] = [_anthropics_tool(**tool["function"]) if "function" in tool else tool for tool in body["tools"]]
    body["max_tokens"] = _cap_taken_from(body) or ANTHROPIC_MAX_TOKENS
    if schema := body.pop("response_format", {}).get("json_schema"):
        _nest(body, "output_config", format={"type": "json_schema", "schema": schema["schema"]})
    _nest(body, "output_config", effort=body.pop("reasoning_effort", None))
    return body


def _anthropics_tool(parameters: Body, **named: Any) -> Body:
    return {**named, "input_schema": parameters}


def _with_blocks(message: Body) -> Body:
    """Anthropic joins messages of one role that follow each other, as the results of several calls do."""
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    blocks = [{"type": "text", "text": message["content"]}] if message["content"] else []
    for call in message.get("tool_calls", []):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {"role": "assistant", "content": blocks} if "tool_calls" in message else message


def _cap_taken_from(body: Body) -> int | None:
    caps: list[int | None] = [body.pop(name, None) for name in ("max_tokens", "max_completion_tokens")]
    return caps[0] or caps[1]


def _nest(body: Body, name: str, **fields: Any) -> None:
    if given := {field: value for field, value in fields.items() if value is not None}:
        body[name] = body.get(name, {}) | given


CHAT = Api("chat/completions", dict)
EMBEDDINGS = Api("embeddings", dict)
RESPONSES = Api("responses", _for_responses, ("presence_penalty",))
ANTHROPIC = Api("messages", _for_anthropic, ("presence_penalty",))


def api_of(sent: Mapping[str, Any]) -> Api:
    if "messages" not in sent:
        return EMBEDDINGS
    return {"responses": RESPONSES, "anthropic": ANTHROPIC}.get(sent.get("api", ""), CHAT)


def on_the_wire(sent: Mapping[str, Any]) -> Body:
    return api_of(sent).translated({name: value for name, value in sent.items() if name != "api"})
