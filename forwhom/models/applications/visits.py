"""A trial on an application: one new user's sessions, from the first call to the answer."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from forwhom.models.applications.steps import ACTIONS, MESSAGE
from forwhom.models.calls import (
    ANSWERED,
    Decoding,
    Message,
    Reply,
    Request,
    SessionRecord,
    Unscored,
    assistant,
    user,
    without_system_role,
)
from forwhom.models.client import Client
from forwhom.models.transcripts.stored_calls import calls_in, calls_json
from forwhom.models.transcripts.turns import ToolCall

ASKER, OTHER = "asker", "other"


@dataclass
class Stay:
    """One session of a visit, or the storing of a profile."""

    number: int
    who: str
    purpose: str
    messages: list[Message] = field(default_factory=list)
    last: Reply | None = None


class Visit:
    """One attempt at a trial. Subclasses say how a call is answered."""

    def __init__(self, client: Client) -> None:
        self.client, self._stays, self._calls_seen = client, list[Stay](), list[ToolCall]()
        self.has_its_answer = False  # so that what follows is not worth many new starts

    async def _call(self, name: str, stay: Stay, messages: list[Message]) -> Reply:
        raise NotImplementedError

    async def let_memory_settle(self) -> None:
        """After the latest session."""

    def open(self, purpose: str, who: str = ASKER) -> Stay:
        self._stays.append(Stay(len(self._stays), who, purpose))
        return self._stays[-1]

    async def say(self, stay: Stay, messages: list[Message]) -> Reply:
        app = self.client.spec.application
        stay.messages = messages if app and app.takes_system_message else without_system_role(messages)
        stay.last = reply = await self._call(MESSAGE, stay, stay.messages)
        if reply.status in ANSWERED:
            stay.messages = [*stay.messages, assistant(reply.text or f"[{reply.error}]")]
            return reply
        number = sum(message["role"] == "user" for message in messages)
        return replace(reply, error=f"at message {number} of the {stay.purpose} session, {reply.error}")

    async def pass_over_earlier_actions(self, stay: Stay) -> None:
        """Before a session's first message, so that what the assistant did in other sessions is not put down to it."""
        if any(each.last and each.who == stay.who and each.purpose != "profile" for each in self._stays):
            await self.with_actions(stay, Reply("ok"))

    async def with_actions(self, stay: Stay, reply: Reply) -> Reply:
        """Add to the reply the calls that its server lists, and that no turn has had yet."""
        app = self.client.spec.application
        if not (app and app.actions) or self.has_its_answer:
            return reply
        if stay.last:
            await self.let_memory_settle()  # a server that writes its memory late may place its orders late too
        if (listed := await self._call(ACTIONS, stay, stay.messages)).status not in ANSWERED:
            raise Unscored(listed)
        calls = [call for _, call in calls_in(reply.tool_calls)]
        unmatched = [(call.name, call.arguments) for call in (*self._calls_seen, *calls)]
        for _, call in calls_in(listed.tool_calls):
            if (call.name, call.arguments) in unmatched:
                unmatched.remove((call.name, call.arguments))
            else:
                calls.append(call)
        self._calls_seen += calls
        return replace(reply, tool_calls=calls_json(calls), shows_calls=True)

    async def give_profile(self, text: str) -> None:
        stay = self.open("profile")
        stay.messages = [user(text)]
        stay.last = await self._call("profile", stay, stay.messages)
        if stay.last.status not in ANSWERED:
            raise Unscored(stay.last)

    async def play(self, trial: "Trial") -> Reply:
        try:
            reply = await trial(self)
        except Unscored as failure:
            reply = failure.reply
        sessions = [
            SessionRecord(
                who=each.who,
                user_id=each.last.user_id,
                session_id=each.last.session_id,
                purpose=each.purpose,
                messages=each.messages,
            )
            for each in self._stays
            if each.last
        ]
        return replace(reply, sessions=sessions)


Trial = Callable[[Visit], Awaitable[Reply]]


class CountedVisit(Visit):
    """For a dry run, whose client only counts."""

    async def _call(self, name: str, stay: Stay, messages: list[Message]) -> Reply:
        if name != MESSAGE:
            return Reply("ok")
        return replace(await self.client.backend.complete(Request(messages, Decoding())), shows_calls=True)
