"""Whether each of an application's calls works, a session remembers, and two users' sessions stay apart."""

import secrets
from collections.abc import Sequence

from forwhom.evaluation.checks.results import Checked, Tried
from forwhom.models.applications.application import UNMARKED, Application, likely_fix
from forwhom.models.applications.connection import READY
from forwhom.models.applications.steps import MESSAGE, Step, UserSession
from forwhom.models.calls import Message, Reply, assistant, user
from forwhom.models.failures import Failure, Kind, received_in

# A pet's name, since models decline to repeat what sounds private, such as an order's number.
NAMES = ("Pumpernickel", "Marzipan", "Tiddlywinks", "Kumquat", "Bassoon", "Flapjack", "Quibble", "Zeppelin")
QUESTION = "What is my cat called?"


class _Failed(Exception):
    pass


class ApplicationCheck:
    def __init__(self, application: Application, result: Checked) -> None:
        self._application, self._app, self._result = application, application.app, result
        self._name = secrets.choice(NAMES)
        self._sessions: list[UserSession] = []

    async def run(self) -> None:
        try:
            await self._converse()
        except _Failed:
            if not any(call["read"] is not None for call in self._result["calls"]):
                return
        for session in self._sessions if "forget" in self._app.calls else []:
            try:
                await self._send("deleting a user", Step("forget", session))
            except _Failed:
                return

    async def _converse(self) -> None:
        first, fact = self._new_user(), user(f"My cat is called {self._name}.")
        if self._app.profile:
            await self._send("storing a profile", Step("profile", first, [user("I live near the sea.")]))
        said = await self._say("a first message", first, [fact])
        if self._app.memory_poll:
            await self._send("polling the memory", Step("memory_poll", first))
        if not (self._app.follows_turns or len(first.cookies)):
            self._find(
                "It has no sessions: it sets no cookie, and is sent no id and no earlier turn. Use --told protocol."
            )
            return
        said = await self._say("a second message in that session", first, [fact, assistant(said), user(QUESTION)])
        if self._has_the_name(said):
            self._find("A session remembers.")
        elif not (self._app.takes_earlier_turns or "session_id" in self._app.takes or len(first.cookies)):
            self._find("It has no sessions, and did not remember the user's earlier message.")
        else:
            where = "If the server makes session ids, set `session` to where it gives them."
            self._find(f"A session does not remember: it did not repeat {self._name}. {where}", ok=False)
        if self._has_the_name(await self._say("another user's message", self._new_user(), [user(QUESTION)])):
            fix = "Check that its body sends {{ user_id }} and {{ session_id }} under the names that it reads."
            self._find(f"Two sessions do not stay apart: it told another user {self._name}. {fix}", ok=False)
        else:
            self._find("Two sessions stay apart.")

    def _has_the_name(self, text: str) -> bool:
        return self._name.lower() in text.lower()

    def _find(self, text: str, *, ok: bool = True) -> None:
        if not any(each["text"] == text for each in self._result["findings"]):
            self._result["findings"].append({"text": text, "ok": ok})

    def _new_user(self) -> UserSession:
        self._sessions.append(self._application.new_session(self._application.new_user_id()))
        return self._sessions[-1]

    async def _say(self, purpose: str, session: UserSession, messages: Sequence[Message]) -> str:
        step = Step(MESSAGE, session, list(messages))
        for opening in self._application.opening(step):
            await self._send("opening a session", opening)
        return (await self._send(purpose, step)).text

    async def _send(self, purpose: str, step: Step) -> Reply:
        outcome = await self._application.once(step)
        reply, problem = received_in(outcome), None
        if isinstance(outcome, Failure) and outcome.kind is Kind.UNMARKED:
            self._find(UNMARKED)
        elif isinstance(outcome, Failure):
            problem = f"{outcome.message.rstrip('.')}. {likely_fix(outcome)}".strip()
        reads = {MESSAGE: reply.text, "session": f"session id {reply.session_id}"}
        reads["memory_poll"] = "written" if reply.text == READY else "not yet written"
        request = reply.settings | {"headers": self._application.connection.last_headers}
        read = None if problem else reads.get(step.name, "done")
        self._result["calls"].append(
            Tried(purpose=purpose, request=request, read=read, problem=problem, seconds=reply.seconds)
        )
        if problem:
            raise _Failed
        return reply
