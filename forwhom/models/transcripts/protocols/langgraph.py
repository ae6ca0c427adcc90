"""LangGraph: a graph's state, or its stream in the modes `values`, `updates`, `messages` and `messages-tuple`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from forwhom.models.transcripts.blocks import card
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body, Event
from forwhom.models.transcripts.messages import is_message, joined, turns_in
from forwhom.models.transcripts.own_fields import OwnFields
from forwhom.models.transcripts.protocols.openai_chat import history as history  # LangChain takes OpenAI's messages
from forwhom.models.transcripts.turns import CallStatus, Part, Reasoning, Text, ToolCall, Turn, as_text

_MESSAGES = ("messages", "messages/partial", "messages/complete")
_WORDLESS = ("metadata", "messages/metadata", "debug", "tasks", "checkpoints", "events", "feedback")


def recognises(body: Body) -> bool:
    if body.is_stream:
        return any(_mode(event) in ("values", "updates", *_MESSAGES) or _is_run(event) for event in body.events)
    fields = body.events[0].fields
    return bool(fields.keys() & {"__interrupt__", "__error__"} or _messages_in(fields)) or fields.get("type") == "ai"


def _is_run(event: Event) -> bool:
    return event.name == "metadata" and {"run_id", "attempt"} <= event.fields.keys()


def _mode(event: Event) -> str:
    return event.name.partition("|")[0]  # a subgraph's name follows


def _messages_in(state: Any) -> list[Any]:
    found = state.get("messages") if isinstance(state, Mapping) else None
    listed = found if isinstance(found, list) else [found]
    return [each for each in listed if is_message(each)]


def read(body: Body, draft: Draft, asked: str) -> Turn:
    state: list[Any] | None = None
    streamed: dict[Any, Any] = {}  # by id: a message, or the draft of one
    interrupts: list[Any] | None = None
    for event in body.events:
        mode = _mode(event) if body.is_stream else "values"
        draft.error = as_text(event.fields.get("__error__")) or draft.error
        interrupts = event.fields.get("__interrupt__", interrupts)
        if mode == "values" and "|" not in event.name:
            state = _messages_in(event.data) or ([event.data] if is_message(event.data) else state)
        elif mode == "updates":
            for message in (each for update in event.fields.values() for each in _messages_in(update)):
                streamed[message.get("id") or len(streamed)] = message
        elif mode in _MESSAGES:
            _take_messages(event, streamed)
        elif mode not in (*_WORDLESS, "values"):
            draft.take_other(event)
    steps = _steps_after(asked, list(streamed.values()))
    turn = joined(steps if state is None else _steps_after(asked, state))
    known = {call.id for call in turn.calls}  # a subgraph's calls are streamed, and need not reach the state
    parts = [*(call for call in joined(steps).calls if call.id not in known), *turn.parts]
    is_whole = bool(turn.texts) and not turn.closing_calls and (state is not None or _has_ended(streamed))
    own = draft.turn()
    parts = [*own.parts, *(_interrupted(parts, interrupts) if interrupts else parts)]
    return Turn("assistant", parts, turn.finish_reason, own.error, is_whole or own.has_ended or bool(interrupts))


def _take_messages(event: Event, streamed: dict[Any, Any]) -> None:
    for message in event.data[:1] if _mode(event) == "messages" else event.data:
        if not message["type"].endswith("Chunk"):
            streamed[message.get("id")] = message | {"is_partial": _mode(event) == "messages/partial"}
        elif isinstance(growing := streamed.setdefault(message.get("id"), Draft(OwnFields())), Draft):
            _take_chunk(message, growing)


def _take_chunk(chunk: Mapping[str, Any], draft: Draft) -> None:
    (turn,) = turns_in({**chunk, "tool_calls": None, "invalid_tool_calls": None})
    for part in turn.parts:
        if isinstance(part, Text | Reasoning):
            kind = "text" if isinstance(part, Text) else "reasoning"
            draft.write(kind, kind, part.text)
    for piece in chunk.get("tool_call_chunks") or []:
        key = piece.get("id") if piece.get("index") is None else piece["index"]
        draft.block(key, type="tool_call", id=piece.get("id"), name=piece.get("name"))
        draft.write(key, "tool_call", piece.get("args"), "args")
    draft.finish_reason = turn.finish_reason or draft.finish_reason
    draft.has_ended = bool(draft.finish_reason) or chunk.get("chunk_position") == "last"


def _has_ended(streamed: Mapping[Any, Any]) -> bool:
    last = [*streamed.values()][-1]
    if isinstance(last, Draft):
        return last.has_ended
    return not last.get("is_partial") or bool(next(turns_in(last)).finish_reason)


def _steps_after(asked: str, messages: Sequence[Any]) -> list[Turn]:
    """The assistant's, since the user's newest message. A graph may add messages in the user's role itself."""
    turns = [turn for each in messages for turn in ([each.turn()] if isinstance(each, Draft) else turns_in(each))]
    users = [place for place, turn in enumerate(turns) if turn.role == "user"]
    newest = [place for place in users if turns[place].shown == asked.strip()] or users or [-1]
    return [turn for turn in turns[newest[-1] + 1 :] if turn.role == "assistant"]


def _interrupted(parts: Sequence[Part], interrupts: Sequence[Any]) -> list[Part]:
    """A graph stops to have its calls approved, or to put something to the user."""
    waiting = [isinstance(part, ToolCall) and part.status is CallStatus.MADE for part in parts]
    values = [each.get("value") if isinstance(each, Mapping) else each for each in interrupts]
    questions = [Text(each) if isinstance(each, str) else card("question", each) for each in values if each]
    if any(waiting):
        questions = [Text(each) for each in values if isinstance(each, str)]
    return [
        replace(part, status=CallStatus.AWAITING_APPROVAL) if isinstance(part, ToolCall) and waits else part
        for part, waits in zip(parts, waiting, strict=True)
    ] + [*questions]
