"""Putting together the accounts of a conversation that several rows give, with nothing told twice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from forwhom.logs.reading.conversations import LoggedTurn
from forwhom.models.transcripts.turns import CallStatus, Part, ToolCall, Turn, with_results

_LOOKED_BACK = 200  # turns, so that a session of any length takes linear time


def paired(turns: Iterable[tuple[Turn, datetime | None]]) -> list[LoggedTurn]:
    """What the user said, each time with all that the assistant said and did in reply."""
    found: list[tuple[list[str], list[Part], datetime | None]] = []
    for turn, at in turns:
        if turn.role == "system" or not turn.parts:
            continue
        if not found or (turn.role == "user" and found[-1][1]):
            found.append(([], [], at))
        if turn.role == "user":
            found[-1][0].extend(part.text.strip() for part in turn.texts)
        else:
            found[-1][1].extend(turn.parts)
    replies = ((said, Turn("assistant", with_results(parts)), at) for said, parts, at in found)
    return [
        LoggedTurn("\n\n".join(said), "\n\n".join(part.text.strip() for part in reply.texts), tuple(reply.calls), at)
        for said, reply, at in replies
        if said or reply.texts or reply.calls
    ]


def merged_texts(texts: Iterable[str]) -> str:
    """A text that repeats the steps before it stands for them."""
    whole = ""
    for text in texts:
        if whole in text:
            whole = text
        elif not (whole.startswith(text) or f"\n\n{text}\n\n" in f"\n\n{whole}\n\n"):
            whole += f"\n\n{text}"
    return whole


def merged_calls(known: Sequence[ToolCall], told: Sequence[ToolCall], *, as_run: bool = False) -> tuple[ToolCall, ...]:
    """Each of `told` is one of `known`, or new. Spans of tools `as_run` may have ids and arguments of their own."""
    tests: list[Callable[[ToolCall, ToolCall], bool]] = [
        lambda a, b: bool(a.id) and a.id == b.id and a.name == b.name,
        lambda a, b: (as_run or not (a.id and b.id)) and (a.name, a.arguments or None) == (b.name, b.arguments or None),
        lambda a, b: as_run and (a.name == b.name or (bool(a.id) and a.id == b.id)),
    ]
    calls, free, new = [*known], [*range(len(known))], [*told]
    for is_same in tests:
        waiting, new = new, []
        for call in waiting:
            if (place := next((n for n in free if is_same(calls[n], call)), None)) is None:
                new.append(call)
                continue
            free.remove(place)
            if call.status is CallStatus.FAILED or (calls[place].result is None and call.result is not None):
                calls[place] = replace(calls[place], status=call.status, result=calls[place].result or call.result)
    return (*calls, *new)


def extend(known: list[LoggedTurn], told: Sequence[LoggedTurn]) -> None:
    """Add what a later request tells. It may repeat all of the history, some of it, or none."""
    *history, last = told
    if goes_on_with(known, told):
        known[-1] = _merged(known[-1], last, merged_texts([known[-1].assistant, last.assistant]))
    else:
        known.append(last)
    before = len(known) - 1
    for turn in reversed(history):
        places = range(before - 1, max(before - _LOOKED_BACK, 0) - 1, -1)
        if (place := next((n for n in places if _is_repeated(known[n], turn)), None)) is None:
            known.insert(before, turn)
        else:
            before, reply = place, known[place].assistant
            known[place] = _merged(known[place], turn, turn.assistant if reply in turn.assistant else reply)


def goes_on_with(known: Sequence[LoggedTurn], told: Sequence[LoggedTurn]) -> bool:
    """Whether a request ends in the last known turn: after a tool's result, as a retry, or as a copy."""
    if not known:
        return False
    last, new = known[-1], told[-1]
    if not new.user or new.user != last.user:
        return not new.user
    if len(told) > 1:
        return _repeats(told) <= _repeats(known)
    shares_a_call = len(merged_calls(last.calls, new.calls)) < len(last.calls) + len(new.calls)
    awaits = any(call.result is None for call in last.calls) or not last.assistant
    is_a_copy = new.at == last.at and (new.assistant == last.assistant or shares_a_call)
    return is_a_copy or (shares_a_call and awaits) or not (last.assistant or last.calls)


def _repeats(turns: Sequence[LoggedTurn]) -> int:
    """How many times in a row the user has said their last words, such as "yes"."""
    return next((n for n, turn in enumerate(reversed(turns)) if turn.user != turns[-1].user), len(turns))


def _is_repeated(known: LoggedTurn, told: LoggedTurn) -> bool:
    """A history may begin in mid-turn, or lack what the application had put around the question."""
    is_part = told.user in known.user or known.user in told.user
    return known.user == told.user or (is_part and bool(told.assistant) and told.assistant in known.assistant)


def _merged(known: LoggedTurn, told: LoggedTurn, reply: str) -> LoggedTurn:
    user = min(known.user, told.user or known.user, key=len) or told.user
    return LoggedTurn(user, reply, merged_calls(known.calls, told.calls), known.at or told.at)
