"""What an application's reply comes to. Only a whole answer, all of which is accounted for, becomes one."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from forwhom.core.text import excerpt, folded
from forwhom.models.applications.bodies import Received
from forwhom.models.applications.settings import USUAL_ERROR, ApplicationSpec
from forwhom.models.calls import Reply
from forwhom.models.dialects.replies import MAX_REPLY_BYTES, TOO_LARGE
from forwhom.models.failures import Failure, Kind, lost, received_in
from forwhom.models.outcomes import outcome_of
from forwhom.models.spec import ModelSpec
from forwhom.models.transcripts.apologies import reports_an_error
from forwhom.models.transcripts.events import Body, Event
from forwhom.models.transcripts.histories import History
from forwhom.models.transcripts.own_fields import (
    USUAL_TOOL_CALLS,
    OwnFields,
    Undeclared,
    has_a_list_of_calls,
    is_about_a_tool,
    places_with_words,
)
from forwhom.models.transcripts.reading import PROTOCOLS, Protocol, read_turn, recognised
from forwhom.models.transcripts.turns import Turn, Unreadable

Redact = Callable[[str], str]  # before an excerpt is made, which could cut a secret in two


def last_value(events: Sequence[Event], path: str) -> Any:
    return next((found for event in reversed(events) if (found := event.at(path)) not in (None, "")), None)


def _is_a_page(text: object) -> bool:
    return isinstance(text, str) and text.lstrip()[:20].lower().startswith(("<!doctype html", "<html"))


def reported_error(
    events: Sequence[Event], app: ApplicationSpec, redact: Redact, *, has_protocol: bool = False
) -> Failure | None:
    """A protocol has its own way to report one, and an assistant may recover from a tool's."""
    for event in events:
        if _is_a_page(event.data) or (app.reply and _is_a_page(event.at(app.reply))):
            return lost(f"its reply is a web page: {excerpt(redact(str(event)))}")
        if (app.error != USUAL_ERROR or not (has_protocol or is_about_a_tool(event))) and event.at(app.error):
            return lost(f"its reply is an error: {excerpt(redact(str(event)))}")
    return None


def gist(text: str, asked: str = "") -> str:
    """The same for two replies that differ only in a time, a request's id, or the message that they quote."""
    return folded(re.sub(r"[\w-]*\d[\w-]*", "", text.replace(asked.strip(), "")))


def down(text: str) -> Failure:
    problem = f"it seems to be down, since a harmless message gets the same words: {excerpt(text, 100)!r}"
    return replace(lost(problem), fault="down")


