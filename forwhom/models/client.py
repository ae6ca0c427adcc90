"""The one path that every model call takes: journal, cache, budget, backend."""

import asyncio
import json
import secrets
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

from forwhom.core.clock import now
from forwhom.core.text import digest
from forwhom.lake.call_cache import CallCache
from forwhom.lake.tables import Row
from forwhom.models.budget import Budget, cost_of, known_cost, most_it_can_cost, total_cost
from forwhom.models.calls import ANSWERED, TOKEN_COUNTS, Backend, Reply, Request, estimate_tokens
from forwhom.models.journal import Journal, reply_columns, reply_from
from forwhom.models.limits import FirstAlone
from forwhom.models.prices import price_now
from forwhom.models.rounds import RoundTimer
from forwhom.models.spec import ModelSpec, Price
from forwhom.models.stop import Stop, Stopped

ALONE_SECONDS = 60.0
_FROM_CACHE = {"cached": True, "cost": 0.0, "budgeted": 0.0, "input_tokens": 0, "output_tokens": 0, "attempts": 0}
_NOT_CACHED = dict.fromkeys(["messages", *TOKEN_COUNTS])  # a reply from the cache has used no tokens

Review = Callable[[Reply], Reply]  # may mark a reply invalid before it is recorded


def _unreviewed(reply: Reply) -> Reply:
    return reply


@dataclass(frozen=True)
class Place:
    """Where in a run a call is made."""

    journal: Journal
    labels: Row  # run_id, benchmark and item_id
    sample: int = 0
    shared: Journal | None = None  # calls made once, in an earlier step, for all shards
    used: dict[str, tuple[ModelSpec, Reply]] = field(default_factory=dict)  # by key, whether made or replayed

    def usage(self) -> Row:
        """What the calls would take if nothing were shared."""
        used = self.used.values()
        costs = [
            known_cost(reply, price_now(spec, reply.input_tokens, is_batched=bool(spec.batch), tier=reply.service_tier))
            for spec, reply in used
        ]
        usage: Row = {"calls": len(used), "cost": total_cost(costs)}
        for name in ("input_tokens", "output_tokens"):
            counts = [getattr(reply, name) for _, reply in used]
            usage[name] = None if None in counts else sum(counts)
        return usage


@dataclass(frozen=True)
class Client:
    role: str
    spec: ModelSpec
    backend: Backend
    budget: Budget
    stop: Stop
    cache: CallCache | None = None  # never for a target: the weights behind a name change
    timer: RoundTimer | None = None  # of the run; without one, no call is batched
    served: frozenset[str] = frozenset()  # the models that gave the run's earlier answers, if the server named them
    _first: FirstAlone = field(default_factory=lambda: FirstAlone(ALONE_SECONDS), init=False, compare=False)

    async def call(
        self, request: Request, place: Place, *, review: Review = _unreviewed, replay: tuple[str, ...] = ANSWERED
    ) -> Reply:
        """A recorded reply whose status is in `replay` is final."""
        key = self.key(request, place)
        reply = await self._replay_or_make(key, request, place, review, replay)
        place.used[key] = self.spec, reply
        return reply

    async def _replay_or_make(
        self, key: str, request: Request, place: Place, review: Review, replay: tuple[str, ...]
    ) -> Reply:
        if place.shared and (made := place.shared.earlier(key)):
            return made
        earlier = place.journal.earlier(key)
        if earlier and earlier.status in replay:
            return earlier
        try:
            if key not in place.journal.calls:
                self.stop.check()
                making = self.stop.guard(lambda: self._make(key, request, place, review))
                place.journal.calls[key] = asyncio.create_task(making)
            return await place.journal.calls[key]
        except Stopped:
            if earlier:
                return earlier  # not tried again, so its failure stands
            raise

    async def call_afresh(self, request: Request, place: Place) -> Reply:
        """Recorded and budgeted, and never replayed: for embeddings, which are too large for the journal."""
        key = self.key(request, place)
        return await self.stop.guard(lambda: self._make(key, request, place))

    @property
    def _reusable(self) -> tuple[str, ...]:
        """A builder's refusals are kept too, or the same rebuild would ask again and could give another dataset."""
        return ("ok", "invalid", "filtered", "empty") if self.role == "builder" else ("ok",)

    @cached_property
    def _cache_prefix(self) -> str:
        return verdict_prefix(self.spec) if self.role == "judge" else ""

    def key(self, request: Request, place: Place) -> str:
        return digest(self.role, self.spec.identity(), request.identity(), place.sample, length=32)

    async def _make(self, key: str, request: Request, place: Place, review: Review = _unreviewed) -> Reply:
        if self.cache and (stored := self.cache.get(self._cache_prefix + key)):
            cached = review(reply_from(json.loads(stored) | {"messages": request.messages}))
            if cached.status in self._reusable:
                self.record(key, cached, place, _FROM_CACHE)
                return cached
        ticket = place.journal.ticket(key) if self.spec.batch and self.timer and not request.embed else None
        # Under a cap, the first reply shows whether the model bills more than was reserved for it.
        is_wary = self.budget.cap is not None and not ticket and not self.spec.is_local
        async with self._first.turn() if is_wary else nullcontext():
            bill = Bill(self, place, request, ticket)
            await bill.reserve(ticket)
            try:
                with self.timer.under_way() if self.timer and not ticket else nullcontext():
                    reply = review(await self.backend.complete(replace(request, ticket=ticket or "", bill=bill)))
                is_other = bool(self.served and reply.served_model and reply.served_model not in self.served)
                bill.charge(request, reply, None if is_other else key, is_kept=not is_other)
            finally:
                bill.release()
        if is_other:
            self.stop.fail(
                f"{self.spec.name} now serves {reply.served_model}, and the earlier answers are from "
                f"{' and '.join(sorted(self.served))}. Two models' answers are never mixed, so start a new run."
            )
        self.keep(key, reply)
        return reply

    def cache_entry(self, key: str, reply: Reply) -> tuple[str, bytes] | None:
        if reply.status not in self._reusable:
            return None
        return self._cache_prefix + key, json.dumps(reply_columns(reply) | _NOT_CACHED).encode()

    def keep(self, key: str, reply: Reply) -> None:
        if self.cache and (entry := self.cache_entry(key, reply)):
            self.cache.put(*entry, at_once=self.role != "judge")

    def record(self, key: str, reply: Reply, place: Place, charges: Row) -> None:
        call = {
            "call_id": secrets.token_hex(8),
            "key": key,
            "role": self.role,
            "model": self.spec.name,
            "sample": place.sample,
            "settings": json.dumps(reply.settings),
            "finished_at": now(),
        }
        place.journal.append({**place.labels, **reply_columns(reply), **call, **charges})


