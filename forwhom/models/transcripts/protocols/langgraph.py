"""LangGraph: a graph's state, or its stream in the modes `values`, `updates`, `messages` and `messages-tuple`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from forwhom.core.text import excerpt
from forwhom.models.transcripts.blocks import card
from forwhom.models.transcripts.draft import REPLACED, Draft
from forwhom.models.transcripts.events import Body, Event
from forwhom.models.transcripts.messages import is_message, joined, turns_in
from forwhom.models.transcripts.own_fields import OwnFields
from forwhom.models.transcripts.protocols.openai_chat import history as history  # LangChain takes OpenAI's messages
from forwhom.models.transcripts.turns import CallStatus, Part, Reasoning, Text, ToolCall, Turn, Unreadable, as_text

_MESSAGES = ("messages", "messages/partial", "messages/complete")
_ANSWERS = ("structured_response", "final_answer", "answer", "response", "output", "generation")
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
    return [each for each in ([found] if is_message(found) else _listed(found)) if is_message(each)]


def read(body: Body, draft: Draft, asked: str) -> Turn:
    state: list[Any] | None = None
    streamed: dict[Any, Any] = {}  # by id: a message, or the draft of one
    seen: list[Turn] = []  # of states and updates that later ones may replace
    interrupts: list[Any] | None = None
    beside: dict[str, Any] = {}
    for event in body.events:
        mode = _mode(event) if body.is_stream else "values"
        draft.error = as_text(event.fields.get("__error__")) or draft.error
        interrupts = event.fields.get("__interrupt__", interrupts)
        if mode == "values" and "|" not in event.name:
            state = _messages_in(event.data) or ([event.data] if is_message(event.data) else state)
            seen, beside = [*seen, *_steps_after(asked, state or [], must_be_there=True)], dict(event.fields)
        elif mode == "updates":
            for update in (each for node in event.fields.values() for each in _listed(node) if isinstance(each, dict)):
                streamed |= {_id_of(each) or (len(streamed), n): each for n, each in enumerate(_messages_in(update))}
                seen, beside = [*seen, *_steps_after(asked, _messages_in(update))], beside | update
        elif mode in _MESSAGES:
            _take_messages(event, streamed)
        elif mode not in (*_WORDLESS, "values"):
            draft.take_other(event)
    steps = _steps_after(asked, list(streamed.values()))
    turn = joined(steps if state is None else _steps_after(asked, state))
    known = {call.id for call in turn.calls}  # a subgraph's calls are streamed, and need not reach the state
    parts = [*(call for call in joined(steps).calls if call.id not in known), *_replaced([*seen, *steps], turn)]
    parts += turn.parts
    is_settled = _has_ended(streamed) or (state is not None and [*streamed][-1] in map(_id_of, state))
    is_whole = bool(turn.texts) and not turn.closing_calls and is_settled
    if not (draft.own.reply or draft.error):
        _refuse_other_answers(beside, turn)
    own = draft.turn()
    parts = [*own.parts, *(_interrupted(parts, interrupts) if interrupts else parts)]
    return Turn("assistant", parts, turn.finish_reason, own.error, is_whole or own.has_ended or bool(interrupts))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _id_of(message: Any) -> Any:
    return message.get("id") if isinstance(message, Mapping) else None


def _replaced(steps: Sequence[Turn], turn: Turn) -> list[Part]:
    """The words that were sent, and are not in the turn as it ended."""
    texts = dict.fromkeys(each.text.strip() for step in steps for each in step.texts)
    kept = "\n".join(each.text for each in turn.texts)
    gone: list[Part] = [Text(text) for text in texts if text not in kept]
    return gone and [*gone, REPLACED]


def _refuse_other_answers(state: Mapping[str, Any], turn: Turn) -> None:
    """A graph may keep its answer outside `messages`."""
    for name in (name for name in _ANSWERS if state.get(name)):
        values = state[name].values() if isinstance(state[name], Mapping) else [state[name]]
        if any(isinstance(each, str) and not _is_in(each, turn.shown) for each in values):
            raise Unreadable(
                f"words beside its messages, at {name!r}: {excerpt(as_text(state[name]), 100)}. Set `reply` to them "
                'if the user sees them, and else to "messages[-1].content"'
            )


def _is_in(words: str, text: str) -> bool:
    return words.strip() in text or as_text([words])[2:-2] in text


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
    last = [None, *streamed.values()][-1]
    if isinstance(last, Draft):
        return last.has_ended
    return not (isinstance(last, Mapping) and last.get("is_partial")) or bool(next(turns_in(last)).finish_reason)


def _steps_after(asked: str, messages: Sequence[Any], *, must_be_there: bool = False) -> list[Turn]:
    """The assistant's, since the user's newest message. A graph may add messages in the user's role itself."""
    turns = [turn for each in messages for turn in ([each.turn()] if isinstance(each, Draft) else turns_in(each))]
    users = [place for place, turn in enumerate(turns) if turn.role == "user"]
    newest = [place for place in users if turns[place].shown == asked.strip()]
    newest = newest or [place for place in users if asked.strip() in turns[place].shown]
    newest = newest or ([len(turns)] if must_be_there else users or [-1])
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
