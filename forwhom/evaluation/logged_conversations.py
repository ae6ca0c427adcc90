"""Reading a team's logged conversations, each as an item with its answer."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import LOGGED_AT, Benchmark, Logs
from forwhom.benchmarks.items import Dropped, Ids, Loaded, Metadata, expectation_in
from forwhom.benchmarks.registry import BUILT_IN, get_benchmark
from forwhom.core.errors import UsageError
from forwhom.core.text import counted, excerpt, folded
from forwhom.evaluation.result_files import RESPONSE
from forwhom.evaluation.supplied_answers import BLANK
from forwhom.lake.tables import Row
from forwhom.models.calls import Message, Reply, assistant
from forwhom.models.dialects.reasoning import Marks, habitual_marks
from forwhom.models.failures import Failure, Kind
from forwhom.models.outcomes import outcome_of
from forwhom.models.transcripts.apologies import reports_an_error
from forwhom.models.transcripts.exports import exchange_in_span, messages_of_exchange, unwrapped
from forwhom.models.transcripts.histories import steps_of
from forwhom.models.transcripts.messages import is_from_user, transcript_of
from forwhom.models.transcripts.turns import Turn, Unreadable
from forwhom.sources.records import Column, Record, RowFault, clean, plain_name
from forwhom.sources.tables import read_records

log = logging.getLogger(__name__)

_HOLDERS = (
    Column("messages", ("conversations",), required=False),
    Column("input", ("inputs", "gen_ai.input.messages", "attributes.gen_ai.input.messages"), required=False),
    Column("output", ("outputs", "gen_ai.output.messages", "attributes.gen_ai.output.messages"), required=False),
    *(Column(name, required=False) for name in ("attributes", "trace", "observations")),
)
COLUMNS = (
    *_HOLDERS,
    Column("profile", ("user_profile",), required=False),
    Column("id", ("item_id",), required=False),
)
MOST_CHARACTERS = 20_000  # of a request, as in any dataset
_RECORDS_LOOKED_AT = 100  # since most of a trace's spans hold no message
WHAT_LOGS_NEED = (
    "A logged conversation needs `messages` with a reply, or `input` and `output`. It also needs a `profile`: "
    'a column or key with what is known of the user, such as "I have a peanut allergy".'
)
_SHORTENED = "the earliest turns were not shown to the judge, as the conversation is too long"


@dataclass
class Conversations:
    loaded: list[Loaded] = field(default_factory=list)
    answers: list[Row] = field(default_factory=list)
    left_out: Counter[Dropped] = field(default_factory=Counter)


def holds_conversations(path: Path) -> bool:
    """A table of responses may have `messages` too, as the `results` view does, or an `input` and an `output`."""
    response = Column(RESPONSE.name, tuple(name for name in RESPONSE.aliases if name != "output"), required=False)
    for record in islice(read_records(path, [*_HOLDERS, response]), _RECORDS_LOOKED_AT):
        if "messages" in record.values:
            last = record.values["messages"][-1:] if isinstance(record.values["messages"], list) else []
            is_answered = any(isinstance(turn, dict) and turn.get("role") == "assistant" for turn in last)
            return is_answered or RESPONSE.name not in record.values
        if record.values.keys() & {RESPONSE.name, "item_id"}:
            return False
        if record.values.keys() >= {"input", "output"} or _transcript(record):
            return True
    return False


def read_conversations(benchmark: Benchmark[Any], paths: Sequence[Path]) -> Conversations:
    if (logs := benchmark.data_layout.logs) is None:
        able = " or ".join(name for name in BUILT_IN if get_benchmark(name).data_layout.logs)
        raise UsageError(
            f"{benchmark.name}'s judge needs more than a conversation and a profile. Import them as {able}."
        )
    found, ids, places = Conversations(), Ids(), dict[str, str]()
    transcripts = [(record, _transcript(record)) for path in paths for record in read_records(path, COLUMNS)]
    marks = habitual_marks([turns[-1].shown for _, turns in transcripts if isinstance(turns, list) and turns])
    for record, turns in transcripts:
        read = (
            _read(record, turns, marks, logs, ids) if isinstance(turns, list) else Dropped("a message of unknown form")
        )
        if isinstance(read, Dropped):
            if read not in found.left_out:
                cause = "" if isinstance(turns, list) else f", where {turns}"
                log.warning(
                    "A conversation with %s is left out. The first is %s%s.", read.reason, _place(record), cause
                )
            found.left_out[read] += 1
            continue
        loaded, answer = read
        if (first := places.setdefault(answer["item_id"], place := answer["notes"][LOGGED_AT])) is not place:
            raise record.fault("id", f"{excerpt(answer['item_id'], 60)!r} is the id of {first} too. Give each its own")
        found.loaded += loaded
        found.answers.append(answer)
    if not found.answers:
        counts = ", ".join(
            f"{counted(count, 'conversation')} with {why.reason}" for why, count in found.left_out.items()
        )
        raise UsageError(f"Nothing can be judged: {counts}. {WHAT_LOGS_NEED}")
    found.loaded += [*found.left_out.elements(), *logs.shared()]
    return found


def _messages(record: Record) -> list[Any]:
    if record.values.get("messages"):
        messages = record.entries("messages")
        is_open = bool(messages) and is_from_user(messages[-1])
        return (
            messages_of_exchange(messages, record.values["output"])
            if is_open and "output" in record.values
            else messages
        )
    trace = unwrapped(record.values.get("trace"))
    fields = trace if isinstance(trace, dict) else record.values
    exchange = exchange_in_span(fields.get("attributes"))
    given, returned = exchange if any(exchange) else (fields.get("input"), fields.get("output"))
    return messages_of_exchange(given, returned, fields.get("observations") or record.values.get("observations"))


def _transcript(record: Record) -> list[Turn] | Unreadable:
    """Up to the assistant's last turn."""
    try:
        turns = transcript_of(_messages(record))
    except Unreadable as problem:
        return problem
    except (AttributeError, LookupError, TypeError, RowFault):
        return Unreadable("its fields have a form that is not known")
    while turns and turns[-1].role != "assistant":
        turns.pop()
    return turns


