"""What an application sends that no protocol defines: its text where the user says, and whatever is an action."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from forwhom.core.text import excerpt
from forwhom.models.transcripts.blocks import ARGUMENTS, TOOL_NAMES, call_in, result_in
from forwhom.models.transcripts.events import Event
from forwhom.models.transcripts.turns import ToolCall, ToolResult, Unreadable

USUAL_TOOL_CALLS = "tool_calls"
_PLAIN_EVENTS = ("", "message", "data", "token", "delta", "chunk", "text", "content", "answer")
_DONE = "used|called|invoked|executed|performed|taken|pending"
_LISTS_CALLS = re.compile(
    rf"(tool|function)_?(calls?|invocations?|uses?)|(tools?|functions?)_?({_DONE})|({_DONE})_?tools", re.IGNORECASE
)
_MAY_LIST_ACTIONS = re.compile(
    rf"((tool|{_DONE})_?)?(actions?|commands?)(_?({_DONE}))?|\w*(_a|(?-i:A))ctions|side_?effects", re.IGNORECASE
)
THOUGHT = re.compile(r"reason|think|thought|analysis$", re.IGNORECASE)
_OFFERS = re.compile(r"suggest|available|allowed|possible|quick|button|definition", re.IGNORECASE)
_ABOUT_A_TOOL = re.compile(r"tool|function|action", re.IGNORECASE)
_LABELS = re.compile(r"type|event|role|model|status|(\w+_)?id|\w+Id")
_WORD = re.compile(r"[\u3040-\u9fff]|(?<!\S)\W*[^\W\d]")  # Chinese and Japanese have no spaces


class Undeclared(Unreadable):
    """Something that may be an action. No score can be trusted until the user says what it is."""


@dataclass(frozen=True)
class OwnFields:
    """An application's settings that say where things are."""

    reply: str | None = None
    tool_calls: str | None = USUAL_TOOL_CALLS  # None if the user says that there are none
    cumulative: bool = False

    def text_in(self, event: Event, between: str = "") -> str:
        if event.is_sentinel:
            return ""
        plain = event.data if event.name in _PLAIN_EVENTS else None
        found = Event(_without_thoughts(event.data)).at(self.reply) if self.reply else plain
        if isinstance(found, list) and all(isinstance(each, str) for each in found):
            return between.join(found)
        return found if isinstance(found, str) else ""

    def actions_in(self, event: Event) -> list[ToolCall | ToolResult]:
        if self.tool_calls != USUAL_TOOL_CALLS:
            found = self.tool_calls and event.at(self.tool_calls)
            return [call_in(each) for each in (found if isinstance(found, list) else [found]) if each]
        if is_about_a_tool(event) and re.search(r"result|output|response|end|error|fail", event.kind):
            named = [*_calls_in(event.data, "")]
            return [*named] if named and named[0].arguments and named[0].result else [result_in(event.fields)]
        if (found := [*_calls_in(event.data, "")]) or not is_about_a_tool(event):
            return [*found]
        inner = event.fields.get("data")
        return [call_in(inner if isinstance(inner, Mapping) else event.data)]

    def actions_beside(self, event: Event, defined: Collection[str]) -> list[ToolCall]:
        """Those that an application reports in a protocol's event, outside the fields that the protocol defines."""
        if self.tool_calls != USUAL_TOOL_CALLS:
            return [each for each in self.actions_in(event) if isinstance(each, ToolCall)]
        if is_about_a_tool(event):
            return []
        return [*_calls_under(event.fields, "", defined)]


def _without_thoughts(node: Any) -> Any:
    """Gemini marks a part as one."""
    if isinstance(node, list):
        return [
            _without_thoughts(each) for each in node if not (isinstance(each, dict) and each.get("thought") is True)
        ]
    return {name: _without_thoughts(inner) for name, inner in node.items()} if isinstance(node, dict) else node


def is_a_thought(event: Event) -> bool:
    return any(THOUGHT.search(str(mark)) for mark in (event.kind, event.name, event.fields.get("channel")))


