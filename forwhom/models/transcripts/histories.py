"""What the protocols share in writing a conversation's earlier turns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from forwhom.models.transcripts.turns import Role, Text, ToolCall, Turn

History = Callable[[Sequence[Turn]], Iterator[Any]]


class Step(NamedTuple):
    """One message: some words, and the calls that follow them."""

    role: Role
    text: str
    calls: list[ToolCall]


def steps_of(turns: Sequence[Turn]) -> Iterator[Step]:
    """An API rejects a call that has no result, so such a call is only described."""
    for number, turn in enumerate(turns):
        texts, calls = list[str](), list[ToolCall]()
        for place, part in enumerate(turn.parts):
            if isinstance(part, ToolCall) and part.result is not None:
                arguments = part.arguments if isinstance(part.arguments, dict) else {"input": part.arguments}
                named = part.id or f"call_{number}_{place}"
                calls.append(replace(part, id=named, arguments=arguments if part.arguments else {}))
            elif isinstance(part, Text | ToolCall) and (
                text := part.text if isinstance(part, Text) else part.described()
            ):
                if calls:
                    yield Step(turn.role, "\n\n".join(texts), calls)
                    texts, calls = [], []
                texts.append(text)
        yield Step(turn.role, "\n\n".join(texts), calls)


def without_system_turn(turns: Sequence[Turn]) -> Sequence[Turn]:
    if len(turns) < 2 or turns[0].role != "system":
        return turns
    return [Turn("user", [*turns[0].parts, *turns[1].parts]), *turns[2:]]


def plain(turns: Sequence[Turn]) -> Iterator[Any]:
    for turn in turns:
        is_as_typed = len(turn.parts) == 1 and turn.texts
        yield {"role": turn.role, "content": turn.texts[0].text if is_as_typed else turn.shown}
