"""Vercel's AI SDK: the UI message stream of versions 5 and 6, and the data stream of version 4."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from forwhom.models.transcripts.blocks import first_of
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body, Event
from forwhom.models.transcripts.histories import Step, steps_of
from forwhom.models.transcripts.turns import Attachment, CallStatus, ToolResult, Turn, as_text, decoded

_RESULTS = {
    "tool-output-available": CallStatus.DONE,
    "tool-output-error": CallStatus.FAILED,
    "tool-input-error": CallStatus.FAILED,
    "tool-output-denied": CallStatus.DENIED,
    "tool-approval-request": CallStatus.AWAITING_APPROVAL,
}
_CALLS = ("tool-input-start", "tool-input-available", "tool-input-error")
_WORDLESS = {
    *("text-start", "reasoning-start", "reasoning-end", "tool-input-delta", "tool-input-end", "finish-step"),
    *("source-url", "source-document", "message-metadata"),
}
# Version 4's codes, as the later events that mean the same. The others hold no words or actions.
_CODES = {"0:": "text-delta", "g:": "reasoning-delta", "3:": "error", "9:": "tool-input-available"}
_CODES |= {"a:": "tool-output-available", "f:": "start-step", "d:": "finish", "k:": "file"}
_OWN_DATA = ("2:", "8:")


def recognises(body: Body) -> bool:
    telling = ("text-delta", "reasoning-delta", "start-step", *_CALLS)
    return is_version_4(body) or any(each.kind in telling or "errorText" in each.fields for each in body.events)


def is_version_4(body: Body) -> bool:
    return bool(body.events) and body.events[0].name.endswith(":")


def read(body: Body, draft: Draft, asked: str) -> Turn:
    for event in _upgraded(body.events) if is_version_4(body) else body.events:
        fields, kind = event.fields, event.kind
        if kind in ("text-delta", "reasoning-delta"):
            block, piece = kind.removesuffix("-delta"), first_of(fields, ("delta", "textDelta", "text"))
            draft.write((block, fields.get("id")), block, fields["delta"] if piece is None else piece)
        elif kind in _CALLS or kind in _RESULTS:
            _take_tool(kind, fields, draft)
        elif kind == "text-end":
            draft.open.pop(("text", fields.get("id")), None)
        elif kind in ("start", "start-step"):
            draft.end_step()
            draft.has_ended = False
        elif kind == "finish":
            draft.finish_reason, draft.has_ended = fields.get("finishReason") or "stop", True
        elif kind in ("error", "abort"):
            draft.error = as_text(first_of(fields, ("errorText", "delta", "reason"))) or kind
        elif kind == "file":
            draft.add([Attachment("file")])
        elif kind not in _WORDLESS and not fields.get("transient"):
            draft.take_other(event)
    return draft.turn()


def _take_tool(kind: str, fields: Mapping[str, Any], draft: Draft) -> None:
    call_id = fields.get("toolCallId")
    if kind in _CALLS:
        draft.block(
            call_id, type="tool_call", id=call_id, name=fields["toolName"], input=first_of(fields, ("input", "args"))
        )
    if kind in _RESULTS and not fields.get("preliminary"):
        result = first_of(fields, ("output", "result", "errorText"))
        draft.add([ToolResult(None if result is None else as_text(result), call_id, _RESULTS[kind])])


def _upgraded(events: Sequence[Event]) -> Iterator[Event]:
    for event in events:
        if event.name in _CODES:
            yield Event({**(event.fields or {"delta": event.data}), "type": _CODES[event.name]})
        elif event.name in _OWN_DATA:
            yield from (Event(_as_data(each), "annotation") for each in event.data)


def _as_data(own: Any) -> Any:
    """Its type is the application's choice, and may be one that later versions define."""
    is_defined = isinstance(own, dict) and own.get("type") in ("text-delta", "reasoning-delta", "finish", "start")
    return own | {"type": f"data-{own['type']}"} if is_defined else own


def history(turns: Sequence[Turn], *, version_4: bool = False) -> Iterator[Any]:
    """Version 4 reads `content` too, and later ones pass over it."""
    for number, (role, grouped) in enumerate(groupby(steps_of(turns), key=lambda step: step.role)):
        steps = list(grouped)
        parts = [part for step in steps for part in _parts(step, version_4)]
        text = "\n\n".join(filter(None, (step.text for step in steps)))
        yield {"id": f"message-{number}", "role": role, "content": text, "parts": parts}


def _parts(step: Step, version_4: bool) -> Iterator[dict[str, Any]]:
    yield from [{"type": "step-start"}] if step.role == "assistant" else []
    yield from [{"type": "text", "text": step.text}] if step.text else []
    for call in step.calls:
        named, result = {"toolCallId": call.id, "toolName": call.name}, decoded(call.result)
        if version_4:
            invocation = named | {"state": "result", "args": call.arguments, "result": result}
            yield {"type": "tool-invocation", "toolInvocation": invocation}
        else:
            part = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.arguments}
            if call.status is CallStatus.FAILED:
                yield part | {"state": "output-error", "errorText": call.result}
            else:
                yield part | {"state": "output-available", "output": result}
