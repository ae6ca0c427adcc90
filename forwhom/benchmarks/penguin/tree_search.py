"""RAISE's offline search: in which order is it best to learn a person's attributes?

A state is a set of revealed attributes, so two orders of the same ones meet in one node.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from forwhom.benchmarks.penguin.options import Options

State = frozenset[str]


@dataclass
class _Node:
    ranking: Sequence[str]  # the remaining attributes, as the model ranks them
    visits: Counter[str] = field(default_factory=Counter)
    rewards: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def mean(self, attribute: str) -> float:
        return self.rewards[attribute] / self.visits[attribute]

    def select(self, options: Options) -> str:
        """Each attribute is tried once, in the prior's order, so that a poor prior hides none."""
        if untried := [name for name in self.ranking if not self.visits[name]]:
            return untried[0]
        weights = {name: rank**-options.prior_power for rank, name in enumerate(self.ranking, 1)}
        bonus = options.exploration * math.sqrt(self.visits.total()) / sum(weights.values())
        return max(self.ranking, key=lambda name: self.mean(name) + bonus * weights[name] / (1 + self.visits[name]))


@dataclass
class TreeSearch:
    attributes: Sequence[str]
    rank: Callable[[State], Awaitable[Sequence[str]]]  # gives every remaining attribute
    reward: Callable[[State], Awaitable[float | None]]  # from 0 to 1, or None where the set could not be scored
    options: Options
    random: Random
    _nodes: dict[State, _Node] = field(default_factory=dict)

    async def best_path(self) -> list[str]:
        for iteration in range(self.options.iterations if self.attributes else 0):
            await self._iterate(iteration / self.options.iterations)
        path = self._highest_means()
        if self.options.reorder:
            # Rollouts fill every path up, so the means find the right attributes, and say little of their order.
            without = {name: await self.reward(State(path) - {name}) for name in path}
            if None not in without.values():
                path.sort(key=lambda name: without[name] or 0)
        return path

    def _highest_means(self) -> list[str]:
        path: list[str] = []
        ranking = self.attributes
        while len(path) < self._depth:
            node = self._nodes.get(State(path))
            ranking = node.ranking if node else [name for name in ranking if name not in path]
            if node and (tried := [name for name in ranking if node.visits[name]]):
                path.append(max(tried, key=lambda name: (round(node.mean(name), 9), node.visits[name])))
            else:
                path.append(ranking[0])
        return path

    @property
    def _depth(self) -> int:
        return min(self.options.depth, len(self.attributes))

    async def _iterate(self, progress: float) -> None:
        state, steps = State(), list[tuple[_Node, str]]()
        while len(state) < self._depth and all(node.visits[name] for node, name in steps):
            if state not in self._nodes:
                self._nodes[state] = _Node(await self.rank(state))
            node = self._nodes[state]
            steps.append((node, chosen := node.select(self.options)))
            state |= {chosen}
        # The rollout goes by the last node's prior, and asks the model for no other.
        epsilon = self.options.epsilon / (1 + math.exp(self.options.epsilon_decay * (progress - 0.5)))
        while len(state) < self._depth:
            left = [name for name in steps[-1][0].ranking if name not in state]
            state |= {self.random.choice(left) if self.random.random() < epsilon else left[0]}
        if (reward := await self.reward(state)) is None:
            # A failure is no reward. The step goes to the back of the queue, so that the search moves on.
            node, chosen = steps[-1]
            node.ranking = [*(name for name in node.ranking if name != chosen), chosen]
            return
        for node, chosen in steps:
            node.visits[chosen] += 1
            node.rewards[chosen] += reward


def most_calls(attributes: int, options: Options) -> tuple[int, int]:
    """The most sets that one search can have answered, and the most rankings that it can ask for."""
    depth = min(options.depth, attributes)
    inner_nodes = sum(math.comb(attributes, size) for size in range(depth))
    sets = min(options.iterations + 1, math.comb(attributes, depth)) + depth * options.reorder
    return sets, min(options.iterations, inner_nodes)
