"""Finding the messages in one record of a log, or of a tracing tool's export."""

import ast
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from forwhom.models.transcripts.messages import finish_reason_in, is_from_user, is_message

# Where the messages are within an input or an output, in the order in which to look.
_LISTS = ("messages", "choices", "candidates", "generations", "contents")
_HOLDERS = {
    "user": (
        *_LISTS,
        "new_message",
        "newMessage",
        "message",
        "prompt",
        "query",
        "question",
        "input",
        "content",
        "text",
    ),
    "assistant": (
        *_LISTS,
        "output",
        "answer",
        "response",
        "result",
        "reply",
        "completion",
        "message",
        "content",
        "text",
    ),
}
_SPAN = ("gen_ai.input.messages", "gen_ai.output.messages")


def unwrapped(value: Any) -> Any:
    """Exports hold JSON in a text, and some hold that text in another. pandas writes it as Python prints it."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        for parse in (json.loads, ast.literal_eval)[: 2 if value.lstrip().startswith(("{'", "[{'")) else 1]:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return unwrapped(parse(value))
    return None if value == "null" else value


def exchange_in_span(attributes: Any) -> tuple[Any, Any]:
    """The input and output of OpenTelemetry's GenAI conventions. OTLP lists attributes as keys and typed values."""
    fields = unwrapped(attributes)
    if isinstance(fields, list):
        pairs = (each for each in fields if isinstance(each, Mapping) and isinstance(each.get("value"), Mapping))
        fields = {each.get("key"): each["value"].get("stringValue") for each in pairs}
    return (fields.get(_SPAN[0]), fields.get(_SPAN[1])) if isinstance(fields, Mapping) else (None, None)


def messages_of_exchange(given: Any, returned: Any, observations: Any = None) -> list[Any]:
    """A trace's input, the tools that its observations show, and its output."""
    asked, answered = [*messages_in(given, "user")], [*messages_in(returned, "assistant")]
    if not answered:
        return []  # or an earlier reply would be judged in its place
    if len(answered) > 1 and any(is_from_user(each) for each in answered):
        return answered  # a graph's state, which has the input too
    return [*asked, *_tools(unwrapped(observations)), *answered]


def messages_in(value: Any, role: str) -> Iterator[Any]:
    """Those of an input or an output. Words with no role of their own get `role`."""
    value = unwrapped(value)
    if is_message(value):
        yield value
    elif isinstance(value, list):
        for each in value:
            is_item = isinstance(each, Mapping) and each.keys() & {"type", "toolName"}
            yield from [each] if is_item else messages_in(each, role)
    elif isinstance(value, Mapping) and (name := next((name for name in _HOLDERS[role] if value.get(name)), None)):
        inner = unwrapped(value[name])
        if (isinstance(value[name], str) and isinstance(inner, str)) or (name == "content" and isinstance(inner, list)):
            yield {**value, "role": role, "content": inner}  # with any calls beside it
            return
        finish = finish_reason_in({**value, "response_metadata": value})
        for each in messages_in(inner[:1] if name in ("choices", "candidates") else inner, role):
            yield {**each, "finish_reason": finish} if finish else each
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
