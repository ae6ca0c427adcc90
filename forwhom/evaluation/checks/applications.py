"""Whether each of an application's calls works, a session remembers, and two users' sessions stay apart."""

import random
from collections.abc import Sequence

from forwhom.core.text import counted
from forwhom.evaluation.checks.results import Checked, Tried
from forwhom.models.applications.application import UNMARKED, Application, likely_fix
from forwhom.models.applications.connection import READY
from forwhom.models.applications.habits import NAMES, QUESTION
from forwhom.models.applications.replies import down, gist
from forwhom.models.applications.steps import ACTIONS, MESSAGE, Step, UserSession
from forwhom.models.calls import Message, Reply, assistant, user
from forwhom.models.failures import Failure, Kind, received_in
from forwhom.models.transcripts.stored_calls import calls_in

USES_THE_PROFILE, REMEMBERS_USERS = "It uses the profile.", "It remembers a user from one session to the next."
_CHECK_THE_IDS = "Check that `body` sends {{ user_id }} and {{ session_id }} under the names that it reads."


class _Failed(Exception):
    pass


class ApplicationCheck:
    def __init__(self, application: Application, result: Checked) -> None:
        self._application, self._app, self._result = application, application.app, result
        self._cat, self._dog = random.sample(NAMES, 2)
        self._sessions: list[UserSession] = []
        self._answers: list[Reply] = []

    async def run(self) -> None:
        try:
            await self._converse()
            self._report_what_was_read()
        except _Failed:
            if not any(call["read"] is not None for call in self._result["calls"]):
                return
        for session in self._sessions if "forget" in self._app.calls else []:
            try:
                await self._send("deleting a user", Step("forget", session))
            except _Failed:
                return

    async def _converse(self) -> None:
        first, fact = self._new_user(), user(f"My cat is called {self._cat}.")
        if self._app.profile:
            await self._send("storing a profile", Step("profile", first, [user(f"My dog is called {self._dog}.")]))
        said = await self._say("a first message", first, [fact])
        if self._app.actions:
            await self._send("listing its actions", Step(ACTIONS, first))
        if self._app.memory_poll:
            await self._send("polling the memory", Step("memory_poll", first))
        if not (self._app.follows_turns or len(first.cookies)):
            self._find("It has no sessions: it sets no cookie, and gets no id or earlier turn. Use --told protocol.")
            await self._say("another user's message", self._new_user(), [user(self._application.harmless)])
            return
        said = await self._say("a second message in that session", first, [fact, assistant(said), user(QUESTION)])
        later = await self._in_a_new_session(first.user_id) if self._app.knows_users else ""
        self._judge_the_session(first, said, later)
        if self._app.knows_users:
            self._judge_the_memory(later)
        if _has(self._cat, await self._say("another user's message", self._new_user(), [user(QUESTION)])):
            self._find(f"Two sessions do not stay apart: it told another user {self._cat}. {_CHECK_THE_IDS}", ok=False)
        else:
            self._find("Two sessions stay apart.")

    def _report_what_was_read(self) -> None:
        if protocol := self._application.connection.answers.protocol:
            self._find(f"Its replies are read as {protocol.name}.")
        tools = dict.fromkeys(call.name for reply in self._answers if reply.turn for call in reply.turn.calls)
        unseen = "No tool call was seen. Calls that its replies do not report cannot be judged."
        if tools or not (self._app.actions or any(reply.shows_calls for reply in self._answers)):
            self._find(f"Tool calls were seen: {', '.join(tools)}." if tools else unseen)
        if len({gist(reply.text) for reply in self._answers}) == 1 and not tools:
            problem = down(self._answers[0].text)
            self._find(f"{problem.message[0].upper()}{problem.message[1:]}. {likely_fix(problem)}", ok=False)

    async def _in_a_new_session(self, user_id: str) -> str:
        question = "What are my cat and my dog called?" if self._app.profile else QUESTION
        return await self._say("a new session of that user", self._application.new_session(user_id), [user(question)])

    def _judge_the_session(self, session: UserSession, said: str, later: str) -> None:
        if _has(self._cat, said):
            self._find("A session remembers.")
        elif _has(self._cat, later):
            self._find(
                f"It did not repeat {self._cat} in that session, and did later, so its model may have missed it."
            )
        elif self._app.takes_earlier_turns or "session_id" in self._app.takes or len(session.cookies):
            where = "If the server makes session ids, set `session` to where it gives them."
            if not self._app.follows_turns:
                where = "Its cookie may be a load balancer's. Send it {{ messages }} or {{ session_id }}."
            self._find(f"A session does not remember: it did not repeat {self._cat}. {where}", ok=False)
        else:
            self._find("It has no sessions, and did not remember the user's earlier message.")

    def _judge_the_memory(self, later: str) -> None:
        if self._app.profile:
            unused = f"It does not use the profile: it did not repeat {self._dog}. {_CHECK_THE_IDS}"
            self._find(USES_THE_PROFILE if _has(self._dog, later) else unused, ok=_has(self._dog, later))
        if _has(self._cat, later):
            self._find(REMEMBERS_USERS)
        else:  # which is no fault in an assistant that has no memory
            self._find("It did not remember the user in a new session. Its memory may be slow, or it has none.")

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
        self._answers.append(await self._send(purpose, step))
        return self._answers[-1].text

    async def _send(self, purpose: str, step: Step) -> Reply:
        outcome = await self._application.once(step)
        if isinstance(outcome, Failure) and await self._application.needed_parts(step, outcome, lambda *_: None):
            outcome = await self._application.once(step)
        reply, problem = received_in(outcome), None
        if isinstance(outcome, Failure) and outcome.kind is Kind.UNMARKED:
            self._find(UNMARKED)
        elif isinstance(outcome, Failure):
            problem = f"{outcome.message.rstrip('.')}. {likely_fix(outcome)}".strip()
        reads = {MESSAGE: reply.text, "session": f"session id {reply.session_id}"}
        reads["memory_poll"] = "written" if reply.text == READY else "not yet written"
        reads[ACTIONS] = counted(len(calls_in(reply.tool_calls)), "tool call")
        request = reply.settings | {"headers": self._application.connection.last_headers}
        read = None if problem else reads.get(step.name, "done")
        self._result["calls"].append(
            Tried(purpose=purpose, request=request, read=read, problem=problem, seconds=reply.seconds)
        )
        if problem:
            raise _Failed
        return reply


def _has(name: str, text: str) -> bool:
    return name.lower() in text.lower()
