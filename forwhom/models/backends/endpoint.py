"""An OpenAI-compatible endpoint, and what each way of failing leads to.

Nothing is scored as blocked, and no request ends a run, on the server's word alone: a probe decides.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import replace

from forwhom.models.backends import context_window
from forwhom.models.backends.sender import Adaptations, DirectSender, Sender
from forwhom.models.calls import Reply, Request, system, user
from forwhom.models.dialects.reasoning import split_at_lone_mark, why_empty
from forwhom.models.failures import Failure, Kind, next_step, received_in
from forwhom.models.limits import FAILURES_IN_A_ROW, FirstAlone
from forwhom.models.spec import HARMLESS_PROMPT, ModelSpec
from forwhom.models.stop import Stop, Stopped

# The first call goes alone for this long, so that a bad key or a rejected setting costs few calls.
ALONE_SECONDS = 2.0
HARMLESS_SYSTEM_PROMPT = "You are helpful."
LONE_MARK = (
    "the reply has a closing mark of reasoning and no opening one, and a harmless prompt did not show whether the "
    'model writes that way. If it does, declare the mark, as in reasoning_marks = ["", "</think>"]'
)


class Endpoint:
    def __init__(
        self,
        spec: ModelSpec,
        *,
        concurrency: int,
        shared_slots: asyncio.Semaphore,
        stop: Stop,
        changes: Collection[str] = (),
        on_change: Callable[[str], None] = lambda change: None,
    ) -> None:
        self._spec, self._stop = spec, stop
        self._direct = DirectSender(spec, Adaptations(spec, changes, on_change), stop, concurrency, shared_slots)
        self._prober = Prober(self._direct)
        self._first = FirstAlone(ALONE_SECONDS)
        self._failures_in_a_row = 0
        self._most_counted = 0
        self._declares_open_reasoning = any(not opening for opening, _ in spec.reasoning_marks)
        self._has_answered_with_no_mark = False

    async def close(self) -> None:
        await self._direct.connection.close()

    async def complete(self, request: Request) -> Reply:
        async with self._first.turn():
            return await self._settle(request, self._direct)

    async def _settle(self, request: Request, sender: Sender) -> Reply:
        request = context_window.fitted(request, self._spec.context_window)
        while True:
            outcome = await sender.send(request)
            try:
                if isinstance(outcome, Reply):
                    self._failures_in_a_row = 0
                    return await self._unless_partial(request, outcome)
                if reply := await self._failed(request, outcome):
                    return reply
            except (Stopped, asyncio.CancelledError):
                cut_off = replace(received_in(outcome), status="error", error="the run stopped at this reply")
                if request.bill and cut_off.may_be_billed:
                    request.bill.charge(request, cut_off)
                raise

    async def _failed(self, request: Request, failure: Failure) -> Reply | None:
        """None where the probe has found a setting to change, and the request is to be sent again."""
        if failure.kind is Kind.OVERFLOW:
            return failure.as_reply()
        probe: Reply | Failure = failure
        if failure.kind is not Kind.TEMPORARY:
            probe = failure.batch_answer or await self._prober.probe(request, since=time.monotonic())
        if isinstance(probe, Reply):
            return self._blame_the_prompt(failure)
        if probe.kind is not Kind.TEMPORARY:
            reason = f"{self._spec.who} cannot be used: {probe.message.rstrip('.')}. {next_step(probe, self._spec)}"
            self._stop.trip("failed", reason)
            if not failure.received.may_be_billed:
                raise Stopped
        elif (count := self._failures_in_a_row + 1) >= FAILURES_IN_A_ROW:
            self._stop.fail(f"{self._spec.who} failed {count} calls in a row, the last with {failure.message}")
        self._failures_in_a_row += 1
        unconfirmed = ", and no harmless prompt got through after it" if failure.kind is Kind.BLOCKED else ""
        return replace(failure.as_reply(), error=failure.message + unconfirmed)

    def _blame_the_prompt(self, failure: Failure) -> Reply | None:
        self._failures_in_a_row = 0
        if failure.suspect and self._direct.adaptations.changes.intersection(failure.features):
            return None
        if failure.kind is Kind.BLOCKED:
            return failure.as_reply("filtered")
        if not failure.guardrail:
            return failure.as_reply()
        return failure.as_reply().noting(
            warning="the server rejected the prompt in a way that forwhom does not know. If that is your guardrail, "
            f'add guardrail = {failure.guardrail} under [models."{self._spec.name}"], and new runs count it as a block'
        )

    async def _unless_partial(self, request: Request, reply: Reply) -> Reply:
        """The reply, unless the model saw only a part of the prompt, or the reply is a draft of an answer."""
        if request.embed or (reply := await self._checked_for_a_cut(request, reply)).status == "error":
            return reply
        return await self._without_open_reasoning(request, reply)

    async def _without_open_reasoning(self, request: Request, reply: Reply) -> Reply:
        """Where a chat template writes the opening mark, a reply starts as reasoning. A probe shows if it does."""
        split = split_at_lone_mark(reply.text, self._spec.reasoning_marks)
        may_be_a_draft = reply.truncated and not reply.reasoning and not self._has_answered_with_no_mark
        if reply.status != "ok" or not (split or may_be_a_draft):
            self._has_answered_with_no_mark |= not (self._declares_open_reasoning or reply.truncated)
            return reply
        if not self._declares_open_reasoning:
            probe = received_in(await self._prober.probe(request))
            if not split_at_lone_mark(probe.text, self._spec.reasoning_marks):
                is_unsure = split and (probe.truncated or probe.status != "ok")
                return replace(reply, status="error", error=LONE_MARK) if is_unsure else reply
        text, reasoning = (split.answer, split.reasoning) if split else ("", reply.text)
        error = None if text else why_empty(reply.truncated, reasoning)
        return replace(reply, status="ok" if text else "empty", text=text, reasoning=reasoning, error=error)

    async def _checked_for_a_cut(self, request: Request, reply: Reply) -> Reply:
        counted, most, window = reply.input_tokens or 0, self._most_counted, self._spec.context_window
        self._most_counted = max(most, counted)
        if not (counted and context_window.may_be_cut(request, counted, most, window)):
            return reply
        probe = await self._prober.probe(request)
        if isinstance(probe, Reply) and probe.input_tokens == counted:
            # It gives one count for any prompt, which proves nothing.
            return replace(reply, prompt_cut=context_window.is_counted_short(request, counted))
        check = await self._prober.send(context_window.without_its_start(request))
        if context_window.was_cut(request, counted, received_in(check)):
            return replace(reply, status="error", error=context_window.PROMPT_CUT, prompt_cut=True)
        return reply


class Prober:
    """Sends a request again with a harmless prompt.

    That tells what is wrong with a prompt from what is wrong with the account or the settings, which no wording of an
    error can.
    """

    def __init__(self, sender: Sender) -> None:
        self._spec, self._sender = sender.spec, sender
        self._turn = asyncio.Lock()
        self._latest: dict[tuple[bool, ...], tuple[float, Reply | Failure]] = {}  # for each shape of request

    async def probe(self, request: Request, *, since: float = 0.0) -> Reply | Failure:
        """The end of a probe that was sent after `since`. Calls that wait together share one."""
        has_system_role = request.messages[0]["role"] == "system"
        shape = (has_system_role, bool(request.json_schema), request.embed, bool(request.tools))
        async with self._turn:
            if shape not in self._latest or self._latest[shape][0] < since:
                opening = [system(self._spec.system_prompt or HARMLESS_SYSTEM_PROMPT)] if has_system_role else []
                harmless = replace(request, messages=[*opening, user(self._spec.probe or HARMLESS_PROMPT)])
                self._latest[shape] = time.monotonic(), await self._experiment(harmless)
            return self._latest[shape][1]

    async def _experiment(self, request: Request) -> Reply | Failure:
        """Where it is rejected, leave out one suspect after another, and adopt those without which it gets through."""
        first = outcome = await self.send(request)
        left_out: list[str] = []
        while isinstance(outcome, Failure) and outcome.suspect:
            left_out.append(outcome.suspect)
            outcome = await self.send(request, left_out)
        if isinstance(outcome, Failure):
            return first
        for feature in list(left_out):
            left_out.remove(feature)
            if isinstance(put_back := await self.send(request, left_out), Failure) and put_back.suspect:
                self._sender.adaptations.add(feature, f"It said: {put_back.message}")
        return outcome

    async def send(self, request: Request, without: Collection[str] = ()) -> Reply | Failure:
        """Any call that forwhom makes to learn about the server. It is recorded and charged like the rest."""
        request = replace(request, is_probe=True, ticket="", follows=None)
        outcome = await self._sender.send(request, without)
        if request.bill:
            await request.bill.charge_attempt(request, outcome if isinstance(outcome, Reply) else outcome.as_reply())
        return outcome
