"""Getting a trial on an application to its end.

A turn is never sent twice. So a trial is replayed only if the journal holds all of one attempt at it, and otherwise
starts again under new ids.
"""

import asyncio
import secrets
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from forwhom.core.text import digest
from forwhom.core.tuning import tuning
from forwhom.models.applications.application import Application, as_reply
from forwhom.models.applications.connection import READY
from forwhom.models.applications.steps import MESSAGE, Step, UserSession
from forwhom.models.applications.visits import ASKER, OTHER, Stay, Trial, Visit
from forwhom.models.budget import known_cost
from forwhom.models.calls import (
    ANSWERED,
    Message,
    Reply,
    Unscored,
)
from forwhom.models.client import Client, Place
from forwhom.models.failures import Failure, Kind
from forwhom.models.spec import TIMEOUT_SECONDS
from forwhom.models.stop import Stopped

_LAST_LETTERS = {ASKER: "a", OTHER: "b"}  # the rest of an id is the attempt's
FORGET_TRIES = 4
RESTARTS_AFTER_THE_ANSWER = 2


class _Rehearsal(Visit):
    """Tells how many messages a trial has."""

    messages = 0

    async def _call(self, name: str, stay: Stay, messages: list[Message]) -> Reply:
        self.messages += name == MESSAGE
        return Reply("ok", "...", messages=messages)


class _Journaled(Visit):
    def __init__(self, client: Client, place: Place, trial_key: str) -> None:
        super().__init__(client)
        self._place, self._trial_key = place, trial_key
        self.users: dict[str, None] = {}  # their ids, in order
        self.used: dict[str, Reply] = {}
        self.paid_for: set[str] = set()  # the keys of its messages

    def _key(self, name: str, stay: Stay, messages: list[Message]) -> str:
        key = digest(self._trial_key, name, stay.number, messages, length=32)
        self.paid_for.update([key] if name == MESSAGE else [])
        return key


class _Unfinished(Exception):
    pass


class _Replay(_Journaled):
    async def _call(self, name: str, stay: Stay, messages: list[Message]) -> Reply:
        reply = self._place.journal.earlier(key := self._key(name, stay, messages))
        # A row of another user is left over from an attempt before the last.
        if not (reply and reply.user_id) or any(each[:-1] != reply.user_id[:-1] for each in self.users):
            raise _Unfinished
        self.users[reply.user_id], self.used[key] = None, reply
        return reply


class _StartAgain(Exception):
    def __init__(self, failure: Failure, times: int) -> None:
        self.failure, self.times = failure, times


class _Live(_Journaled):
    def __init__(self, attempts: "_Attempts") -> None:
        super().__init__(attempts.client, attempts.place, attempts.key)
        self._attempts, self._application = attempts, attempts.application
        self._stem = self._application.new_user_id()[:-1]
        self._sessions: dict[int, UserSession] = {}

    async def _call(self, name: str, stay: Stay, messages: list[Message]) -> Reply:
        if stay.number not in self._sessions:
            self._sessions[stay.number] = self._application.new_session(self._stem + _LAST_LETTERS[stay.who])
        step, key = Step(name, self._sessions[stay.number], messages), self._key(name, stay, messages)
        await self._check_that_it_can_follow(step, stay)
        self.users[step.session.user_id] = None
        for opening in self._application.opening(step):
            await self._send(opening)
        self.used[key] = await self._send(step, key)
        return self.used[key]

    async def _check_that_it_can_follow(self, step: Step, stay: Stay) -> None:
        app, problem = self._application.app, ""
        if step.name != MESSAGE or len(step.messages) < 2 or app.takes_earlier_turns:
            return
        if not stay.last:
            problem = "This benchmark starts with turns of its own making, for which it needs {{ messages }}."
        elif stay.last.status == "ok" and not (app.follows_turns or await self._has_a_working_cookie(step)):
            cookie = "Its cookie does not make it remember" if len(step.session.cookies) else "It sets no cookie"
            problem = (
                f"{cookie}, and it is sent neither {{{{ session_id }}}}, {{{{ user_id }}}} nor {{{{ messages }}}}. "
                "Add one of those to its body, or use --told protocol, which asks in one message."
            )
        if problem:
            self.client.stop.fail(f"{self.client.spec.who} cannot know a conversation's earlier turns. {problem}")

    async def _has_a_working_cookie(self, step: Step) -> bool:
        """A load balancer sets one too."""
        return bool(len(step.session.cookies)) and await self._application.keeps_sessions(self._attempts.record_probe)

    async def _send(self, step: Step, key: str | None = None) -> Reply:
        """Raises where the trial cannot go on."""
        attempts, application = self._attempts, self._application
        outcome = await application.send(step, attempts.record_probe)
        if isinstance(outcome, Reply):
            attempts.record(step, outcome, key)
            return outcome
        # By its place in the trial, since a key depends on the earlier replies.
        place = step.name, len(self.used)
        attempts.failures[place] += outcome.kind is not Kind.THROTTLED
        reply, times = None, attempts.failures[place]
        try:
            is_last_try = self.has_its_answer and times > RESTARTS_AFTER_THE_ANSWER
            reply = await application.settle(
                step, outcome, sys.maxsize if is_last_try else times, attempts.record_probe
            )
        finally:
            attempts.record(step, reply or outcome.as_reply(), key)
        if reply is None:
            raise _StartAgain(outcome, times)
        if reply.status not in ANSWERED and not key:
            raise Unscored(reply)
        return reply

    async def let_memory_settle(self) -> None:
        if self._application.app.memory_wait or self._application.app.memory_poll:
            self._application.trials.release()  # another can talk meanwhile
            try:
                await self._wait_for_memory()
            finally:
                await self._application.trials.acquire()

    async def _wait_for_memory(self) -> None:
        app, timeout = self._application.app, self.client.spec.timeout or TIMEOUT_SECONDS
        await asyncio.sleep(app.memory_wait)
        step, deadline = Step("memory_poll", self._sessions[max(self._sessions)]), time.monotonic() + timeout
        wait = tuning().first_poll_seconds
        while app.memory_poll and (await self._send(step)).text != READY:
            if time.monotonic() > deadline:
                raise Unscored(Reply("error", error=f"its memory was not written within {timeout:g} s (memory_poll)"))
            await asyncio.sleep(wait := min(1.5 * wait, 5))


