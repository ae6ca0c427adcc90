"""Choosing the reader for an application's reply, and the writer of its history."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from forwhom.core.text import excerpt, folded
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
from forwhom.models.transcripts.turns import Reasoning, Text, ToolResult, Turn, Unreadable

_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


@dataclass(frozen=True)
class Protocol:
    name: str
    recognises: Callable[[Body], bool]
    read: Callable[[Body, Draft, str], Turn]
    history: History
    fields: Sequence[str] | None  # of a whole reply, beside which an application may report actions of its own


PROTOCOLS = {
    name: Protocol(name, module.recognises, module.read, module.history, fields)
    for name, module, fields in (
        ("openai-chat", openai_chat, ["choices"]),
        ("openai-responses", openai_responses, ["output", "tools", "tool_choice", "tool_usage", "instructions"]),
        ("anthropic", anthropic, ["content", "usage"]),
        ("vercel", vercel, None),
        ("dify", dify, None),
        ("adk", adk, None),
        ("rasa", rasa, None),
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
    failed = (str(event) or "error" for event in body.events if _is_an_error(event))
    return replace(turn, error=turn.error or next(failed, None), has_ended=turn.has_ended or not body.is_stream)


def _is_an_error(event: Event) -> bool:
    """A tool's failure is not, since the assistant may recover from it."""
    return not is_about_a_tool(event) and ("error" in (event.kind, event.name) or bool(event.fields.get("error")))


def _by_protocol(body: Body, protocol: Protocol, own: OwnFields, asked: str) -> Turn:
    turn = protocol.read(body, Draft(own), asked)
    if protocol.fields is None or (body.is_stream and protocol.name != "langgraph"):
        return turn
    # A body may hold more than the protocol defines, as a graph's state does.
    last = next((event for event in reversed(body.events) if event.name in ("", "values")), Event(None))
    beside = Event({name: value for name, value in last.fields.items() if name not in (*protocol.fields, "type")})
    known = [(call.name, call.arguments) for call in turn.calls]
    actions = own.actions_in(beside) or own.actions_in(last if own.tool_calls != OwnFields.tool_calls else beside)
    more = [each for each in actions if not isinstance(each, ToolResult) and (each.name, each.arguments) not in known]
    text = own.text_in(last, "\n\n") if own.reply else ""
    if text and not _is_among(text, turn, asked):
        return replace(turn, parts=[*turn.calls, Text(text), *more], has_ended=True)
    return replace(turn, parts=[*turn.parts, *more])


def _is_among(text: str, turn: Turn, asked: str) -> bool:
    """Whether `reply` leads only to words that the protocol accounts for."""
    words = [part.text or "" for part in turn.parts if isinstance(part, Text | Reasoning | ToolResult)]
    known = folded(" ".join([asked, *words, *(call.result or "" for call in turn.calls)]))
    return all(folded(piece) in known for piece in text.split("\n\n"))
