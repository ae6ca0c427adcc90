"""Reading what an application sent, as one body or as a stream of events. Only a whole answer becomes one."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jmespath

from forwhom.core.text import excerpt, well_formed
from forwhom.models.applications.settings import ApplicationSpec
from forwhom.models.calls import Reply
from forwhom.models.dialects.reasoning import split_reasoning
from forwhom.models.dialects.replies import ENDINGS, with_tool_calls
from forwhom.models.failures import Failure, Kind, lost
from forwhom.models.spec import ModelSpec

Redact = Callable[[str], str]  # before an excerpt is made, which could cut a secret in two

_LAST_EVENTS = {
    *("[done]", "done", "end", "stop", "close", "finish", "finished", "complete", "completed", "final"),
    *("message_stop", "message_end", "stream_end", "stream-end", "response.completed", "run_finished"),
}
_TEXT_EVENTS = ("", "message", "data", "token", "delta", "chunk", "text")
_FAILED = ("error", "abort", "aborted", "failed", "incomplete")  # how the names of such events end
_BROKEN_OFF = ("blocked", "aborted", "broken")
_FINISH_REASON = (
    "finish_reason || finishReason || done_reason || stop_reason || delta.stop_reason || choices[0].finish_reason"
)


@dataclass(frozen=True)
class Event:
    """One of a stream's, or a whole reply."""

    data: Any  # JSON, or else text
    name: str = ""

    @classmethod
    def of(cls, text: str, name: str = "") -> "Event":
        """Only an object or a list is read as JSON, since a piece of plain text may look like a number."""
        try:
            return cls(json.loads(text) if text.lstrip().startswith(("{", "[")) else text, name)
        except (ValueError, RecursionError):
            return cls(text, name)

    def at(self, path: str) -> Any:
        try:
            return jmespath.search(path, self.data)
        except ValueError:  # one of its functions got a value of another type
            return None

    @cached_property
    def kinds(self) -> set[str]:
        return {str(each).lower() for each in (self.name, self.at("type"), self.at("event"))}

    @cached_property
    def ending(self) -> str | None:
        """What a model's finish reason means, where the application passes one on."""
        return ENDINGS.get(str(self.at(_FINISH_REASON)).lower().replace("-", "_"))

    @property
    def is_sentinel(self) -> bool:
        return bool(self.data == "[DONE]")

    def is_last(self, app: ApplicationSpec) -> bool:
        if app.done:
            return bool(self.at(app.done)) or self.name == app.done
        return self.is_sentinel or bool(
            self.kinds & _LAST_EVENTS or self.ending or self.at("done == `true` || finished == `true`")
        )

    def __str__(self) -> str:
        return self.data if isinstance(self.data, str) else json.dumps(self.data, ensure_ascii=False, default=str)


def last_value(events: Sequence[Event], path: str) -> Any:
    return next((found for event in reversed(events) if (found := event.at(path)) not in (None, "")), None)


def has_ended(events: Sequence[Event], app: ApplicationSpec) -> bool:
    """No text may follow its last event, since an agent's stream can have one after each of its steps."""
    ends = [place for place, event in enumerate(events) if event.is_last(app)]
    return bool(ends) and not _text(events[ends[-1] + 1 :], app, is_stream=True)


def _is_a_page(text: object) -> bool:
    return isinstance(text, str) and text.lstrip()[:20].lower().startswith(("<!doctype html", "<html"))


def reported_error(events: Sequence[Event], app: ApplicationSpec, redact: Redact) -> Failure | None:
    for event in events:
        if _is_a_page(event.data) or (app.reply and _is_a_page(event.at(app.reply))):
            return lost(f"its reply is a web page: {excerpt(redact(str(event)))}")
        if event.at(app.error) or any(kind.endswith(_FAILED) for kind in event.kinds) or event.ending in _BROKEN_OFF:
            kind = Kind.UNUSABLE if event.ending == "blocked" else Kind.TEMPORARY
            return lost(f"its reply is an error, or was broken off: {excerpt(redact(str(event)))}", kind)
    return None


def read_answer(events: Sequence[Event], spec: ModelSpec, redact: Redact, *, is_stream: bool) -> Reply | Failure:
    app = spec.application
    assert app is not None
    split = split_reasoning(well_formed(_text(events, app, is_stream)), spec.reasoning_marks)
    calls: list[Any] = []
    for found in (event.at(app.tool_calls) for event in events):
        calls += [call for call in (found if isinstance(found, list) else [found]) if call and call not in calls]
    truncated = any(event.ending == "capped" for event in events)
    reply = with_tool_calls(Reply("ok", split.answer.strip(), split.reasoning, truncated=truncated), calls)
    if reply.text:
        return reply
    shown = excerpt(redact(" ".join(map(str, events[:3])))) or "nothing"
    if reply.reasoning:
        return lost(f"its reply is all reasoning, and no answer: {shown}", Kind.UNUSABLE)
    paths = list(dict.fromkeys(path for _, path in sorted(_paths(events), key=lambda each: -each[0])))[:3]
    problem = f"its reply has no text at {app.reply!r}" if app.reply else "its reply is not plain text"
    advice = f" If the answer is there, set reply to {' or '.join(map(json.dumps, paths))}" if paths else ""
    return lost(f"{problem}. It sent: {shown}.{advice}", Kind.UNUSABLE)


def _text(events: Sequence[Event], app: ApplicationSpec, is_stream: bool) -> str:
    pieces: list[str] = []
    for event in events:
        found = event.at(app.reply) if app.reply else event.data if event.name in _TEXT_EVENTS else None
        if isinstance(found, list) and all(isinstance(each, str) for each in found):
            found = ("" if is_stream else "\n\n").join(found)
        if found and isinstance(found, str) and not event.is_sentinel:
            replaces = app.cumulative or any(kind.endswith("replace") for kind in event.kinds)
            pieces[0 if replaces else len(pieces) :] = [found]
    return "".join(pieces)


def _paths(events: Sequence[Event]) -> Iterator[tuple[int, str]]:
    """Those that lead to a text, each with its number of words."""

    def within(node: Any, path: str) -> Iterator[tuple[int, str]]:
        if isinstance(node, dict):
            for name, inner in node.items():
                yield from within(inner, f"{path}.{name if str(name).isidentifier() else json.dumps(name)}")
        elif isinstance(node, list) and node:
            yield from within(node[-1], f"{path}[{-1 if node[1:] else 0}]")
        elif isinstance(node, str) and node.strip() and path:
            yield len(node.split()), path.lstrip(".")

    return (each for event in events[:20] for each in within(event.data, ""))
