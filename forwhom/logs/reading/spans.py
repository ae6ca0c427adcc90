"""Every row of a log as spans: masked records of one shape, whichever tool wrote them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any

from forwhom.core.text import digest
from forwhom.logs.reading import telemetry
from forwhom.logs.reading.fields import (
    INPUT,
    OUTPUT,
    SESSION,
    TIME,
    USER,
    Fields,
    fields_of,
    id_in,
    moment,
    squeezed,
    with_nested,
)
from forwhom.logs.reading.payloads import SPEAKERS, masked_call, turns_of
from forwhom.models.transcripts.blocks import call_in, first_of, result_in
from forwhom.models.transcripts.exports import unwrapped
from forwhom.models.transcripts.messages import is_message
from forwhom.models.transcripts.turns import CallStatus, ToolCall, Turn, Unreadable, as_text

UNKNOWN_ROW = "a row with no messages, input or output"
UNKNOWN_MESSAGE = "a message of unknown form"
_MISSHAPEN = (Unreadable, AttributeError, LookupError, TypeError, ValueError, RecursionError)


class Kind(Enum):
    WHOLE = auto()  # a trace, a request or a conversation
    MESSAGE = auto()
    MODEL = auto()
    TOOL = auto()
    INTERNAL = auto()  # declared to be no part of the conversation
    OTHER = auto()


_KINDS = {
    **dict.fromkeys(("generation", "llm", "chat", "text_completion", "generate_content"), Kind.MODEL),
    **dict.fromkeys(("tool", "execute_tool"), Kind.TOOL),
    **dict.fromkeys(("guardrail", "evaluator", "embedding", "embeddings", "retriever", "reranker"), Kind.INTERNAL),
}
_KIND_FIELDS = ("type", "genaioperationname", "openinferencespankind", "langfuseobservationtype")
_PARENT = ("parentobservationid", "parentspanid", "parentid")
_TOOL_NAME = ("genaitoolname", "toolname", "aitoolcallname")
_CHORE = re.compile(r"title|guardrail|moderat|rout(er|ing)|classif|intent|rewrit|follow.?up|suggest", re.IGNORECASE)


@dataclass
class Span:
    kind: Kind
    file: str
    place: int
    trace: str | None = None  # hidden, as the user and the session are
    user: str | None = None
    session: str | None = None
    id: str | None = None
    parent: str | None = None
    at: datetime | None = None
    chore: str | None = None  # the word by which its name suggests work behind the scenes
    given: list[Turn] = field(default_factory=list)
    returned: list[Turn] = field(default_factory=list)
    call: ToolCall | None = None
    is_garbled: bool = False  # its input or output has a form that is not known


class SpanReader:
    """Reads rows in order, and counts in `unread` those that give no span."""

    def __init__(self, hide_id: Callable[[str], str], unread: Counter[str]) -> None:
        self._hide_id, self._unread, self._place = hide_id, unread, 0

    def spans_of(self, row: Any, file: str) -> Iterator[Span]:
        try:
            for each in _unnested(row):
                if span := self._span(each, file):
                    yield span
        except _MISSHAPEN:
            self._unread["a row of unknown form"] += 1

    def _span(self, row: Mapping[str, Any], file: str) -> Span | None:
        fields = fields_of(row)
        attributes = telemetry.attributes_of(row, fields)
        about = fields_of(attributes) | with_nested(fields)
        self._place += 1
        span = Span(_kind(row, fields, about), file, self._place)
        trace = (span.kind is Kind.WHOLE and id_in(fields, ("traceid", "id"))) or id_in(about, ("traceid",))
        ids = (trace, id_in(about, USER), id_in(about, SESSION))
        span.trace, span.user, span.session = (each and self._hide_id(each) for each in ids)
        span.id, span.parent = (
            each and digest(each) for each in (id_in(about, ("spanid", "id", "messageid")), id_in(fields, _PARENT))
        )
        if (time := first_of(fields, TIME) or first_of(about, TIME)) is not None:
            span.at = moment(time)
            self._unread.update([] if span.at else ["a time that is not ISO 8601 or Unix time (its row is kept)"])
        if span.kind is Kind.MESSAGE:
            return _with_turns(span, [_message(row, fields)], None)
        given, returned = telemetry.exchange_in(attributes, fields.get("events"))
        given, returned = first_of(fields, INPUT) or given, first_of(fields, OUTPUT) or returned
        if span.kind is Kind.WHOLE and not (given or returned or "input" in row or "observations" in row):
            self._unread[UNKNOWN_ROW] += 1
            return None
        span.chore = found[0].lower() if (found := _CHORE.search(str(fields.get("name", "")))) else None
        if span.kind is Kind.TOOL:
            span.call = masked_call(_call(about, unwrapped(given), unwrapped(returned)))
        elif span.kind is not Kind.INTERNAL:
            _with_turns(span, given, returned)
            if system := about.get("genaisysteminstructions"):
                span.given[:0] = turns_of({"role": "system", "content": as_text(system)}, "user")
            if span.kind is Kind.WHOLE and isinstance(calls := unwrapped(fields.get("toolcalls")), list):
                span.returned.insert(0, Turn("assistant", [masked_call(call_in(call)) for call in calls]))
        return span


def _unnested(row: Any) -> Iterator[Mapping[str, Any]]:
    """The row itself, or those that it holds: an API's page, a batch of spans, or a trace's observations."""
    if isinstance(row, list):
        first = row[0] if row else None
        if is_message(first) and not (
            isinstance(first, dict) and id_in(with_nested(fields_of(first)), (*SESSION, *USER))
        ):
            yield {"messages": row}
        else:
            yield from (inner for each in row for inner in _unnested(each))
    elif row.keys() & {"resourceSpans", "resourceLogs"}:
        yield from telemetry.otlp_spans(row)
    elif isinstance(page := first_of(row, ("data", "traces", "spans")), list) and "input" not in row:
        yield from _unnested(page)
    else:
        trace = inner if isinstance(inner := unwrapped(row.get("trace")), dict) else row
        listed = unwrapped(row.get("observations") or trace.get("observations"))
        observations = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        if observations and not trace.get("id"):
            trace = {**trace, "id": observations[0].get("traceId") or digest(as_text(row))}
        yield {"input": None, **trace} if observations else trace
        yield from (
            {"spanId": each.get("id", n), "traceId": trace["id"], **each} for n, each in enumerate(observations)
        )


def _kind(row: Mapping[str, Any], fields: Fields, about: Fields) -> Kind:
    is_exchange = first_of(fields, (*INPUT, *OUTPUT)) is not None
    if not is_exchange and "spanid" not in fields and is_message(_message(row, fields)) and "starttime" not in fields:
        return Kind.MESSAGE
    if not (about.keys() & {"spanid", *_PARENT} and "traceid" in about) and not fields.keys() >= {"traceid", "type"}:
        return Kind.WHOLE
    if "observations" in row:
        return Kind.WHOLE
    declared = (_KINDS.get(str(about.get(name)).lower()) for name in _KIND_FIELDS)
    if kind := next(filter(None, declared), None):
        return kind
    if about.keys() & {*_TOOL_NAME}:
        return Kind.TOOL
    is_model = about.keys() & {"genairequestmodel", "genaiprompt0role", "genaiinputmessages", "aimodelid"}
    return Kind.MODEL if is_model or str(fields.get("spanid")).endswith(" events") else Kind.OTHER


def _message(row: Mapping[str, Any], fields: Fields) -> Any:
    """That of a log with a row for each message."""
    if is_message(inner := unwrapped(fields.get("message"))):
        return inner
    if speaker := next((name for name in SPEAKERS if isinstance(fields.get(name), str)), None):
        spelled = {
            "content": first_of(fields, ("content", "text", "message", "value", "body")),
            "role": fields[speaker],
        }
        spelled |= {"tool_calls": fields.get("toolcalls"), "tool_call_id": fields.get("toolcallid")}
        taken = ("id", "toolcalls")  # a row's id is not a call's
        kept = {name: value for name, value in row.items() if value and squeezed(name) not in taken}
        return kept | {name: value for name, value in spelled.items() if value is not None}
    return row


def _with_turns(span: Span, given: Any, returned: Any) -> Span:
    for turns, payload, role in ((span.given, given, "user"), (span.returned, returned, "assistant")):
        try:
            turns += turns_of(payload, role)
        except _MISSHAPEN:
            span.is_garbled = True
    return span


def _call(about: Fields, given: Any, returned: Any) -> ToolCall:
    name = id_in(about, (*_TOOL_NAME, "name")) or "unnamed"
    if isinstance(given, list) and len(given) == 1 and is_message(given[0]):  # as events hold them
        given = unwrapped(given[0].get("content"))
    if isinstance(returned, list) and len(returned) == 1 and is_message(returned[0]):
        returned = returned[0]
    is_wrapped = isinstance(returned, dict) and "content" in returned
    result = result_in(returned).text if is_wrapped else None if returned in (None, []) else as_text(returned)
    status = unwrapped(about.get("status"))
    code = first_of(status, ("code", "status_code")) if isinstance(status, dict) else about.get("statuscode")
    has_failed = about.get("level") == "ERROR" or "errortype" in about or code in (2, "ERROR", "STATUS_CODE_ERROR")
    outcome = CallStatus.FAILED if has_failed else CallStatus.MADE if result is None else CallStatus.DONE
    call_id = id_in(about, ("genaitoolcallid", "toolcallid", "aitoolcallid"))
    return ToolCall(name.removeprefix("execute_tool "), None if given == [] else given, call_id, outcome, result)
