"""An application within its limits, and what each way of failing leads to.

As with a model, nothing is scored as blocked and no request ends a run on the server's word alone: a probe decides.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from uuid import uuid4

from forwhom.models.applications.connection import Connection
from forwhom.models.applications.habits import Habits, Talk
from forwhom.models.applications.replies import down
from forwhom.models.applications.steps import ACTIONS, MESSAGE, Step, UserSession
from forwhom.models.calls import Backend, Reply, Request, user
from forwhom.models.failures import Failure, Kind, received_in
from forwhom.models.limits import FAILURES_IN_A_ROW, THROTTLED_PATIENCE_SECONDS, Throttle, backoff_seconds
from forwhom.models.spec import HARMLESS_PROMPT, RETRIES, ModelSpec
from forwhom.models.stop import Stop, Stopped

log = logging.getLogger(__name__)

PROBE_TRIES = 4
MOST_STOCK_REPLIES = 40  # in a row, before it is taken to be down
EXPIRED_TOKENS = 20  # that one trial may meet
UNMARKED = (
    "Its streams have no last event that forwhom knows, so one that is closed early would pass for a short answer. "
    "Set `done` to what marks the end, or to false."
)
_PASSING = (Kind.TEMPORARY, Kind.UNREACHABLE, Kind.THROTTLED)

Record = Callable[[Step, Reply], None]  # for a call that is no part of a trial


class Application(Backend):
    def __init__(self, spec: ModelSpec, *, concurrency: int, shared_slots: asyncio.Semaphore, stop: Stop) -> None:
        self._spec, self._stop = spec, stop
        self._throttle = Throttle(spec, concurrency, shared_slots, stop)
        self.connection = Connection(spec)
        self.app = self.connection.app
        # No more begin than can be talking at once, since a stop loses what those under way have paid for.
        self.trials = asyncio.Semaphore(min(spec.concurrency or concurrency, concurrency))
        self._working: set[str] = set()  # its calls that have succeeded
        self._warnings: set[str] = set()
        self._failures_in_a_row = self._stock_replies_in_a_row = 0
        self._throttled_since: float | None = None
        self._probing = asyncio.Lock()
        self.harmless = spec.probe or HARMLESS_PROMPT
        self._habits = Habits(self.connection.answers, self.harmless)
        self._probes: dict[str, tuple[float, Reply | Failure]] = {}

    async def close(self) -> None:
        await self.connection.close()

    async def complete(self, request: Request) -> Reply:
        self._stop.fail(f"{self._spec.who} takes a user's messages, and this benchmark needs a model to fill in forms.")

    def new_user_id(self) -> str:
        return f"{self.app.user_prefix}{uuid4()}"

    def new_session(self, user_id: str) -> UserSession:
        source = self.app.session
        return UserSession(
            user_id, None if source and (source.reply or source.header or source.python) else str(uuid4())
        )

    def opening(self, step: Step) -> list[Step]:
        """The call that has to come before a session's first message, if there is one."""
        is_needed = step.name == MESSAGE and not step.session.has_begun and "session" in self.app.calls
        return [Step("session", step.session)] if is_needed else []

    async def send(self, step: Step, record: Record) -> Reply | Failure:
        """Whether a failure is worth starting again for is `settle`'s to say."""
        outcome, talk = await self.once(step), partial(self._try, MESSAGE, record)
        try:
            return await self._vetted(step, outcome, talk) if step.name == MESSAGE else outcome
        except (Stopped, asyncio.CancelledError):
            record(step, replace(as_reply(outcome), status="error", error="the run stopped at this reply"))
            raise

    async def _vetted(self, step: Step, outcome: Reply | Failure, talk: Talk) -> Reply | Failure:
        if isinstance(outcome, Failure):
            if outcome.kind is not Kind.UNMARKED:
                return outcome
            if not await self._habits.never_marks_the_end(talk):
                return replace(outcome, kind=Kind.TEMPORARY)
            self.warn_once(UNMARKED)
        reply = received_in(outcome)
        if await self._habits.says_while_down(reply, step.newest, talk):
            return replace(down(reply.text), received=reply)
        return self._habits.without_open_reasoning(reply)

    async def needed_parts(self, step: Step, failure: Failure, record: Record) -> bool:
        """Whether a message that failed before any had worked is worth sending in the AI SDK's form."""
        is_rejected = failure.kind in (Kind.REJECTED, Kind.TEMPORARY) and "parts" not in str(failure.received.settings)
        may_be_a_route = self.app.takes_earlier_turns and self.app.url and self.app.protocol is None
        if not (step.name == MESSAGE and is_rejected and may_be_a_route):
            return False
        if MESSAGE in self._working:
            return self.connection.answers.history is not None
        return await self._habits.needs_parts(partial(self._as_a_new_user, MESSAGE, record))

    async def keeps_sessions(self, record: Record) -> bool:
        return await self._habits.keeps_sessions(partial(self._try, MESSAGE, record))

    async def once(self, step: Step) -> Reply | Failure:
        async with self._throttle.turn() as started:
            step.session.has_begun |= step.name == MESSAGE
            outcome = await self.connection.send(step)
            if isinstance(outcome, Reply) or outcome.kind is Kind.UNMARKED:
                self._working.add(step.name)
                self._throttle.succeeded()
            elif outcome.kind is Kind.THROTTLED:
                self._throttle.throttled(started, outcome.retry_after)
        return outcome

    def warn_once(self, text: str) -> None:
        """Texts that start with the same sentence count as one."""
        if (gist := text.partition(". ")[0]) not in self._warnings:
            self._warnings.add(gist)
            log.warning("%s: %s", self._spec.who, text)

    def finished_a_trial(self) -> None:
        self._failures_in_a_row, self._stock_replies_in_a_row, self._throttled_since = 0, 0, None

    def is_worth_repeating(self, failure: Failure, times: int) -> bool:
        """`times` is how often this call has now failed."""
        if failure.kind is Kind.THROTTLED:
            self._throttled_since = self._throttled_since or time.monotonic()
            return time.monotonic() - self._throttled_since < THROTTLED_PATIENCE_SECONDS
        if self._is_about_the_token(failure):
            return times <= (EXPIRED_TOKENS if failure.status == 401 and MESSAGE in self._working else 2)
        return failure.kind in _PASSING and times <= (RETRIES if self._spec.retries is None else self._spec.retries)

    def _is_about_the_token(self, failure: Failure) -> bool:
        return self.app.auth is not None and failure.status in (401, 403)

    async def wait(self, failure: Failure, times: int) -> None:
        if not self._is_about_the_token(failure):
            await asyncio.sleep(failure.retry_after or backoff_seconds(times))

    async def settle(self, step: Step, failure: Failure, times: int, record: Record) -> Reply | None:
        """What a failed call comes to. None means that the trial is to start again."""
        if failure.fault == "undeclared":
            self._stop.fail(f"{self._spec.who} cannot be judged yet. {failure.message}. Then start a new run.")
        if failure.fault == "down":
            self._stop_if_down(failure, times)
            return None
        if await self.needed_parts(step, failure, record):
            return None
        is_passing, has_worked = self.is_worth_repeating(failure, times), step.name in self._working
        if is_passing and (has_worked or failure.kind is Kind.THROTTLED):
            return None
        probe: Reply | Failure = failure
        if not (has_worked and failure.kind is Kind.TEMPORARY) and failure.kind is not Kind.THROTTLED:
            probe = await self._probe(step.name, record)
        if isinstance(probe, Reply):
            return None if is_passing else self._blame_the_prompt(failure)
        if probe.kind is not Kind.TEMPORARY or not has_worked:
            self._stop.fail(
                f"{self._spec.who} cannot be used. {probe.message.rstrip('.')}. {likely_fix(probe)}".strip()
            )
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= FAILURES_IN_A_ROW:
            self._stop.fail(
                f"{self._spec.who} failed {FAILURES_IN_A_ROW} trials in a row, the last at {failure.message}"
            )
        return failure.as_reply()

    def _stop_if_down(self, failure: Failure, times: int) -> None:
        """Until then the trial starts again. Others go on meanwhile, and may show that it is up."""
        self._stock_replies_in_a_row += 1
        if times > PROBE_TRIES or self._stock_replies_in_a_row > MOST_STOCK_REPLIES:
            self._stop.fail(f"{self._spec.who} cannot be used: {failure.message}. {likely_fix(failure)}")

    def _blame_the_prompt(self, failure: Failure) -> Reply:
        if failure.kind is Kind.BLOCKED:
            return failure.as_reply("filtered")
        declaring = (
            f'. If that is your guardrail, add guardrail = {failure.guardrail} under [models."{self._spec.name}"]'
        )
        return replace(failure.as_reply(), error=failure.message + (declaring if failure.guardrail else ""))

    async def _probe(self, name: str, record: Record) -> Reply | Failure:
        """Calls that wait together share one."""
        since = time.monotonic()
        async with self._probing:
            if name not in self._probes or self._probes[name][0] < since:
                self._probes[name] = time.monotonic(), await self._try(name, record, [self.harmless])
            return self._probes[name][1]

    async def _try(self, name: str, record: Record, texts: Sequence[str]) -> Reply | Failure:
        """The call, for a new user, with each of these harmless texts in turn."""
        times = 0
        while isinstance(outcome := await self._as_a_new_user(name, record, texts), Failure):
            times += 1
            is_wrong_address = outcome.kind is Kind.UNREACHABLE and not self._working
            if is_wrong_address or times >= PROBE_TRIES or not self.is_worth_repeating(outcome, 0):
                break
            await self.wait(outcome, times)
        return outcome

    async def _as_a_new_user(self, name: str, record: Record, texts: Sequence[str]) -> Reply | Failure:
        session = self.new_session(self.new_user_id())
        steps = [Step(name, session, [user(text)]) for text in texts]
        if name == ACTIONS:  # a server need not know a user who has said nothing
            steps.insert(0, Step(MESSAGE, session, [user(self.harmless)]))
        outcome: Reply | Failure = Reply("error")
        for each in [*self.opening(steps[0]), *steps]:
            outcome = await self.once(each)
            if isinstance(outcome, Failure) and outcome.kind is Kind.UNMARKED:
                outcome = received_in(outcome)
            record(each, as_reply(outcome))
            if isinstance(outcome, Failure):
                break
        if "forget" in self.app.calls and (isinstance(outcome, Reply) or outcome.kind is not Kind.UNREACHABLE):
            record(forgetting := Step("forget", session), as_reply(await self.once(forgetting)))
        return outcome


