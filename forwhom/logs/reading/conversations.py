"""A conversation as it was read from logs. Every text in it is already masked."""

from dataclasses import dataclass
from datetime import datetime

from forwhom.models.transcripts.turns import ToolCall


@dataclass(frozen=True)
class LoggedTurn:
    user: str  # several messages in a row are joined; "" if the assistant spoke first
    assistant: str  # every visible step of the reply, without reasoning; "" if the log ends first or in a call
    calls: tuple[ToolCall, ...]  # with their results, where those were logged
    at: datetime | None  # UTC


@dataclass(frozen=True)
class LoggedConversation:
    key: str  # the same in every export, and different for two users who share a session id
    user_id: str | None  # already passed through `hide_id`
    started_at: datetime | None
    turns: tuple[LoggedTurn, ...]
    file: str  # the name of the file that it came from
    place: int  # rises in reading order, to order conversations that have no time
