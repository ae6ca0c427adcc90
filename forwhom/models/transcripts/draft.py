"""A turn while its stream is being read."""

import json
from collections.abc import Hashable, Iterable
from typing import Any

from forwhom.core.text import excerpt
from forwhom.models.transcripts.blocks import parts_in
from forwhom.models.transcripts.events import Event
from forwhom.models.transcripts.own_fields import (
    OwnFields,
    is_a_thought,
    is_about_a_tool,
    places_with_words,
    without_actions,
)
from forwhom.models.transcripts.turns import Part, Text, ToolCall, ToolResult, Turn, Unreadable, as_text, with_results

_FAILED = ("error", "abort", "aborted", "failed")  # how the kinds of such events end
_CALL_IN_PIECES = ("tool_call_start", "tool_call_args", "tool_call_chunk", "tool_call_end")  # AG-UI's
REPLACED = Text("[That text was then replaced by this:]")


class Draft:
    """Pieces are added to open blocks. A step is one message of the model's, and an agent takes several."""

    def __init__(self, own: OwnFields) -> None:
        self.own = own
        self._steps: list[list[dict[str, Any] | Part]] = [[]]
        self.unplaced: dict[str, list[Event]] = {}  # by kind: the events from which nothing was read
        self.open: dict[Hashable, dict[str, Any]] = {}
        self.finish_reason: str | None = None
        self.error: str | None = None
        self.has_ended = False
        self.awaits_its_stop = False  # a message has begun in a protocol that marks each one's end

    @property
    def has_text(self) -> bool:
        return any(isinstance(part, Text) for part in self._parts())

    def block(self, key: Hashable, **fields: Any) -> dict[str, Any]:
        """The step's block of this key, which is opened if need be, with these fields where they have a value."""
        if key not in self.open:
            self.open[key] = {}
            self._steps[-1].append(self.open[key])
        self.open[key] |= {name: value for name, value in fields.items() if value not in (None, "")}
        self.has_ended = False
        return self.open[key]

    def write(self, key: Hashable, kind: str, piece: Any, field: str = "text") -> None:
        if piece:
            block = self.block(key) if key in self.open else self.block(key, type=kind)
            block[field] = (block[field] if isinstance(block.get(field), str) else "") + as_text(piece)

    def add(self, parts: Iterable[Part]) -> None:
        self._steps[-1] += parts

    def end_step(self) -> None:
        self._steps.append([])
        self.open = {}

    def replace_text(self, text: str) -> None:
        """Words that are taken back have been shown all the same."""
        blocks = [each for step in self._steps for each in step if isinstance(each, dict) and each["type"] == "text"]
        if text.startswith(before := "".join(block["text"] for block in blocks)):
            text = text.removeprefix(before)
        else:
            self.end_step()
            self.add([REPLACED])
            self.end_step()
        self.write("text", "text", text)

    def take_other(self, event: Event, between: str = "") -> None:
        """An event that the protocol does not define. Words in it must be accounted for."""
        if event.kind in _CALL_IN_PIECES and (call_id := event.fields.get("toolCallId")):
            self.open.pop("text", None)
            self.block(call_id, type="tool_call", id=call_id, name=event.fields.get("toolCallName"))
            self.write(call_id, "tool_call", event.fields.get("delta"), "arguments")
            return
        actions, text = self.own.actions_in(event), self.own.text_in(event, between)
        self.take_actions(actions)
        if is_a_thought(event):
            self.write("own reasoning", "reasoning", text or (event.data if isinstance(event.data, str) else ""))
        elif text and not is_about_a_tool(event):
            self._take_text(event, text)
        elif not event.closes_the_stream:
            self.unplaced.setdefault(event.kind, []).append(without_actions(event))
        has_failed = event.closes_the_stream and event.fields.get("status") in _FAILED
        if (has_failed or event.kind.endswith(_FAILED)) and not is_about_a_tool(event):
            self.error = str(event) or event.kind
        if event.closes_the_stream and not self.awaits_its_stop:
            self.has_ended = True

    def _take_text(self, event: Event, text: str) -> None:
        written = self.open.get("text", {}).get("text", "")
        is_last = event.ends_a_message or event.closes_the_stream  # which may have the whole answer again
        if self.own.cumulative and "text" in self.open and not text.startswith(written):
            self.block("text", text=text)
        elif self.own.cumulative or event.kind.endswith("replace") or (is_last and text.startswith(written)):
            self.replace_text(text)
        else:
            self.write("text", "text", text)

    def take_actions(self, actions: Iterable[ToolCall | ToolResult]) -> None:
        """A call that is reported again, as when it has its result, counts once."""
        known = [part for part in self._parts() if isinstance(part, ToolCall)] if actions else []
        for action in actions:
            same = isinstance(action, ToolCall) and next((call for call in known if _are_one(call, action)), None)
            if isinstance(action, ToolCall) and same:
                self.add([ToolResult(action.result, same.id, action.status)] if action.result else [])
            else:
                self.add([action])
                self.open.pop("text", None)

    def _parts(self) -> list[Part]:
        return [part for step in self._steps for part in parts_in(step)]

    def turn(self) -> Turn:
        """Raises Unreadable if words came that may have been shown, and were not read."""
        for kind, events in self.unplaced.items() if not self.error else []:
            if places := places_with_words(events, at_least=1 if kind.startswith("data-") else 2):
                raise Unreadable(_advice(events[0], places[0], self.own.reply))
        return Turn("assistant", with_results(self._parts()), self.finish_reason, self.error, self.has_ended)


def _are_one(call: ToolCall, other: ToolCall) -> bool:
    if call.id and call.id == other.id and (call.arguments or not other.arguments):
        return True
    is_alike = call.name == other.name and other.arguments in (call.arguments, None)
    return is_alike and not (call.id and other.id)


def _advice(event: Event, place: str, reply: str | None) -> str:
    name = next((name for name in ("type", "event") if isinstance(event.fields.get(name), str)), None)
    if name:
        condition = f"{name} == '{excerpt(event.fields[name], 60)}'"
        place = f"{condition} && {place}"
    else:
        condition = place if event.name in ("", "message") else event.name
    place = f"({place}) || ({reply})" if reply else place
    return (
        f"words that are not part of its protocol: {excerpt(str(event), 150)}. If the user sees them, set "
        f"reply = {json.dumps(place)}. If not, set ignore = {json.dumps(condition)}"
    )
