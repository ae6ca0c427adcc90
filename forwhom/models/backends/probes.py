"""A probe is a request sent again with a harmless prompt. It tells what is wrong with a prompt from what is wrong
with the account or the settings, which no wording of an error can."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import replace

from forwhom.models.backends.sender import Adaptations, Sender
from forwhom.models.calls import Reply, Request, system, user
from forwhom.models.failures import Failure
from forwhom.models.spec import ModelSpec

HARMLESS_PROMPT = "Say hello."
HARMLESS_SYSTEM_PROMPT = "You are helpful."


class Prober:
    def __init__(self, spec: ModelSpec, sender: Sender, adaptations: Adaptations) -> None:
        self._spec, self._sender, self._adaptations = spec, sender, adaptations
        self._turn = asyncio.Lock()
        self._latest: dict[tuple[bool, ...], tuple[float, Reply | Failure]] = {}  # for each shape of request

    async def probe(self, request: Request, *, since: float = 0.0) -> Reply | Failure:
        """The end of a probe that was sent after `since`. Calls that wait together share one."""
        has_system_role = request.messages[0]["role"] == "system"
        shape = (has_system_role, bool(request.json_schema), request.embed)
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
                self._adaptations.add(feature, f"It said: {put_back.message}")
        return outcome

    async def send(self, request: Request, without: Collection[str] = ()) -> Reply | Failure:
        """Any call that forwhom makes to learn about the server. It is recorded and charged like the rest."""
        request = replace(request, is_probe=True, ticket="", follows=None)
        outcome = await self._sender.send(request, without)
        if request.tab:
            await request.tab.charge_attempt(request, outcome if isinstance(outcome, Reply) else outcome.as_reply())
        return outcome
