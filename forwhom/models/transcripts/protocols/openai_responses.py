"""OpenAI's Responses API."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from forwhom.models.transcripts.blocks import parts_in
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body
from forwhom.models.transcripts.histories import steps_of
from forwhom.models.transcripts.turns import Turn, as_text

_DELTAS = {
    "response.output_text.delta": "text",
    "response.audio.transcript.delta": "text",
    "response.output_audio_transcript.delta": "text",
    "response.refusal.delta": "refusal",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}
_ENDS = ("response.completed", "response.incomplete", "response.failed")


def recognises(body: Body) -> bool:
    return any(each.kind.startswith("response.") or each.fields.get("object") == "response" for each in body.events)


def read(body: Body, draft: Draft, asked: str) -> Turn:
    taken: set[str] = set()  # of the step: the ids of the items that were read, or their kinds where pieces have no id
    for event in body.events:
        fields, kind = event.fields, event.kind
        if kind in _DELTAS:
            taken.add(fields.get("item_id") or _DELTAS[kind])
            draft.write((_DELTAS[kind], fields.get("item_id")), _DELTAS[kind], fields["delta"])
        elif kind == "response.function_call_arguments.delta":
            draft.write(fields.get("item_id"), "function_call", fields["delta"], "arguments")
        elif kind == "response.output_item.added" and fields["item"]["type"] not in ("message", "reasoning"):
            draft.block(fields["item"].get("id"), **fields["item"])
        elif kind == "response.output_item.done":
            _take_item(fields["item"], draft, taken)
        elif kind in _ENDS or ("output" in fields and "status" in fields):
            _take_response(fields.get("response", fields) or {}, kind.removeprefix("response."), draft, taken)
        elif kind == "response.created":
            draft.awaits_its_stop, draft.has_ended = True, False
        elif not kind.startswith("response."):
            draft.take_other(event)
    return draft.turn()


def _take_item(item: Mapping[str, Any], draft: Draft, taken: set[str]) -> None:
    """The pieces are what the user saw, even if a filter has emptied the whole item."""
    kinds = {"message": {"text", "refusal"}, "reasoning": {"reasoning"}}.get(item["type"])
    name = item.get("id") or as_text(item)
    if name in taken or (kinds and kinds & taken):
        return
    taken.add(name)
    if kinds:
        draft.add(parts_in(item["content"] if item["type"] == "message" else item))
    else:
        draft.block(item.get("id") or (None if None in draft.open else name), **item)


def _take_response(response: Mapping[str, Any], said: str, draft: Draft, taken: set[str]) -> None:
    for item in response.get("output") or []:
        _take_item(item, draft, taken)
    status = response.get("status") or said
    if status in ("failed", "cancelled"):
        draft.error = as_text(response.get("error")) or status
    draft.finish_reason = (response.get("incomplete_details") or {}).get("reason") or status
    draft.end_step()
    taken.clear()
    draft.has_ended, draft.awaits_its_stop = True, False


def history(turns: Sequence[Turn]) -> Iterator[Any]:
    for role, text, calls in steps_of(turns):
        yield from [{"role": role, "content": text}] if text else []
        for call in calls:
            yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": as_text(call.arguments)}
            yield {"type": "function_call_output", "call_id": call.id, "output": call.result}
