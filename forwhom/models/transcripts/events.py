"""From the body of a reply to its events. A body that is no stream is one event."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import httpx2
import jmespath

from forwhom.models.transcripts.turns import as_text, decoded

_JSON_LINES = ("ndjson", "jsonl", "json-lines", "stream+json")
_ANY = httpx2.Request("GET", "/")  # which the parser wants for its error messages
_CLOSING = {"done", "end", "close", "stream_end", "stream-end", "run_finished"}
_LAST = {"stop", "finish", "finished", "complete", "completed", "final", "message_stop", "message_end"}


class Cut(Exception):
    """Not all of the reply came, or more than can be taken."""


@dataclass(frozen=True)
class Event:
    """One of a stream's, or a whole reply."""

    data: Any  # JSON, or else text
    name: str = ""

    @classmethod
    def of(cls, text: str, name: str = "") -> "Event":
        """Only an object or a list is read as JSON, since a piece of plain text may look like a number."""
        return cls(decoded(text), name)

    def at(self, path: str) -> Any:
        try:
            return jmespath.search(path, self.data)
        except ValueError:  # one of its functions got a value of another type
            return None

    def matches(self, condition: str) -> bool:
        """By its name, or by a JMESPath that is true of its data."""
        return self.name == condition or bool(self.at(condition))

    @property
    def fields(self) -> Mapping[str, Any]:
        return self.data if isinstance(self.data, Mapping) else {}

    @cached_property
    def kind(self) -> str:
        """What it says that it is."""
        own = self.fields.get("type") or self.fields.get("event")
        return (own if isinstance(own, str) else self.name).lower()

    @property
    def is_sentinel(self) -> bool:
        return bool(self.data == "[DONE]")

    @property
    def closes_the_stream(self) -> bool:
        """Unlike the end of a model's message, after which an agent may go on."""
        return self.is_sentinel or bool({self.kind, self.name} & _CLOSING) or self.fields.get("done") is True

    @property
    def ends_a_message(self) -> bool:
        return bool({self.kind, self.name} & _LAST) or self.fields.get("finished") is True

    def __str__(self) -> str:
        return as_text(self.data)


class Body(NamedTuple):
    events: Sequence[Event]
    is_stream: bool = False


def body_of(text: str, content_type: str) -> Body:
    """Streams often come under the wrong content type, so they are known by their look too. Raises Cut."""
    is_events = "text/event-stream" in content_type
    if re.match(r'\s*(data:\s*[{\["]|event:.*\r?\n)', text) or (is_events and re.search(r"^data:", text, re.MULTILINE)):
        return Body(_unquoted(_sent_events(text)), True)
    is_stream = is_events or any(name in content_type for name in _JSON_LINES)
    lines = [line for line in text.split("\n") if line.strip()]
    if re.match(r'[0-9a-k]:["{\[]', text):
        return Body([*map(_coded_line, lines)], True)
    whole = Event.of(text)
    if lines and (is_stream or isinstance(whole.data, str)) and Event.of(lines[0]).fields:
        events = [Event.of(line.strip()) for line in lines]
        if any(isinstance(event.data, str) and not event.is_sentinel for event in events):
            raise Cut("its stream was cut, or has a line that is not JSON")
        return Body(events, True)
    if isinstance(whole.data, str) and ("json" in content_type or is_events) and text.lstrip().startswith(tuple('"{[')):
        try:
            return Body([Event(json.loads(text))])
        except (ValueError, RecursionError):
            raise Cut("its reply was cut, or is not JSON") from None
    if is_events and re.match(r"\s*(:|id:|retry:|(e|ev|eve|even|event|event:.*|d|da|dat|data)?\s*$)", text):
        return Body([], True)
    return Body([whole], is_stream)


def _sent_events(text: str) -> list[Event]:
    def parsed(stream: str) -> list[Event]:
        response = httpx2.Response(200, headers={"Content-Type": "text/event-stream"}, text=stream, request=_ANY)
        return [Event.of(each.data, each.event) for each in httpx2.EventSource(response, max_event_size=None)]

    ended, blank, rest = text.replace("\r\n", "\n").rpartition("\n\n")
    events, last = parsed(ended + blank), parsed(rest + "\n\n")
    # An event that no blank line ends is whole only if it is JSON, or closes the stream.
    is_whole = all(each.closes_the_stream or not isinstance(each.data, str) for each in last)
    if not is_whole or (rest.strip() and not last and not rest.lstrip().startswith(":")):
        raise Cut("its stream was cut in the middle of an event")
    return events + last


def _unquoted(events: list[Event]) -> list[Event]:
    """Some servers send each piece of text as a JSON string. One piece in quotes does not show that, and all do."""
    try:
        texts = {e.data: json.loads(e.data) for e in events if isinstance(e.data, str) and e.data and not e.is_sentinel}
    except ValueError:
        return events
    if not all(isinstance(text, str) for text in texts.values()):
        return events
    return [Event(texts.get(e.data, e.data), e.name) if isinstance(e.data, str) else e for e in events]


def _coded_line(line: str) -> Event:
    """Of the data stream of Vercel's AI SDK 4, in which a line is a code, a colon and JSON."""
    code, _, data = line.partition(":")
    try:
        return Event(json.loads(data), f"{code}:")
    except (ValueError, RecursionError):
        raise Cut("its stream was cut in the middle of a line") from None