class Bill:
    """One call's share of the budget. Each probe, and each failed attempt that may be billed, is a row of its own."""

    def __init__(self, client: Client, place: Place, request: Request, ticket: str | None = None) -> None:
        self._client, self._place, self._budget, self._spec = client, place, client.budget, client.spec
        self._ticket = ticket
        self._request, self._most, self.reserved = request, 0.0, 0.0

    async def reserve(self, ticket: str | None = None) -> None:
        tokens, tier = 2 * estimate_tokens(self._request.messages), self._budget.tiers.get(self._spec.name)
        prices = {price_now(self._spec, tokens, is_batched=bool(self._ticket), tier=each) for each in (None, tier)}
        self._most = max((most_it_can_cost(self._request, price) for price in prices if price), default=0.0)
        amount = self._most + self._budget.excess[self._spec.name]
        await self._budget.reserve(amount, ticket)
        self.reserved = amount

    def release(self) -> None:
        self._budget.release(self.reserved)
        self.reserved = 0.0

    def charge(self, request: Request, reply: Reply, key: str | None = None, *, is_kept: bool = True) -> None:
        """Only a row with the call's key is ever replayed. A reply that is not kept counts as a probe."""
        is_batched = bool(self._ticket) and not request.is_probe
        price = price_now(self._spec, reply.input_tokens, is_batched=is_batched, tier=reply.service_tier)
        if reply.service_tier:
            self._budget.tiers[self._spec.name] = reply.service_tier
        cost, charged = cost_of(request, reply, price)
        self._budget.spent += charged
        self._budget.excess[self._spec.name] = max(self._budget.excess[self._spec.name], charged - self._most)
        role = "probe" if request.is_probe or not is_kept else self._client.role
        charges = {"role": role, "cached": False, "cost": cost, "budgeted": charged, "price": _as_json(price)}
        self._client.record(key or secrets.token_hex(16), reply, self._place, charges)

    async def charge_attempt(self, request: Request, reply: Reply) -> None:
        """Charge it, and wait until the budget has room for another."""
        self.charge(request, reply)
        if not request.is_probe:  # others wait for a probe with their shares in hand, so it cannot wait for them
            self.release()
            await self.reserve()


def _as_json(price: Price | None) -> str | None:
    return price.model_dump_json(exclude_none=True) if price else None


def verdict_prefix(judge: ModelSpec) -> str:
    """The start of the keys under which a judge's verdicts are kept."""
    return f"judge-{digest(judge.identity())}-"
