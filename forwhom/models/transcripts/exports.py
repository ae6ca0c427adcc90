"""Finding the messages in one record of a log, or of a tracing tool's export."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from forwhom.models.transcripts.blocks import first_of
from forwhom.models.transcripts.messages import is_message

# Where the messages are within an input or an output, in the order in which to look.
_HOLDERS: tuple[str, ...]
_HOLDERS = ("messages", "choices", "candidates", "generations", "contents", "new_message", "newMessage", "message")
_HOLDERS += ("prompt", "query", "question", "input", "output", "answer", "response", "content", "text")
_SPAN = ("gen_ai.input.messages", "gen_ai.output.messages")


def unwrapped(value: Any) -> Any:
    """Exports hold JSON in a text, and some hold that text in another."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
            continue
        break
    return value


def exchange_in_span(attributes: Any) -> tuple[Any, Any]:
    """The input and output of OpenTelemetry's GenAI conventions. OTLP lists attributes as keys and typed values."""
    fields = unwrapped(attributes)
    if isinstance(fields, list):
        pairs = (each for each in fields if isinstance(each, Mapping) and isinstance(each.get("value"), Mapping))
        fields = {each.get("key"): each["value"].get("stringValue") for each in pairs}
    return (fields.get(_SPAN[0]), fields.get(_SPAN[1])) if isinstance(fields, Mapping) else (None, None)


def messages_of_exchange(given: Any, returned: Any, observations: Any = None) -> list[Any]:
    """A trace's input, the tools that its observations show, and its output."""
    asked, answered = [*_messages(given, "user")], [*_messages(returned, "assistant")]
    if len(answered) > 1 and any(_is_from_user(each) for each in answered):
        return answered  # a graph's state, which has the input too
    return [*asked, *(_tools(unwrapped(observations)) if answered else ()), *answered]


def _is_from_user(message: Any) -> bool:
    return isinstance(message, Mapping) and first_of(message, ("role", "type")) in ("user", "human")


def _messages(value: Any, role: str) -> Iterator[Any]:
    value = unwrapped(value)
    if isinstance(value, list):
        for each in value:
            is_item = isinstance(each, Mapping) and each.keys() & {"type", "toolName"}
            yield from [each] if is_item else _messages(each, role)
    elif is_message(value):
        yield value
    elif isinstance(value, Mapping) and (name := next((name for name in _HOLDERS if value.get(name)), None)):
        inner = unwrapped(value[name])
        if name == "content" and isinstance(inner, list):
            yield {"role": role, **value}
            return
        ending = {key: value[key] for key in ("finish_reason", "finishReason") if key in value}
        for each in _messages(inner[:1] if name in ("choices", "candidates") else inner, role):
            yield {**each, **ending}
    elif isinstance(value, Mapping):
        yield value  # which the reader of messages names as unknown
    elif value not in (None, ""):
        yield {"role": role, "content": str(value)}


def _tools(observations: Any) -> Iterator[Any]:
    """Of Langfuse."""
    ran = [each for each in observations or [] if isinstance(each, Mapping) and each.get("type") == "TOOL"]
    for each in sorted(ran, key=lambda each: str(each.get("startTime"))):
        call = {
            "name": each.get("name"),
            "input": unwrapped(each.get("input")),
            "output": unwrapped(each.get("output")),
        }
        yield {"role": "assistant", "tool_calls": [call]}
