"""Reading log files as conversations: rows become spans, spans join into traces, and traces into sessions."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.logs.reading.conversations import LoggedConversation
from forwhom.logs.reading.files import LogFile
from forwhom.logs.reading.rows import rows_of
from forwhom.logs.reading.sessions import conversations_of, message_piece, pieces_of
from forwhom.logs.reading.spans import UNKNOWN_MESSAGE, Kind, Span, SpanReader
from forwhom.logs.reading.spill import spill

_WHAT_IS_READ = "Logs need `messages`, an `input` and an `output`, or spans that were recorded with their content."


def read_logs(
    files: Sequence[LogFile],
    scratch: Path,
    hide_id: Callable[[str], str],
    unread: Counter[str],
    advance: Callable[[int], None],
) -> Iterator[LoggedConversation]:
    """Every file is read before the first conversation comes, and they come in no useful order.

    `advance` gets the files' bytes as they are consumed. `unread` counts what could not be read, by reason, and is
    complete only after the last conversation.
    """
    scratch.mkdir(parents=True, exist_ok=True)
    before, is_empty = unread.copy(), True
    with spill(scratch) as sessions:
        with spill(scratch) as traces:
            for span in _spans(files, hide_id, unread, advance):
                if span.trace and span.kind is not Kind.MESSAGE:
                    traces.add(span.trace, span)
                    continue
                for piece in message_piece(span, unread) if span.kind is Kind.MESSAGE else pieces_of([span], unread):
                    sessions.add(piece.group, piece, piece.user)
            for piece in (piece for spans in traces.groups() for piece in pieces_of(spans, unread)):
                sessions.add(piece.group, piece, piece.user)
        for pieces in sessions.groups():
            for conversation in conversations_of(pieces, hide_id, unread):
                is_empty = False
                yield conversation
    if files and is_empty:
        raise _nothing_in(files[0].name if len(files) == 1 else f"these {len(files):,} files", unread - before)


def _spans(
    files: Sequence[LogFile], hide_id: Callable[[str], str], unread: Counter[str], advance: Callable[[int], None]
) -> Iterator[Span]:
    """A file with no rows is no error, as an export of a quiet hour has none."""
    reader = SpanReader(hide_id, unread)
    for file in files:
        before, is_read, garbled = unread.copy(), False, 0
        for row in rows_of(file, unread, advance):
            for span in reader.spans_of(row, file.name):
                # One of a trace's spans may well be unreadable, and stand in a file of its own.
                if span.is_garbled and span.kind in (Kind.WHOLE, Kind.MESSAGE) and not (span.given or span.returned):
                    garbled += 1
                else:
                    is_read = True
                yield span
        if not is_read and (reasons := unread - before + Counter({UNKNOWN_MESSAGE: garbled})):
            raise _nothing_in(file.name, reasons)


def _nothing_in(subject: str, reasons: Counter[str]) -> UsageError:
    causes = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common()) or "no rows"
    return UsageError(f"Nothing can be read in {subject}. Found: {causes}. {_WHAT_IS_READ}")
