"""The APIs that a model can be called through. A request is built for Chat Completions, and translated last."""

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
    body["input"] = body.pop("messages")
    if cap := _cap_taken_from(body):
        body["max_output_tokens"] = max(cap, _RESPONSES_MIN_TOKENS)
    if wanted := body.pop("response_format", None):
        _nest(body, "text", format={"type": wanted["type"], **wanted.get("json_schema", {})})
    _nest(body, "text", verbosity=body.pop("verbosity", None))
    _nest(body, "reasoning", effort=body.pop("reasoning_effort", None))
    return body


def _for_anthropic(body: Body) -> Body:
    messages = body["messages"]
    if system := [message["content"] for message in messages if message["role"] == "system"]:
        body["system"] = "\n\n".join(system)
    body["messages"] = [message for message in messages if message["role"] != "system"]
    body["max_tokens"] = _cap_taken_from(body) or ANTHROPIC_MAX_TOKENS
    if schema := body.pop("response_format", {}).get("json_schema"):
        _nest(body, "output_config", format={"type": "json_schema", "schema": schema["schema"]})
    _nest(body, "output_config", effort=body.pop("reasoning_effort", None))
    return body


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
