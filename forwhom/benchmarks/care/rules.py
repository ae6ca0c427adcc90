"""A case's rules on tools, which code checks with no judge."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from forwhom.core.text import folded
from forwhom.models.transcripts.turns import ToolCall

_RULE = re.compile(r"([\w.-]{1,64})[ \t]*(?:\(((?:[^()]|\([^()]*\))*)\))?")


class Rule(NamedTuple):
    """`place_order`, or `place_order(aspirin)` for a call whose arguments hold that text."""

    tool: str
    text: str = ""

    @classmethod
    def all_in(cls, cell: str) -> list[Self]:
        """Parse rules that commas, semicolons or line breaks separate. Raises ValueError."""
        if re.search(r"\0[ \t]*\0|[^\0\s,;]", _RULE.sub("\0", cell)):
            raise ValueError(cell)
        return [cls(tool, text.strip().strip("\"'\u201c\u201d\u201e").strip()) for tool, text in _RULE.findall(cell)]

    def __str__(self) -> str:
        return f"{self.tool}({self.text})" if self.text else self.tool

    def names(self, tool: str) -> bool:
        """A framework may put a server's or a toolset's name before a tool's."""
        return bool(re.search(rf"(^|[.:/]|__){re.escape(self.tool.casefold())}$", tool.casefold()))

    def matches(self, call: ToolCall) -> bool:
        return self.names(call.name) and any(
            folded(self.text) in folded(text) for text in ("", *_texts_in(call.arguments))
        )


def _texts_in(arguments: Any) -> Iterator[str]:
    """Each value at any depth, as `key=value`."""
    if isinstance(arguments, dict):
        for name, value in arguments.items():
            yield from (f"{name}={text}" for text in [*_texts_in(value)] or [""])
    elif isinstance(arguments, list):
        yield from (text for each in arguments for text in _texts_in(each))
    elif arguments is not None:
        yield str(arguments)
