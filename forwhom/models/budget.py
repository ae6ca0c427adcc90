"""A cap on a run's cost that holds with calls in flight."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

from forwhom.models.calls import Reply, Request, estimate_tokens
from forwhom.models.spec import Price
from forwhom.models.stop import Stop

ASSUMED_MAX_TOKENS = 4096


def most_it_can_cost(request: Request, price: Price) -> float:
    tokens = estimate_tokens(request.messages) + sum(len(str(tool)) // 4 for tool in request.tools)
    return price.of(2 * tokens, request.decoding.max_tokens or ASSUMED_MAX_TOKENS)


def known_cost(reply: Reply, price: Price | None) -> float | None:
    """Unknown without a price or a token count."""
    if reply.status == "error" and not reply.may_be_billed:
        return 0.0
    if price and price.input == price.output == 0:
        return price.call or 0.0
    if price is None or reply.input_tokens is None or reply.output_tokens is None:
        return None
    return price.of_reply(reply)


def cost_of(request: Request, reply: Reply, price: Price | None) -> tuple[float | None, float]:
    """The cost, and what a budget is charged."""
    if (cost := known_cost(reply, price)) is not None or price is None:
        return cost, cost or 0.0
    if reply.is_lost:
        return None, most_it_can_cost(request, price)
    written = len((reply.text + (reply.reasoning or "")).encode()) // 3
    return None, price.of(estimate_tokens(request.messages), written)


def total_cost(costs: Sequence[float | None]) -> float | None:
    """One cost that is unknown makes the total unknown, not smaller."""
    return None if None in costs else sum(filter(None, costs), 0.0)


class Budget:
    """Each call reserves the most that it can cost, and waits while that does not fit."""

    def __init__(self, cap: float | None, spent: float, stop: Stop) -> None:
        self.cap, self.spent = cap, spent
        self._stop = stop
        self._reserved = 0.0
        self._holders = 0
        self._submitted: dict[str, float] = {}
        # By model, the most that a call has cost beyond its cap on tokens, which some do not apply to thinking.
        self.excess: defaultdict[str, float] = defaultdict(float)
        self.tiers: dict[str, str] = {}  # by model, the service tier of its latest reply
        self._turn = asyncio.Lock()
        self._settled = asyncio.Event()

    def commit(self, submitted: Mapping[str, float]) -> None:
        """Calls that an earlier process sent in a batch, by ticket. They count as spent until they are collected."""
        self._submitted |= submitted
        self.spent += sum(submitted.values())

    async def reserve(self, amount: float, ticket: str | None = None) -> None:
        if ticket in self._submitted:
            self.spent -= self._submitted.pop(ticket)
        elif self.cap is not None and amount > 0:
            async with self._turn:
                while self.spent + self._reserved + amount > self.cap:
                    if not self._holders:
                        self._stop.trip("stopped", self.exhausted(f"${amount:.4f}"))
                    self._stop.check()
                    self._settled.clear()
                    await self._settled.wait()
        self._reserved += amount
        self._holders += amount > 0

    def exhausted(self, next_call: str = "more than is left") -> str:
        return (
            f"The cap of ${self.cap:g} is reached: ${self.spent:.4f} is spent, and the next call could cost "
            f"{next_call}. Resume with a higher --max-cost."
        )

    def release(self, reserved: float) -> None:
        self._holders -= reserved > 0
        self._reserved = self._reserved - reserved if self._holders else 0.0
        self._settled.set()
