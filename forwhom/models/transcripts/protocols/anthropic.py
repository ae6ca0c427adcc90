"""Anthropic's Messages."""

from collections.abc import Iterator, Sequence
from typing import Any

from forwhom.models.transcripts.blocks import parts_in
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body
from forwhom.models.transcripts.histories import steps_of, without_system_turn
from forwhom.models.transcripts.turns import Turn, Unreadable

# For each kind of delta: the block that it belongs to, its own field, and the block's.
_DELTAS = {
    "text_delta": ("text", "text", "text"),
    "thinking_delta": ("thinking", "thinking", "thinking"),
    "input_json_delta": ("tool_use", "partial_json", "input"),
}
_WORDLESS_DELTAS = ("signature_delta", "citations_delta", "compaction_delta")


def recognises(body: Body) -> bool:
    return any(
        event.kind in ("content_block_start", "content_block_delta")
        or (event.kind == "message_start" and "message" in event.fields)
        or (event.kind == "message" and isinstance(event.fields.get("content"), list))
        for event in body.events
    )


def read(body: Body, draft: Draft, asked: str) -> Turn:
    for event in body.events:
        fields, kind = event.fields, event.kind
        if kind == "message_start":
            draft.end_step()
            draft.awaits_its_stop, draft.has_ended = True, False
        elif kind == "content_block_start":
            draft.block(fields.get("index"), **fields["content_block"])
        elif kind == "content_block_delta":
            _take_delta(fields.get("index"), fields["delta"], draft)
        elif kind == "message_delta":
            draft.finish_reason = fields["delta"].get("stop_reason")
        elif kind == "message_stop":
            draft.end_step()
            draft.has_ended, draft.awaits_its_stop = True, False
        elif kind == "message" and isinstance(fields.get("content"), list):
            draft.add(parts_in(fields["content"]))
            draft.end_step()
            draft.finish_reason, draft.has_ended = fields.get("stop_reason"), True
        elif kind not in ("content_block_stop", "ping"):
            draft.take_other(event)
    return draft.turn()


def _take_delta(index: int | None, delta: dict[str, Any], draft: Draft) -> None:
    kind = delta.get("type", "text_delta")
    if kind in _DELTAS:
        block, piece, field = _DELTAS[kind]
        draft.write(index, block, delta[piece], field)
    elif kind not in _WORDLESS_DELTAS:
        raise Unreadable(f"a delta of the unknown type {kind!r}")


def history(turns: Sequence[Turn]) -> Iterator[Any]:
    for role, text, calls in steps_of(without_system_turn(turns)):
        if not calls:
            yield {"role": role, "content": text}
            continue
        uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls]
        yield {"role": role, "content": [*([{"type": "text", "text": text}] if text else []), *uses]}
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": call.result} for call in calls]
        yield {"role": "user", "content": results}