class _Attempts:
    def __init__(self, client: Client, place: Place, key: str, application: Application) -> None:
        self.client, self.place, self.key, self.application = client, place, key, application
        self.failures = Counter[tuple[str, int]]()

    def record(self, step: Step, reply: Reply, key: str | None = None, role: str = "target") -> None:
        cost = known_cost(reply, self.client.spec.price) if step.name == MESSAGE else 0.0
        self.client.budget.spent += cost or 0
        charges = {
            "role": role if step.name == MESSAGE else "setup",
            "cached": False,
            "cost": cost,
            "budgeted": cost or 0,
        }
        self.client.record(key or secrets.token_hex(16), reply, self.place, charges)

    def record_probe(self, step: Step, reply: Reply) -> None:
        self.record(step, reply, role="probe")

    async def until_it_ends(self, trial: Trial) -> tuple[Reply, _Journaled]:
        stop, price, most = self.client.stop, self.client.spec.price, 0.0
        if self.client.budget.cap is not None and price and price.call:
            await (rehearsal := _Rehearsal(self.client)).play(trial)
            most = (rehearsal.messages + 1) * price.call  # one may be a probe
        while True:
            visit = _Live(self)
            try:
                reply = await stop.guard(partial(self._play, visit, trial, most))
            except _StartAgain as again:
                await self.forget(visit)
                await stop.guard(partial(self.application.wait, again.failure, again.times))
                continue
            await self.forget(visit)
            if reply.status in ANSWERED:
                self.application.finished_a_trial()
            return reply, visit

    async def _play(self, visit: _Live, trial: Trial, most: float) -> Reply:
        await self.client.budget.reserve(most)  # for all of it, since half a trial is of no use
        try:
            async with self.application.trials:
                return await visit.play(trial)
        finally:
            self.client.budget.release(most)

    async def forget(self, visit: _Journaled) -> None:
        for user_id in visit.users if "forget" in self.application.app.calls else []:
            earlier = self.place.journal.earlier(key := digest("forget", user_id, length=32))
            if not (earlier and earlier.status == "ok"):
                with suppress(Stopped):  # which must not cost a finished answer. A resume deletes the user
                    await self.client.stop.guard(partial(self._forget, Step("forget", UserSession(user_id)), key))

    async def _forget(self, step: Step, key: str) -> None:
        """It may be sent again, and its failure costs no answer."""
        for times in range(1, FORGET_TRIES + 1):
            outcome = await self.application.send(step, self.record_probe)
            self.record(step, as_reply(outcome), key)
            if isinstance(outcome, Reply):
                break
            if times == FORGET_TRIES or not self.application.is_worth_repeating(outcome, times):
                self.application.warn_once(f"A test user could not be deleted. {outcome.message}")
                break
            await self.application.wait(outcome, times)


async def answer_of(client: Client, place: Place, about: object, trial: Trial) -> Reply:
    """The answer that `trial` gets, with its sessions. `about` tells it from the place's other trials."""
    key = digest(client.spec.name, about, place.sample)
    made: _Journaled = _Replay(client, place, key)
    reply = None
    with suppress(_Unfinished):
        reply = await made.play(trial)
    is_final = reply and (reply.status in ANSWERED or all(each.status in ANSWERED for each in made.used.values()))
    try:
        if isinstance(client.backend, Application):  # and not a run whose tables are only being made again
            attempts = _Attempts(client, place, key, client.backend)
            await attempts.forget(made)
            if not is_final:
                reply, made = await attempts.until_it_ends(trial)
    except Stopped:
        pass  # a failure that is not tried again stands
    if reply is None:
        raise Stopped
    place.used.update({name: (client.spec, made.used[name]) for name in made.paid_for & made.used.keys()})
    return reply
