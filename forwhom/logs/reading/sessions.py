"""Joining a session's traces, requests or messages into a conversation."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby

from forwhom.core.text import digest
from forwhom.logs.reading.conversations import LoggedConversation, LoggedTurn
from forwhom.logs.reading.merging import extend, goes_on_with, paired
from forwhom.logs.reading.spans import UNKNOWN_MESSAGE, Kind, Span
from forwhom.logs.reading.traces import ASKS_FOR_A_TITLE, EARLIEST, turns_in_trace
from forwhom.models.transcripts.turns import Turn

_NO_QUESTION = "a trace or conversation with no words of a user's"
_TITLE = "a model's call for a conversation's title"
_OPEN_THREADS = 20
_TELLING = 80  # characters


@dataclass(frozen=True)
class Piece:
    """What one trace, request or message tells of a conversation."""

    group: str  # shared by all pieces that may be of one conversation
    name: str  # from which the conversation's key is made, if this piece is its first
    user: str | None
    at: datetime | None
    file: str
    place: int
    turns: Sequence[LoggedTurn] = ()
    message: Sequence[Turn] = ()
    id: str | None = None


def pieces_of(spans: Sequence[Span], unread: Counter[str]) -> Iterator[Piece]:
    """Of the spans that share a trace's id. Several whole requests may share one too."""
    wholes, inner = [s for s in spans if s.kind is Kind.WHOLE], [s for s in spans if s.kind is not Kind.WHOLE]
    for trace in [spans] if inner else [[whole] for whole in wholes]:
        trace = sorted(trace, key=lambda span: (span.kind is not Kind.WHOLE, span.at or EARLIEST, span.id or ""))
        turns, is_garbled = turns_in_trace(trace), any(s.is_garbled and s.kind is not Kind.OTHER for s in trace)
        if not turns or (is_garbled and not (turns[-1].user and turns[-1].assistant)):
            unread[UNKNOWN_MESSAGE if is_garbled else _NO_QUESTION] += 1
            if not (turns and turns[-1].user):
                continue
        if all(span.chore == "title" for span in trace if span.returned or span is trace[0]):
            unread[_TITLE] += 1
            continue
        user = next((span.user for span in trace if span.user), None)
        at = min((span.at for span in trace if span.at), default=None)
        opening, first = next((turn.user for turn in turns if turn.user), ""), min(trace, key=lambda span: span.place)
        if session := next((span.session for span in trace if span.session), None):
            group = name = f"session {session}"
        else:
            name = digest(first.trace or str(at or turns), opening, length=32)
            group = _lineage(user, turns[0]) or name
        yield Piece(group, name, user, at, first.file, first.place, turns)


def _lineage(user: str | None, first: LoggedTurn) -> str | None:
    """What requests that name no session share, if they repeat each other's history. Strangers share short openings."""
    if user:
        return digest(user, first.user, length=32)
    return digest(first.user, first.assistant, length=32) if len(first.user + first.assistant) > _TELLING else None


def message_piece(span: Span, unread: Counter[str]) -> Iterator[Piece]:
    """Where messages name no session or trace, a user's of one day are a conversation."""
    day = span.user and f"{span.user} {span.at and span.at.date()}"
    if span.is_garbled or not (session := span.session or span.trace or day):
        unread[UNKNOWN_MESSAGE if span.is_garbled else "a message with no session or user"] += 1
        return
    name = f"session {session}"
    yield Piece(name, name, span.user, span.at, span.file, span.place, message=span.given, id=span.id)


def conversations_of(
    pieces: Sequence[Piece], hide_id: Callable[[str], str], unread: Counter[str]
) -> Iterator[LoggedConversation]:
    """Of one user's pieces of one group."""
    user = next((piece.user for piece in pieces if piece.user), None)
    threads: dict[str, tuple[Piece, list[LoggedTurn]]] = {}
    for piece in _with_messages_paired(sorted(pieces, key=_order)):
        recent = (name for name, _ in zip(reversed(threads), range(_OPEN_THREADS), strict=False))
        name = next((name for name in recent if _continues(threads[name][1], piece.turns)), piece.name)
        turns = threads.setdefault(name, (piece, []))[1]
        if _asks_for_a_title(turns, piece.turns):
            unread[_TITLE] += 1
        elif piece.message:
            turns += piece.turns
        else:
            extend(turns, piece.turns)
    for name, (first, turns) in threads.items():
        if any(turn.user for turn in turns):
            key = hide_id(digest(user, name, length=32))
            yield LoggedConversation(key, user, first.at, tuple(turns), first.file, first.place)
        else:
            unread[_NO_QUESTION] += 1


def _order(piece: Piece) -> tuple[datetime, int, int, int]:
    """Of two requests at one time, the later has more history."""
    results = sum(call.result is not None for turn in piece.turns[-1:] for call in turn.calls)
    return piece.at or EARLIEST, len(piece.turns), results if piece.at else 0, piece.place


def _with_messages_paired(pieces: Sequence[Piece]) -> Iterator[Piece]:
    for is_message, run in groupby(pieces, lambda piece: not piece.turns):
        if not is_message:
            yield from run
            continue
        # Exports that overlap hold a message twice.
        once = {(p.id, p.at, repr(p.message)) if p.id or p.at else p.place: p for p in run}.values()
        if turns := paired((turn, piece.at) for piece in once for turn in piece.message):
            yield replace(next(piece for piece in once if piece.message), turns=turns)


def _continues(known: Sequence[LoggedTurn], told: Sequence[LoggedTurn]) -> bool:
    """Whether a request repeats all of a conversation, and goes further."""
    is_repeated = all(a.user == b.user and a.assistant in b.assistant for a, b in zip(known, told, strict=False))
    return is_repeated and (len(told) > len(known) or (len(told) == len(known) and goes_on_with(known, told)))


def _asks_for_a_title(known: Sequence[LoggedTurn], told: Sequence[LoggedTurn]) -> bool:
    """An application's own request for one quotes the conversation's opening."""
    prompt, opening = told[-1].user, next((turn.user for turn in known if turn.user), "")
    return bool(opening and opening != prompt and opening in prompt and ASKS_FOR_A_TITLE.search(prompt[:200]))
