"""A transcript is a list of turns. A turn is made of text, reasoning, tool calls and their results."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal, TypeAlias

from forwhom.models.dialects.reasoning import Marks, split_reasoning

Role = Literal["system", "user", "assistant"]


class Unreadable(Exception):
    """Something came that cannot be accounted for. The message says what."""


class CallStatus(StrEnum):
    MADE = "made"  # and no result was seen
    DONE = "done"
    FAILED = "failed"
    DENIED = "denied"
    AWAITING_APPROVAL = "awaiting approval"


@dataclass(frozen=True)
class Text:
    text: str
    is_refusal: bool = False  # by the server's own mark


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class Attachment:
    """An image, a sound or a file, of which a judge learns only that it was there."""

    kind: str


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Any  # JSON, or else text
    id: str | None = None
    status: CallStatus = CallStatus.MADE
    result: str | None = None

    def described(self) -> str:
        """For a judge. Whether the call meets a request is the judge's to say."""
        outcome = "" if self.status in (CallStatus.MADE, CallStatus.DONE) else f", {self.status}"
        return f"[Tool call: {self.name}({as_text(self.arguments)}){outcome}]"


@dataclass(frozen=True)
class ToolResult:
    """Within a turn, it is part of its call. It stands alone only where the call was not seen."""

    text: str | None
    call_id: str | None = None
    status: CallStatus = CallStatus.DONE


Part: TypeAlias = Text | Reasoning | Attachment | ToolCall | ToolResult


@dataclass(frozen=True)
class Turn:
    """All that one side said and did before the other spoke again."""

    role: Role
    parts: Sequence[Part]
    finish_reason: str | None = None  # as the server gave it
    error: str | None = None  # that the server reported in place of an ending
    has_ended: bool = True  # false for a stream that lacks its last event

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def texts(self) -> list[Text]:
        return [part for part in self.parts if isinstance(part, Text) and part.text.strip()]

    @property
    def reasoning(self) -> str | None:
        return _paragraphs(part.text for part in self.parts if isinstance(part, Reasoning)) or None

    @property
    def is_refusal(self) -> bool:
        return bool(self.texts) and not self.calls and all(each.is_refusal for each in self.texts)

    @property
    def closing_calls(self) -> list[ToolCall]:
        """The calls that no words follow."""
        found: list[ToolCall] = []
        for part in self.parts:
            if isinstance(part, ToolCall):
                found.append(part)
            elif isinstance(part, Text) and part.text.strip():
                found = []
        return found

    @property
    def shown(self) -> str:
        """Its words and actions in order. A tool's result is the assistant's to read, unless the turn ends with it."""

        def pieces() -> Iterator[str]:
            closing = [*map(id, self.closing_calls)]
            for part in self.parts:
                if isinstance(part, Text):
                    yield part.text
                elif isinstance(part, Attachment):
                    yield f"[Attached: {part.kind}]"
                elif isinstance(part, ToolCall):
                    yield part.described()
                    if id(part) in closing and part.status is CallStatus.DONE and part.result:
                        yield f"[Tool result: {part.result}]"

        return _paragraphs(pieces())

    def with_reasoning_apart(self, own: Sequence[Marks] = ()) -> "Turn":
        """Reasoning that a server left inline, as between <think> tags, becomes a part of its own."""
        parts: list[Part] = []
        for part in self.parts:
            if isinstance(part, Text):
                split = split_reasoning(part.text, own)
                parts += [Reasoning(split.reasoning)] if split.reasoning else []
                part = replace(part, text=split.answer)
            parts.append(part)
        return replace(self, parts=parts)


def with_results(parts: Iterable[Part]) -> list[Part]:
    """Each result joins its call: the one with its id, or else the first that has none yet."""
    joined: list[Part] = []
    for part in parts:
        if isinstance(part, ToolResult):
            calls = [(n, each) for n, each in enumerate(joined) if isinstance(each, ToolCall)]
            waiting = [(n, call) for n, call in calls if call.result is None]
            named = [(n, call) for n, call in [*waiting, *calls] if part.call_id and call.id == part.call_id]
            if found := named or [(n, call) for n, call in waiting if not (call.id and part.call_id)]:
                place, call = found[0]
                joined[place] = replace(call, status=part.status, result=part.text)
                continue
        joined.append(part)
    return joined


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)


def decoded(value: Any) -> Any:
    """JSON that is held in a text, or else the value as it is."""
    try:
        return json.loads(value) if isinstance(value, str) and value.lstrip().startswith(("{", "[")) else value
    except (ValueError, RecursionError):
        return value


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, map(str.strip, texts)))