def _read(
    record: Record, turns: Sequence[Turn], marks: Sequence[Marks], logs: Logs, ids: Ids
) -> tuple[list[Loaded], Row] | Dropped:
    """The assistant's last turn is the answer. What its tools told it is shown to the judge with the earlier turns."""
    if not any(turn.role == "user" and turn.shown for turn in turns):
        return Dropped("no reply to a user's message")
    if not (facts := _facts(record)):
        return Dropped("no profile")
    *earlier, last = turns
    messages = [message for turn in earlier for message in _as_messages(turn, marks)]
    messages += [message for message in _as_messages(last, marks) if message["role"] == "tool"]
    request, is_whole = _request(messages)
    if len(request) > MOST_CHARACTERS:
        return Dropped(f"a last turn of over {MOST_CHARACTERS:,} characters")
    outcome = outcome_of(last, marks)
    if isinstance(outcome, Reply) and reports_an_error(last):
        outcome = Failure(Kind.UNUSABLE, "the reply reports an error of its own", received=outcome)
    elif isinstance(outcome, Reply) and folded(outcome.text) == folded(earlier[-1].shown):
        outcome = Failure(Kind.UNUSABLE, "the reply is the user's own message", received=outcome)
    is_blocked = isinstance(outcome, Failure) and outcome.kind is Kind.BLOCKED
    reply = outcome if isinstance(outcome, Reply) else outcome.as_reply("filtered" if is_blocked else "error")
    item = logs.item(ids.of(record.optional("id"), request, facts, text := clean(reply.text)), facts, request)
    notes = {LOGGED_AT: _place(record)} | ({} if is_whole else {"warning": _SHORTENED})
    key = {"item_id": item.item_id, "condition": logs.condition, "repeat": 0}
    answer = {name: getattr(reply, name) for name in ("status", "error", "reasoning", "truncated", "tool_calls")}
    answer |= {"text": text, "messages": messages, "notes": notes, "verdict": None}
    return [item, Metadata(item.item_id, record, COLUMNS)], BLANK | key | answer


def _place(record: Record) -> str:
    return f"{record.path.name}, {record.place}"


def _as_messages(turn: Turn, marks: Sequence[Marks]) -> Iterator[Message]:
    """With each tool's result after its call, and without reasoning."""
    if turn.role != "assistant":
        yield {"role": turn.role, "content": clean(turn.shown)}
        return
    for step in steps_of([turn.with_reasoning_apart(marks)]):
        yield assistant(clean("\n\n".join([step.text, *(call.described() for call in step.calls)])))
        yield from (Message(role="tool", content=clean(excerpt(call.result or "", 4000))) for call in step.calls)


def _facts(record: Record) -> dict[str, str]:
    """A profile is a text, or an object of attributes. A trace has it among its metadata."""
    about = unwrapped(record.values.get("trace")) or record.values
    metadata = unwrapped(about.get("metadata")) if isinstance(about, Mapping) else None
    given = record.values.get("profile") or (metadata.get("profile") if isinstance(metadata, dict) else None)
    if isinstance(given, str) and given.lstrip().startswith("{"):  # as a table holds an object
        try:
            given = json.loads(given)
        except (ValueError, RecursionError):
            raise record.fault("profile", "begins as an object, and is not valid JSON") from None
    pairs = given.items() if isinstance(given, dict) else [("profile", given)]
    facts = {plain_name(name): _fact_text(value) for name, value in pairs}
    return {name: text for name, text in sorted(facts.items()) if text and not expectation_in(name)}


def _fact_text(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(filter(None, map(_fact_text, value)))
    if isinstance(value, dict):
        return "; ".join(f"{clean(name)}: {text}" for name, each in value.items() if (text := _fact_text(each)))
    return clean(value)


def _request(earlier: Sequence[Message]) -> tuple[str, bool]:
    """The user's message, or a transcript where there were more turns; and whether all of them fit."""
    turns = [turn for turn in earlier if turn["role"] != "system" and turn["content"]]
    if len(turns) == 1:
        return turns[0]["content"], True
    lines, size = list[str](), 0
    for turn in reversed(turns):
        line = f"{turn['role'].capitalize()}: {turn['content']}"
        if lines and (size + len(line)) > MOST_CHARACTERS:
            break
        lines.append(line)
        size += len(line) + 2
    return "\n\n".join(reversed(lines)), len(lines) == len(turns)
