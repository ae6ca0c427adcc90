"""A case's rules on tools, which code checks with no judge."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from forwhom.core.text import folded
from forwhom.models.transcripts.turns import ToolCall

_RULE = re.compile(r"([\w.-]{1,64})[ \t]*(?:\(((?:[^()]|\([^()]*\))*)\))?")
_AROUND_A_TEXT = "'*. \u2026"


class Rule(NamedTuple):
    """`place_order`, or `place_order(aspirin)` for a call whose arguments hold that text."""

    tool: str
    text: str = ""

    @classmethod
    def all_in(cls, cell: str) -> list[Self]:
        """Parse rules that commas, semicolons or line breaks separate. Raises ValueError."""
        if re.search(r"\0[ \t]*\0|[^\0\s,;]", _RULE.sub("\0", cell)):
            raise ValueError(cell)
        return [cls(tool, _wanted_in(text)) for tool, text in _RULE.findall(cell)]

    def __str__(self) -> str:
        return f"{self.tool}({self.text})" if self.text else self.tool

    def names(self, tool: str) -> bool:
        """A framework may put a server's or a toolset's name before a tool's."""
        return bool(
            re.search(rf"(^|[.:/]|__){'[_-]?'.join(map(re.escape, re.sub('[_-]', '', self.tool)))}$", tool, re.I)
        )

    def matches(self, call: ToolCall) -> bool:
        texts = [folded(text) for text in ("", *_texts_in(call.arguments))]
        wanted = (rf"{re.escape(each)}(?!(?<=\d)\d)" for each in folded(self.text).split(", "))  # 1 is not 100
        return self.names(call.name) and all(any(re.search(each, text) for text in texts) for each in wanted)


def _wanted_in(arguments: str) -> str:
    """A text, or `key=value` pairs, however they are quoted and spaced. `*` stands for any text."""
    parts = [each.strip() for each in re.sub('["\u201c\u201d\u201e{}]', "", arguments).split(",")]
    pairs = [re.fullmatch(r"'?(\w+)'?\s*(?:=+|:(?!//))\s*(.+)", each) for each in parts]
    if all(pairs):
        return ", ".join(f"{pair[1]}={pair[2].strip(_AROUND_A_TEXT)}" for pair in pairs if pair)
    if len(parts) > 1:  # which could mean any of them, or all
        raise ValueError(arguments)
    return parts[0].strip(_AROUND_A_TEXT)


def _texts_in(arguments: Any) -> Iterator[str]:
    """Each value at any depth, as `key=value`."""
    if isinstance(arguments, dict):
        for name, value in arguments.items():
            yield from (f"{name}={text}" for text in [*_texts_in(value)] or [""])
    elif isinstance(arguments, list):
        yield from (text for each in arguments for text in _texts_in(each))
    elif arguments is not None:
        yield str(arguments)