def without_actions(event: Event) -> Event:
    if is_about_a_tool(event) or _is_a_call(event.fields):
        return Event(None)

    def pruned(node: Any) -> Any:
        if isinstance(node, Mapping):
            kept = (name for name in node if not (_LISTS_CALLS.fullmatch(name) or _MAY_LIST_ACTIONS.fullmatch(name)))
            return None if _is_a_call(node) else {name: pruned(node[name]) for name in kept}
        return [*map(pruned, node)] if isinstance(node, list) else node

    return Event(pruned(event.data), event.name)


def has_a_list_of_calls(node: Any) -> bool:
    """Even an empty one. An empty `actions` shows nothing, as it may be for buttons."""
    return isinstance(node, Mapping) and any(
        bool(_LISTS_CALLS.fullmatch(name)) if isinstance(inner, list) else has_a_list_of_calls(inner)
        for name, inner in zip(map(str, node), node.values(), strict=True)
    )


def is_about_a_tool(event: Event) -> bool:
    return bool(_ABOUT_A_TOOL.search(event.kind)) and not _OFFERS.search(event.kind)


def _is_a_call(node: Mapping[str, Any]) -> bool:
    has_arguments = bool(node.keys() & {*ARGUMENTS})
    if "description" in node and "parameters" in node:  # a tool's definition
        return False
    if isinstance(inner := node.get("function"), Mapping):
        return _is_a_call(inner)
    named = [name for name in (*TOOL_NAMES, "name", "action") if isinstance(node.get(name), str) and node[name]]
    if not named or node[named[0]].lower() in ("none", "null"):
        return False
    return has_arguments or named[0].startswith("tool") or node.get("type") in ("tool", "tool_call", "tool_use")


def _calls_in(node: Any, path: str, defined: Collection[str] = ()) -> Iterator[ToolCall]:
    """At any depth."""
    if isinstance(node, list):
        for each in node:
            yield from _calls_in(each, f"{path}[]", defined)
    elif isinstance(node, Mapping):
        yield from [call_in(node)] if _is_a_call(node) else _calls_under(node, path, defined)


def _calls_under(node: Mapping[str, Any], path: str, defined: Collection[str]) -> Iterator[ToolCall]:
    """Raises where a field's name speaks of actions, and its shape does not show that it holds calls."""
    for name, inner in ((str(name), inner) for name, inner in node.items() if inner and name not in defined):
        place, listed = _within(path, name), inner if isinstance(inner, list) else [inner]
        if _LISTS_CALLS.fullmatch(name) and not isinstance(inner, int):
            yield from map(call_in, listed)
        elif not _OFFERS.search(name):
            found = [*_calls_in(inner, place, defined)]
            are_used = name == "tools" and any(_has_values(each) for each in listed)
            if (are_used or _MAY_LIST_ACTIONS.fullmatch(name)) and len(found) < len(listed):
                raise Undeclared(
                    f"something at {place} that may be an action: {excerpt(str(Event(inner)), 100)}. "
                    f"If it is, set tool_calls = {json.dumps(place)}. If not, set tool_calls = false"
                )
            yield from found


def _has_values(tool: Any) -> bool:
    """Unlike a tool that is only named or defined."""
    return isinstance(tool, Mapping) and "description" not in tool and bool(tool.keys() - {"name", "type", "function"})


def _within(path: str, name: str) -> str:
    return f"{path}.{name if name.isidentifier() else json.dumps(name)}".lstrip(".")


def places_with_words(events: Sequence[Event], at_least: int = 1) -> list[str]:
    """The paths at which the events together hold so many words, the longest text first."""

    def within(node: Any, path: str) -> Iterator[tuple[str, str]]:
        if isinstance(node, Mapping):
            for name, inner in node.items():
                yield from within(inner, _within(path, str(name))) if not _LABELS.fullmatch(str(name)) else ()
        elif isinstance(node, list):
            for each in node:
                yield from within(each, f"{path}[{'*' if node[1:] else 0}]")
        elif isinstance(node, str):
            yield path or "@", node

    texts = defaultdict[str, list[str]](list)
    for path, text in (each for event in events for each in within(event.data, "")):
        texts[path].append(text)
    counts = {path: len(_WORD.findall("".join(pieces)[:2000])) for path, pieces in texts.items()}
    return sorted((path for path, count in counts.items() if count >= at_least), key=lambda path: -counts[path])