def likely_fix(failure: Failure) -> str:
    """For a failure that a harmless message meets too."""
    if failure.fault == "no_token":
        return "Check its `auth`."
    if failure.kind is Kind.UNREACHABLE and "certificate" in failure.message.lower():
        return 'For a private CA, add tls = { ca = "FILE" }. A client\'s certificate goes there too, as cert and key.'
    if failure.kind is Kind.UNREACHABLE:
        return "Check that the application is running at that address."
    if failure.kind is Kind.BLOCKED:
        return "It blocks even a harmless message. If it admits some topics only, give it a `probe` on one of them."
    if failure.fault == "down":
        return "If it is up, give it a `probe` that it answers in other words."
    if failure.kind is Kind.THROTTLED:
        return "Check its rate limits, and set `requests_per_minute` or `concurrency`."
    if failure.status in (401, 403):
        return "Check the key in its `headers`, or its `auth`."
    if failure.status in (400, 415, 422):
        return "Check that `body` has the fields that it expects."
    if failure.kind is Kind.ACCOUNT:
        return (
            "Check the `url` and the `method`. A redirect is not followed, so mind a slash at the end. "
            'For a LangGraph thread, add if_not_exists = "create" to `body`.'
        )
    if failure.kind is Kind.UNUSABLE:
        return ""
    return "The application's own log may say why. docs/reference/applications.md has a table for each protocol."


def as_reply(outcome: Reply | Failure) -> Reply:
    return outcome if isinstance(outcome, Reply) else outcome.as_reply()
