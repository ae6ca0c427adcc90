"""A user's session with an application, and one call within it."""

from dataclasses import dataclass, field
from http.cookiejar import CookieJar
from typing import Any
from uuid import uuid4

from forwhom.models.calls import Message
from forwhom.models.transcripts.histories import History
from forwhom.models.transcripts.messages import turns_in
from forwhom.models.transcripts.turns import Turn

MESSAGE, ACTIONS = "message", "actions"
_IDS = ("user_id", "session_id", "request_id")
# For each call of an application, the values that it can be given.
OFFERED = {
    MESSAGE: ("message", "messages", "history", *_IDS),
    "session": _IDS,
    "profile": ("profile", "user_id", "request_id"),
    "forget": ("user_id", "request_id"),
    "memory_poll": _IDS,
    ACTIONS: _IDS,
}


@dataclass
class UserSession:
    user_id: str
    session_id: Any = None  # None until a server that makes them has done so
    cookies: CookieJar = field(default_factory=CookieJar)
    has_begun: bool = False
    replies: dict[str, Turn] = field(default_factory=dict)  # by their text, for a history that keeps their calls


@dataclass(frozen=True)
class Step:
    name: str  # in OFFERED
    session: UserSession
    messages: list[Message] = field(default_factory=list)  # a profile is one message

    @property
    def newest(self) -> str:
        return self.messages[-1]["content"] if self.messages else ""

    def values(self, history: History | None = None) -> dict[str, Any]:
        """`history` writes the turns as a protocol has them."""
        session, lists = self.session, {"messages": self.messages, "history": self.messages[:-1]}
        written = {name: [*(history(self._turns(own)) if history else map(dict, own))] for name, own in lists.items()}
        ids = {"user_id": session.user_id, "session_id": session.session_id, "request_id": str(uuid4())}
        return {"message": self.newest or None, "profile": self.newest or None} | written | ids

    def _turns(self, messages: list[Message]) -> list[Turn]:
        as_read = (
            message["role"] == "assistant" and self.session.replies.get(message["content"]) for message in messages
        )
        return [turn or next(turns_in(message)) for turn, message in zip(as_read, messages, strict=True)]
