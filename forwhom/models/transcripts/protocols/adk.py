"""Google's Agent Development Kit: the events of `/run` and `/run_sse`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from forwhom.models.dialects.providers import ending_of
from forwhom.models.transcripts.blocks import parts_in
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body, Event
from forwhom.models.transcripts.histories import steps_of, without_system_turn
from forwhom.models.transcripts.turns import Reasoning, Text, ToolCall, ToolResult, Turn


def recognises(body: Body) -> bool:
    return any(_is_its_own(_fields(event)) for event in _events(body))


def _events(body: Body) -> list[Event]:
    listed = [body.events[0].data] if body.events and isinstance(body.events[0].data, list) else []
    return [*map(Event, listed[0])] if listed else [*body.events]


def _fields(event: Event) -> dict[str, Any]:
    """Its servers write names in either case."""
    return {name.replace("_", "").lower(): value for name, value in event.fields.items()}


def _is_its_own(fields: Mapping[str, Any]) -> bool:
    content = fields.get("content")
    return "author" in fields and ("invocationid" in fields or (isinstance(content, Mapping) and "parts" in content))


def read(body: Body, draft: Draft, asked: str) -> Turn:
    for event in _events(body):
        if not _is_its_own(fields := _fields(event)):
            draft.take_other(event)
        elif fields["author"] != "user":
            _take(fields, draft)
    return draft.turn()


def _take(event: Mapping[str, Any], draft: Draft) -> None:
    """Partial events are followed by one that has all of their text again."""
    parts = parts_in((event.get("content") or {}).get("parts") or [])
    for part in parts:
        if isinstance(part, Text | Reasoning):
            kind = "text" if isinstance(part, Text) else "reasoning"
            written = draft.open.get((kind, event["author"]), {}).get("text", "")
            if event.get("partial") or part.text.startswith(written):
                draft.write(
                    (kind, event["author"]), kind, part.text.removeprefix("" if event.get("partial") else written)
                )
            elif part.text not in written:
                draft.add([part])
        elif not event.get("partial"):
            draft.add([part])
    if ((code := event.get("errorcode")) or event.get("errormessage")) and not ending_of(code):
        draft.error = f"{code or 'error'}: {event.get('errormessage')}"
    draft.finish_reason = code or event.get("finishreason") or draft.finish_reason
    if (parts or code) and not event.get("partial"):
        draft.end_step()
        actions = _fields(Event(event.get("actions")))
        goes_on = any(isinstance(part, ToolCall | ToolResult) for part in parts)
        draft.has_ended = not goes_on or bool(actions.get("skipsummarization") or event.get("longrunningtoolids"))


def history(turns: Sequence[Turn]) -> Iterator[Any]:
    for role, text, calls in steps_of(without_system_turn(turns)):
        made = [{"functionCall": {"name": call.name, "args": call.arguments}} for call in calls]
        yield {"role": "user" if role == "user" else "model", "parts": [*([{"text": text}] if text else []), *made]}
        results = [{"functionResponse": {"name": call.name, "response": {"result": call.result}}} for call in calls]
        yield from [{"role": "user", "parts": results}] if results else []
