"""Choosing the reader for an application's reply, and the writer of its history."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from forwhom.core.text import excerpt, folded
from forwhom.models.transcripts.blocks import UNNAMED
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body, Event
from forwhom.models.transcripts.histories import History
from forwhom.models.transcripts.own_fields import OwnFields, is_about_a_tool
from forwhom.models.transcripts.protocols import (
    adk,
    anthropic,
    dify,
    langgraph,
    openai_chat,
    openai_responses,
    own_api,
    rasa,
    vercel,
)
from forwhom.models.transcripts.turns import Reasoning, Text, ToolCall, ToolResult, Turn, Unreadable

_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


@dataclass(frozen=True)
class Protocol:
    name: str
    recognises: Callable[[Body], bool]
    read: Callable[[Body, Draft, str], Turn]
    history: History
    fields: Collection[str]  # its own that can hold calls. Beside them, an application may report other actions


PROTOCOLS = {
    name: Protocol(name, module.recognises, module.read, module.history, fields)
    for name, module, fields in (
        ("openai-chat", openai_chat, ["tool_calls", "function_call", "content"]),
        (
            "openai-responses",
            openai_responses,
            ["output", "item", "tools", "tool_choice", "tool_usage", "instructions"],
        ),
        ("anthropic", anthropic, ["content", "content_block", "usage"]),
        ("vercel", vercel, ["providerMetadata"]),
        ("dify", dify, ["data", "tool_labels", "metadata"]),
        ("adk", adk, ["content", "actions"]),
        ("rasa", rasa, rasa.SHOWN),
        ("langgraph", langgraph, ["messages", "__interrupt__", "content", "tool_calls", "additional_kwargs"]),
    )
}
_VERCEL_4 = replace(PROTOCOLS["vercel"], history=partial(vercel.history, version_4=True))


def recognised(body: Body) -> Protocol | None:
    if vercel.is_version_4(body):
        return _VERCEL_4
    return next((each for each in PROTOCOLS.values() if body.events and each.recognises(body)), None)


def read_turn(body: Body, protocol: Protocol | None, own: OwnFields, asked: str = "") -> Turn:
    """The assistant's turn. `asked` is the user's newest message. Raises Unreadable."""
    try:
        turn = _by_protocol(body, protocol, own, asked) if protocol else own_api.read(body, Draft(own))
    except _MISSHAPEN:
        if protocol and own.reply:
            return read_turn(body, None, own, asked)
        shown = excerpt(" ".join(map(str, body.events[:3])))
        raise Unreadable(f"not the form of {protocol.name if protocol else 'an answer'}: {shown}") from None
    failed = (str(event) or "error" for event in body.events if _is_an_error(event, body))
    return replace(turn, error=turn.error or next(failed, None), has_ended=turn.has_ended or not body.is_stream)


def _is_an_error(event: Event, body: Body) -> bool:
    """A tool's failure is not, since the assistant may recover from it."""
    marks = (event.kind, event.name, None if body.is_stream else event.fields.get("status"))
    return not is_about_a_tool(event) and ("error" in marks or bool(event.fields.get("error")))


def _by_protocol(body: Body, protocol: Protocol, own: OwnFields, asked: str) -> Turn:
    turn = protocol.read(body, Draft(own), asked)
    events = [*body.events]
    if protocol.name == "langgraph":  # each state repeats the one before
        states = [event for event in events if event.name in ("", "values")]
        updates = (Event(each) for event in events if event.name == "updates" for each in event.fields.values())
        events = [*updates, *states[-1:]]
    found = (call for event in events for call in own.actions_beside(event, protocol.fields))
    parts = [*turn.parts]
    for call in found:
        if not any(isinstance(part, ToolCall) and _is_a_piece_of(call, part) for part in parts):
            parts.append(call)
    wholes = events[::-1] if own.reply and (protocol.name == "langgraph" or not body.is_stream) else []
    text = next(filter(None, (own.text_in(each, "\n\n") for each in wholes)), "")
    if text and not _is_among(text, turn, asked):
        return replace(turn, parts=[*turn.calls, Text(text), *parts[len(turn.parts) :]], has_ended=True)
    return replace(turn, parts=parts)


def _is_a_piece_of(found: ToolCall, call: ToolCall) -> bool:
    """The path that a user gives for `tool_calls` may lead to the protocol's own."""
    if found.name not in (call.name, UNNAMED, "function"):
        return False
    return found.arguments == call.arguments or not isinstance(found.arguments, dict) or found.id == call.id is not None


def _is_among(text: str, turn: Turn, asked: str) -> bool:
    """Whether `reply` leads only to words that the protocol accounts for."""
    words = [part.text or "" for part in turn.parts if isinstance(part, Text | Reasoning | ToolResult)]
    known = folded(" ".join([asked, *words, *(call.result or "" for call in turn.calls)]))
    return all(folded(piece) in known for piece in text.split("\n\n"))
