"""OpenAI's Chat Completions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from forwhom.models.transcripts.blocks import first_of, parts_in
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body
from forwhom.models.transcripts.histories import steps_of
from forwhom.models.transcripts.messages import turns_in
from forwhom.models.transcripts.turns import Reasoning, Text, Turn, as_text

CALLED = ("tool_calls", "function_call")


def recognises(body: Body) -> bool:
    return any(isinstance(event.at("choices[0].delta || choices[0].message"), Mapping) for event in body.events[:50])


def read(body: Body, draft: Draft, asked: str) -> Turn:
    for event in body.events:
        if "choices" not in event.fields:
            draft.take_other(event)
        for choice in (event.fields.get("choices") or [])[:1]:
            if "delta" in choice:
                _take_delta(choice["delta"] or {}, draft)
            else:
                draft.add(turn_of(choice).parts)
            if finish := choice.get("finish_reason"):
                draft.end_step()
                # After a call, only [DONE] shows that the agent does not go on.
                draft.finish_reason, draft.has_ended = finish, finish not in CALLED
            elif draft.open:
                draft.finish_reason = None  # which was an earlier step's
    return draft.turn()


def turn_of(choice: Mapping[str, Any]) -> Turn:
    (turn,) = turns_in({"content": None, **(choice.get("message") or {}), "role": "assistant"})
    return replace(turn, finish_reason=choice.get("finish_reason"))


def _take_delta(delta: Mapping[str, Any], draft: Draft) -> None:
    if delta.get("role") == "tool":
        return draft.add(next(turns_in(delta)).parts)
    draft.write("reasoning", "reasoning", first_of(delta, ("reasoning_content", "reasoning")))
    for part in parts_in(delta.get("content")):
        if isinstance(part, Text | Reasoning):
            kind = "text" if isinstance(part, Text) else "reasoning"
            draft.write(kind, kind, part.text)
    draft.write("text", "text", (delta.get("audio") or {}).get("transcript"))
    draft.write("refusal", "refusal", delta.get("refusal"))
    for piece in delta.get("tool_calls") or [{"function": each} for each in [delta.get("function_call")] if each]:
        key, called = ("call", piece.get("index")), piece.get("function") or piece.get("custom") or {}
        if key in draft.open and piece.get("id") and piece["id"] != draft.open[key].get("id"):
            del draft.open[key]  # some servers number every call 0
        draft.block(key, type="tool_call", id=piece.get("id"), name=called.get("name"))
        draft.write(key, "tool_call", first_of(called, ("arguments", "input")), "arguments")
    return None


def history(turns: Sequence[Turn]) -> Iterator[Any]:
    for role, text, calls in steps_of(turns):
        made = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": as_text(call.arguments)}}
            for call in calls
        ]
        yield {"role": role, "content": text} | ({"tool_calls": made} if made else {})
        yield from ({"role": "tool", "tool_call_id": call.id, "content": call.result} for call in calls)
