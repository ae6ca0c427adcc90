"""Reading a team's logged conversations, each as an item with its answer."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import LOGGED_AT, Benchmark, Logs
from forwhom.benchmarks.items import Dropped, Ids, Loaded, Metadata, expectation_in
from forwhom.benchmarks.registry import BUILT_IN, get_benchmark
from forwhom.core.errors import UsageError
from forwhom.core.text import counted, excerpt
from forwhom.evaluation.result_files import RESPONSE
from forwhom.evaluation.supplied_answers import BLANK
from forwhom.lake.tables import Row
from forwhom.models.calls import Message
from forwhom.models.dialects.reasoning import split_reasoning
from forwhom.sources.records import Column, Record, clean, plain_name
from forwhom.sources.tables import read_records

log = logging.getLogger(__name__)

COLUMNS = (
    Column("messages"),
    Column("profile", ("user_profile",), required=False),
    Column("id", ("item_id",), required=False),
)
MOST_CHARACTERS = 20_000  # of a request, as in any dataset
_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_SHORTENED = "the earliest turns were not shown to the judge, as the conversation is too long"


@dataclass
class Conversations:
    loaded: list[Loaded] = field(default_factory=list)
    answers: list[Row] = field(default_factory=list)
    left_out: Counter[Dropped] = field(default_factory=Counter)


def holds_conversations(path: Path) -> bool:
    """A table of responses may have `messages` too, as the `results` view does."""
    optional = [Column(each.name, each.aliases, required=False) for each in (COLUMNS[0], RESPONSE)]
    first = next(read_records(path, optional))
    if "messages" not in first.values or RESPONSE.name not in first.values:
        return "messages" in first.values
    last = first.values["messages"][-1:] if isinstance(first.values["messages"], list) else []
    return any(isinstance(turn, dict) and turn.get("role") == "assistant" for turn in last)


def read_conversations(benchmark: Benchmark[Any], paths: Sequence[Path]) -> Conversations:
    if (logs := benchmark.data_layout.logs) is None:
        able = " or ".join(name for name in BUILT_IN if get_benchmark(name).data_layout.logs)
        raise UsageError(
            f"{benchmark.name}'s judge needs more than a conversation and a profile. Import them as {able}."
        )
    found, ids, places = Conversations(), Ids(), dict[str, str]()
    for record in (each for path in paths for each in read_records(path, COLUMNS)):
        if isinstance(read := _read(record, logs, ids), Dropped):
            if read not in found.left_out:
                log.warning("The first conversation with %s: %s.", read.reason, _place(record))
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
        raise UsageError(f"Nothing can be judged: {counts}. Each needs `messages` with a reply, and a `profile`.")
    found.loaded += [*found.left_out.elements(), *logs.shared()]
    return found


def _read(record: Record, logs: Logs, ids: Ids) -> tuple[list[Loaded], Row] | Dropped:
    """The assistant's last messages in a row are the answer. What follows them is left out."""
    turns, facts = list(_turns(record)), _facts(record)
    while turns and turns[-1]["role"] != "assistant":
        turns.pop()
    if turns and not turns[-1]["content"] and _calls_a_tool(record.entries("messages")[len(turns) - 1]):
        return Dropped("a tool call as its last reply")
    said: list[str] = []
    while turns and turns[-1]["role"] == "assistant":
        said.insert(0, turns.pop()["content"])
    if not any(turn["role"] == "user" and turn["content"] for turn in turns):
        return Dropped("no reply to a user's message")
    if not facts:
        return Dropped("no profile")
    reply, (request, is_whole) = split_reasoning("\n\n".join(filter(None, said))), _request(turns)
    if len(request) > MOST_CHARACTERS:
        return Dropped(f"a last turn of over {MOST_CHARACTERS:,} characters")
    item = logs.item(ids.of(record.optional("id"), request, facts, reply.answer), facts, request)
    notes = {LOGGED_AT: _place(record)} | ({} if is_whole else {"warning": _SHORTENED})
    key = {"item_id": item.item_id, "condition": logs.condition, "repeat": 0}
    answer = {"text": reply.answer, "reasoning": reply.reasoning, "messages": turns, "notes": notes, "verdict": None}
    status = (
        {"status": "ok", "error": None} if reply.answer else {"status": "empty", "error": "the logged reply is empty"}
    )
    return [item, Metadata(item.item_id, record, COLUMNS)], BLANK | key | answer | status


def _place(record: Record) -> str:
    return f"{record.path.name}, {record.place}"


def _calls_a_tool(message: Row) -> bool:
    return bool(message.get("tool_calls") or message.get("function_call"))


def _turns(record: Record) -> Iterator[Message]:
    for number, turn in enumerate(record.entries("messages"), 1):
        role = _ROLES.get(str(turn.get("role")).strip().lower()) if isinstance(turn, dict) else None
        if role is None:
            raise record.fault("messages", f"message {number} should be an object whose role is {', '.join(_ROLES)}")
        if (content := turn.get("content")) is None and not {"refusal", "tool_calls", "function_call", "content"} & {
            *turn
        }:
            raise record.fault("messages", f"message {number} has no `content`")
        parts = content if isinstance(content, list) else [content or turn.get("refusal")]
        yield {"role": role, "content": "\n".join(filter(None, map(_text_of, parts)))}


def _text_of(part: Any) -> str:
    """Of a message's content, or of one part of it. An image or a file is only named."""
    if not isinstance(part, dict):
        return clean(part)
    return clean(part.get("text") or part.get("refusal")) or ("" if "text" in part else f"[{clean(part.get('type'))}]")


def _facts(record: Record) -> dict[str, str]:
    """A profile is a text, or an object of attributes."""
    given = record.values.get("profile")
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
