"""A user's session with an application, and one call within it."""

from dataclasses import dataclass, field
from http.cookiejar import CookieJar
from typing import Any
from uuid import uuid4

from forwhom.models.calls import Message

MESSAGE = "message"
_IDS = ("user_id", "session_id", "request_id")
# For each call of an application, the values that it can be given.
OFFERED = {
    MESSAGE: ("message", "messages", "history", *_IDS),
    "session": _IDS,
    "profile": ("profile", "user_id", "request_id"),
    "forget": ("user_id", "request_id"),
    "memory_poll": _IDS,
}


@dataclass
class UserSession:
    user_id: str
    session_id: Any = None  # None until a server that makes them has done so
    cookies: CookieJar = field(default_factory=CookieJar)
    has_begun: bool = False


@dataclass(frozen=True)
class Step:
    name: str  # in OFFERED
    session: UserSession
    messages: list[Message] = field(default_factory=list)  # a profile is one message

    def values(self) -> dict[str, Any]:
        messages, session = [dict(message) for message in self.messages], self.session
        newest = self.messages[-1]["content"] if messages else None
        texts = {"message": newest, "profile": newest, "messages": messages, "history": messages[:-1]}
        return texts | {"user_id": session.user_id, "session_id": session.session_id, "request_id": str(uuid4())}
