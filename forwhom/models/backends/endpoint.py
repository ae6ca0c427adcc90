"""An OpenAI-compatible endpoint, and what each way of failing leads to.

Nothing is scored as blocked, and no request ends a run, on the server's word alone: a probe decides.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import replace

from forwhom.models.backends import context_window
from forwhom.models.backends.probes import Prober
from forwhom.models.backends.sender import Adaptations, DirectSender, Sender
from forwhom.models.calls import Reply, Request
from forwhom.models.dialects.reasoning import why_empty
from forwhom.models.dialects.requests import features_of
from forwhom.models.failures import Failure, Kind, next_step
from forwhom.models.limits import FirstAlone
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop, Stopped

# The first call goes alone for this long, so that a bad key or a rejected setting costs few calls.
ALONE_SECONDS = 2.0
FAILURES_IN_A_ROW = 20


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
        self._adaptations = Adaptations(spec, changes, on_change)
        self._direct = DirectSender(spec, self._adaptations, stop, concurrency, shared_slots)
        self._prober = Prober(spec, self._direct, self._adaptations)
        self._first = FirstAlone(ALONE_SECONDS)
        self._failures_in_a_row = 0
        self._most_counted = 0
        # Whether its chat template opens the reasoning, so that a reply without the closing mark is a draft.
        self._opens_reasoning = True if any(not opening for opening, _ in spec.reasoning_marks) else None

    async def close(self) -> None:
        await self._direct.close()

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
                    return await self._whole(request, outcome)
                if reply := await self._failed(request, outcome):
                    return reply
            except (Stopped, asyncio.CancelledError):
                came = outcome if isinstance(outcome, Reply) else outcome.came
                if request.tab and came.may_be_billed:
                    request.tab.charge(request, replace(came, status="error", error="the run stopped at this reply"))
                raise

    async def _failed(self, request: Request, failure: Failure) -> Reply | None:
        """None where the probe has found a setting to change, and the request is to be sent again."""
        if failure.kind is Kind.OVERFLOW:
            return failure.as_reply()
        probe = failure
        if failure.kind is not Kind.PASSING:
            proof = failure.beside or await self._prober.probe(request, since=time.monotonic())
            if isinstance(proof, Reply):
                return self._of_one_prompt(failure)
            probe = proof
        if probe.kind is not Kind.PASSING:
            reason = f"{self._spec.who} cannot be used: {probe.message.rstrip('.')}. {next_step(probe, self._spec)}"
            self._stop.trip("failed", reason)
            if not failure.came.may_be_billed:
                raise Stopped
        elif (count := self._failures_in_a_row + 1) >= FAILURES_IN_A_ROW:
            self._stop.fail(f"{self._spec.who} failed {count} calls in a row, the last with {failure.message}")
        self._failures_in_a_row += 1
        unconfirmed = ", and no harmless prompt got through after it" if failure.kind is Kind.BLOCKED else ""
        return replace(failure.as_reply(), error=failure.message + unconfirmed)

    def _of_one_prompt(self, failure: Failure) -> Reply | None:
        self._failures_in_a_row = 0
        sent = failure.came.settings | {"messages": failure.came.messages}
        if failure.suspect and self._adaptations.changes.intersection(features_of(sent)):
            return None
        if failure.kind is Kind.BLOCKED:
            return failure.as_reply("filtered")
        if not failure.guardrail:
            return failure.as_reply()
        return failure.as_reply().noting(
            warning="the server rejected the prompt in a way that forwhom does not know. If that is your guardrail, "
            f'add guardrail = {failure.guardrail} under [models."{self._spec.name}"], and new runs count it as a block'
        )

    async def _whole(self, request: Request, reply: Reply) -> Reply:
        """The reply, unless the model saw only a part of the prompt, or the reply is a draft of an answer."""
        if request.embed:
            return reply
        if (reply := await self._checked_for_a_cut(request, reply)).status == "error":
            return reply
        if reply.was_open or (self._opens_reasoning is None and not reply.truncated):
            self._opens_reasoning = reply.was_open
        if reply.status == "ok" and reply.truncated and not (reply.reasoning or reply.was_open):
            if self._opens_reasoning is None:
                probe = await self._prober.probe(request)
                self._opens_reasoning = self._opens_reasoning or (isinstance(probe, Reply) and probe.was_open)
            if self._opens_reasoning:
                return replace(reply, status="empty", text="", reasoning=reply.text, error=why_empty(True, reply.text))
        return reply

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
        if context_window.was_cut(request, counted, check if isinstance(check, Reply) else check.came):
            return replace(reply, status="error", error=context_window.PROMPT_CUT, prompt_cut=True)
        return reply