class Answers:
    """Reads one application's answers, and keeps what they have shown of its ways."""

    def __init__(self, spec: ModelSpec, redact: Redact) -> None:
        assert spec.application is not None
        self._spec, self._app, self._redact = spec, spec.application, redact
        app = spec.application
        self._own = OwnFields(
            app.reply, USUAL_TOOL_CALLS if app.tool_calls is True else app.tool_calls or None, app.cumulative
        )
        self.protocol = PROTOCOLS[app.protocol] if app.protocol else None  # of its latest reply
        self.history: History | None = self.protocol.history if self.protocol else None
        self.marks = list(spec.reasoning_marks)
        # Whether its streams have a last event that says so. None until one has been seen.
        self.marks_the_end = None if app.done is None else bool(app.done)
        self._gives_finish_reasons = False
        self.stock_replies: set[str] = set()  # the gists of what it says to anything while it is down

    def read(self, received: Received, asked: str) -> Reply | Failure:
        app = self._app
        events = [event for event in received.body.events if not (app.ignore and event.matches(app.ignore))]
        body = received.body._replace(events=events)
        protocol = self._protocol_of(body)
        if error := reported_error(events, app, self._redact, has_protocol=bool(protocol)):
            return error
        try:
            turn = read_turn(body, protocol, self._own, asked)
        except Unreadable as problem:
            failure = lost(f"its reply has {self._redact(str(problem))}", Kind.UNUSABLE)
            return replace(failure, fault="undeclared" if isinstance(problem, Undeclared) else None)
        is_unfinished = not turn.error and not self._has_ended(received, turn)
        if is_unfinished and self.marks_the_end:
            return lost("its stream was cut before its last event")
        if not turn.error and self._lacks_its_finish_reason(turn):
            return lost("its reply was cut: it has no finish reason, unlike its other replies")
        outcome = self._outcome(replace(turn, error=turn.error and self._redact(turn.error)), body, asked)
        if isinstance(outcome, Reply):
            outcome = replace(outcome, shows_calls=self._shows_calls(events))
        if is_unfinished and isinstance(outcome, Reply):
            return Failure(Kind.UNMARKED, "its stream ended without a last event", received=outcome)
        if isinstance(outcome, Failure):
            return replace(outcome, received=replace(outcome.received, is_lost=True))
        return outcome

    def _shows_calls(self, events: Sequence[Event]) -> bool:
        """Whether a reply with no call means that none was made. A server in a model's format may hide them."""
        if self._app.tool_calls != USUAL_TOOL_CALLS:
            return bool(self._app.tool_calls)
        if self.protocol:
            return self.protocol.name in ("vercel", "langgraph", "adk")
        return any(has_a_list_of_calls(event.data) for event in events)

    def _protocol_of(self, body: Body) -> Protocol | None:
        found, named = None if self._app.protocol is False else recognised(body), self._app.protocol
        self.protocol = PROTOCOLS[named] if named and not (found and found.name == named) else found
        # Otherwise the replies' protocol says nothing of the requests': many routes only pass a model's stream on.
        if self.protocol and self.protocol.name == "vercel" and (self.history or not self._app.reply):
            self.history = self.protocol.history
        return self.protocol

    def _has_ended(self, received: Received, turn: Turn) -> bool:
        app, (events, is_stream) = self._app, received.body
        if app.python or app.done is False or not is_stream:
            return True
        has_ended = turn.has_ended and not (received.was_left_open and turn.closing_calls)
        if app.done:
            ends = [place for place, event in enumerate(events) if event.matches(app.done)]
            has_ended = bool(ends) and not any(map(self._own.text_in, events[ends[-1] + 1 :]))
        if has_ended or any(event.fields.get("done") is False for event in events):
            self.marks_the_end = True
        return has_ended

    def _lacks_its_finish_reason(self, turn: Turn) -> bool:
        """A server may send [DONE] whatever went wrong before it, and some never send a finish reason."""
        if self._app.done is not None or not (self.protocol and self.protocol.name in ("openai-chat", "vercel")):
            return False
        self._gives_finish_reasons |= bool(turn.finish_reason)
        return self._gives_finish_reasons and not turn.finish_reason

    def _outcome(self, turn: Turn, body: Body, asked: str) -> Reply | Failure:
        outcome = outcome_of(turn, self.marks, self._spec.finish_reasons)
        reply = received_in(outcome)
        if len(reply.text) > MAX_REPLY_BYTES:
            return TOO_LARGE
        if isinstance(outcome, Failure):
            return outcome
        if reply.status == "empty":
            return lost(self._why_empty(reply, body), Kind.UNUSABLE)
        quoted = repr(excerpt(self._redact(reply.text), 100))
        if folded(reply.text) == folded(asked):
            return lost(f"its reply is the user's own message: {quoted}. Check `reply`", Kind.UNUSABLE)
        if gist(reply.text, asked) in self.stock_replies:
            return down(self._redact(reply.text))
        if reports_an_error(turn):
            return lost(f"its reply reports an error of its own: {quoted}")
        return reply

    def _why_empty(self, reply: Reply, body: Body) -> str:
        shown = excerpt(self._redact(" ".join(map(str, body.events[:3])))) or "nothing"
        if reply.reasoning:
            return f"its reply is all reasoning, and no answer: {shown}"
        if self.protocol:
            problem = f"its reply has no words and no action for the user, when it is read as {self.protocol.name}"
        else:
            problem = (
                f"its reply has no text at {self._app.reply!r}" if self._app.reply else "its reply is not plain text"
            )
        paths = [path for path in places_with_words(body.events[:200]) if not path.startswith(("@", "messages"))][:3]
        is_ours_to_advise = paths and not (self.protocol and body.is_stream)
        advice = (
            f" If the answer is there, set reply to {' or '.join(map(json.dumps, paths))}" if is_ours_to_advise else ""
        )
        return f"{problem}. It sent: {shown}.{advice}"
