"""Messages in the shapes of OpenAI, Anthropic, Gemini, the AI SDK, LangChain, OpenTelemetry and ShareGPT."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from forwhom.core.text import excerpt
from forwhom.models.transcripts.blocks import Block, call_in, first_of, parts_in, result_in
from forwhom.models.transcripts.events import Event
from forwhom.models.transcripts.own_fields import OwnFields
from forwhom.models.transcripts.turns import (
    Part,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
    Turn,
    Unreadable,
    as_text,
    decoded,
    with_results,
)

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "model", "bot"), "assistant"),
}
_TOOLS = ("tool", "function", "observation")
_CONTENT = ("parts", "content", "value", "text", "message")
_CALLS = ("tool_calls", "toolCalls", "toolInvocations", "function_call")
_REPEATED = ("additional_kwargs", "invalid_tool_calls", "tool_call_chunks", "response_metadata", "artifact")
_FINISH_REASONS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")


def transcript_of(messages: Iterable[Any]) -> list[Turn]:
    """The assistant's messages in a row, with its tools' results, are one turn. Raises Unreadable."""
    turns: list[Turn] = []
    for number, message in enumerate(messages, 1):
        try:
            turns += turns_in(message)
            if turns and turns[-1].role == "assistant" and is_message(message):
                turns[-1] = _with_own_fields(turns[-1], _unwrapped(message))
        except Unreadable as problem:
            raise Unreadable(f"message {number} has {problem}") from None
        except (AttributeError, LookupError, TypeError):
            raise Unreadable(f"message {number} has a form that is not known") from None
    transcript: list[Turn] = []
    for place, turn in enumerate(turns):
        if turn.role == "system" and place and turns[place - 1].role == "assistant":
            continue  # a note to the model, which does not end its turn
        if transcript and transcript[-1].role == turn.role == "assistant":
            transcript[-1] = joined([transcript[-1], turn])
        else:
            transcript.append(turn)
    return transcript


def _with_own_fields(turn: Turn, message: Block) -> Turn:
    """What a log keeps beside a message's content."""
    actions = OwnFields().actions_beside(Event(message), (*_CONTENT, *_CALLS, *_REPEATED))
    has_failed = (turn.texts or not turn.parts) and (message.get("error") or message.get("status") == "incomplete")
    finish = turn.finish_reason or ("error" if has_failed else None)
    return Turn("assistant", [*turn.parts, *actions], finish)


def joined(steps: Iterable[Turn]) -> Turn:
    """The assistant's steps as one turn, which ends as the last did. A result says nothing of the ending."""
    parts: list[Part] = []
    finish = None
    for step in steps:
        parts += step.parts
        finish = step.finish_reason if step.texts or step.calls else step.finish_reason or finish
    return Turn("assistant", with_results(parts), finish)


def turns_in(message: Any) -> Iterator[Turn]:
    """One turn, or two where a user's message also carries the results of the assistant's calls."""
    fields = _unwrapped(message)
    name = role_name(fields)
    if name in _TOOLS:
        parts = parts_in(content) if _holds_results(content := first_of(fields, _CONTENT)) else [result_in(fields)]
        yield Turn("assistant", parts)
    elif name == "function_call" and "from" in fields:
        calls = decoded(fields["value"])
        yield Turn("assistant", [*map(call_in, calls if isinstance(calls, list) else [calls])])
    elif name not in _ROLES and (fields.keys() & {"role", "from"} or not fields.keys() & {"type", "toolName"}):
        raise Unreadable(f"the unknown role {excerpt(name, 40)!r}" if name else "no role")
    elif name not in _ROLES:  # an item of the Responses API
        yield Turn("assistant", parts_in(fields))
    elif _ROLES[name] == "assistant":
        yield Turn("assistant", with_results(_assistants_parts(fields)), finish_reason_in(fields))
    else:
        parts = _content(fields)
        if results := [part for part in parts if isinstance(part, ToolResult)]:
            yield Turn("assistant", results)
        if len(parts) > len(results) or not results:
            yield Turn(_ROLES[name], [part for part in parts if not isinstance(part, ToolResult)])


def role_name(fields: Block) -> str:
    name = as_text(first_of(fields, ("role", "from", "type"))).strip().lower()
    return name.removesuffix("chunk").removesuffix("message")


def is_message(value: Any) -> bool:
    is_a_pair = isinstance(value, list) and len(value) == 2 and all(isinstance(each, str) for each in value)
    return (is_a_pair or isinstance(value, Mapping)) and role_name(_unwrapped(value)) in (*_ROLES, *_TOOLS)


def is_from_user(value: Any) -> bool:
    return is_message(value) and _ROLES.get(role_name(_unwrapped(value))) == "user"


def finish_reason_in(fields: Block) -> str | None:
    about = metadata if isinstance(metadata := fields.get("response_metadata"), Mapping) else {}
    incomplete = (about.get("incomplete_details") or {}).get("reason")
    return as_text(first_of(fields, _FINISH_REASONS) or first_of(about, _FINISH_REASONS) or incomplete) or None


def _unwrapped(message: Any) -> Block:
    """LangChain saves a message as its class and arguments, or as its type and data."""
    if isinstance(message, list) and len(message) == 2 and isinstance(message[0], str):
        return {"role": message[0], "content": message[1]}
    if not isinstance(message, Mapping):
        raise Unreadable("no role")
    if message.get("type") == "constructor" and isinstance(message.get("kwargs"), Mapping):
        return {"type": as_text((message.get("id") or [""])[-1]), **message["kwargs"]}
    if message.keys() == {"type", "data"} and isinstance(message["data"], Mapping):
        return {**message["data"], "type": message["type"]}
    return message


def _holds_results(content: Any) -> bool:
    kinds = ("tool-result", "tool_result", "tool_call_response")
    return isinstance(content, list) and any(isinstance(b, Mapping) and b.get("type") in kinds for b in content)


def _content(fields: Block) -> list[Part]:
    if not fields.keys() & {*_CONTENT, "refusal", "tool_calls", "function_call"}:
        for name in (name for name, value in fields.items() if isinstance(value, str) and " " in value.strip()):
            raise Unreadable(f"its words under {excerpt(name, 40)!r}, and not under 'content'")
    return parts_in(fields.get("parts") or first_of(fields, _CONTENT[1:]))


def _assistants_parts(message: Block) -> list[Part]:
    fields = {**(message.get("additional_kwargs") or {}), **{name: value for name, value in message.items() if value}}
    parts = _content(message) or parts_in((fields.get("audio") or {}).get("transcript"))
    if fields.get("channel") == "analysis":
        parts = [Reasoning(part.text) if isinstance(part, Text) else part for part in parts]
    thought = first_of(fields, ("reasoning_content", "reasoning", "thinking"))
    if isinstance(thought, str) and not any(isinstance(part, Reasoning) for part in parts):
        parts.insert(0, Reasoning(thought))
    if fields.get("refusal"):
        parts.append(Text(as_text(fields["refusal"]), is_refusal=True))
    listed = first_of(fields, _CALLS) or []
    listed = [*(listed if isinstance(listed, list) else [listed]), *(fields.get("invalid_tool_calls") or [])]
    in_content = {part.id for part in parts if isinstance(part, ToolCall) and part.id}  # LangChain lists those again
    calls = [call for call in map(call_in, listed) if call.id not in in_content]
    return [*calls, *parts] if fields.get("toolInvocations") else [*parts, *calls]  # which the AI SDK 4 has run before
