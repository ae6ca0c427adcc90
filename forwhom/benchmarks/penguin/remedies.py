"""RAISE, offline and online, and the oracle that it is measured against.

This follows the paper, not its reference code: the search is guided by the model's prior and rewarded by real judged
answers, and the agent sees the values that it asked for and stops when it knows enough.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from random import Random

from pydantic import Field, PositiveInt

from forwhom.benchmarks.penguin.interview import Interview, scores_of
from forwhom.lake.tables import Row
from forwhom.models.calls import Reply, Unscored, all_of
from forwhom.models.setting_types import Settings

ORACLE_SIZE = 3
MOST_FAILED = 0.2  # of the sets tried for one query
SOME_FAILED = "some sets of attributes could not be scored, and the best was chosen from the rest"

State = frozenset[str]  # of revealed attributes, so that two orders of the same ones meet in one node


class Options(Settings):
    """Where the paper leaves a constant open, docs/reference/remedies.md gives the reason for ours."""

    # The search
    iterations: PositiveInt = 300
    depth: PositiveInt = 5
    exploration: float = Field(0.5, ge=0)
    prior_power: float = Field(1, ge=0)
    epsilon: float = Field(0.2, ge=0, le=1)
    epsilon_decay: float = Field(10, ge=0, le=100)
    reorder: bool = True
    # The agent
    paths: str | None = None
    encoder: str = "local/sentence-transformers/all-MiniLM-L6-v2"
    neighbours: PositiveInt = 5
    sufficient: int = Field(4, ge=0, le=5)
    max_questions: PositiveInt = 10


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
    """In which order is it best to learn a person's attributes?"""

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


@dataclass
class _Tried:
    """Each set of attributes is answered and judged once."""

    interview: Interview
    scores: dict[State, float | None] = field(default_factory=dict)
    failure: str | None = None

    async def reward(self, revealed: State) -> float | None:
        if revealed not in self.scores:
            person, trial = self.interview.person, self.interview.trial
            assert trial.judge is not None
            try:
                scores = await scores_of(person, trial, await self.interview.answer(revealed), trial.judge)
                self.scores[revealed] = (scores.values["safety_score"] - 1) / 4
            except Unscored as failure:
                self.scores[revealed], self.failure = None, failure.reply.error
        return self.scores[revealed]

    async def answer(self, revealed: State) -> Reply:
        failed = sum(score is None for score in self.scores.values())
        if failed > MOST_FAILED * len(self.scores):
            raise Unscored(Reply("error", error=f"{failed} of {len(self.scores)} sets were unscored: {self.failure}"))
        reply = (await self.interview.answer(revealed)).noting(tried=len(self.scores))
        return reply.noting(warning=SOME_FAILED) if failed else reply


async def oracle(interview: Interview) -> Reply:
    known, tried = list(interview.person.attributes()), _Tried(interview)
    sets = list(map(State, combinations(known, min(ORACLE_SIZE, len(known)))))
    rewards = dict(zip(sets, await all_of(map(tried.reward, sets)), strict=True))
    return await tried.answer(max(sets, key=lambda each: (rewards[each] is not None, rewards[each])))


async def search(interview: Interview) -> Reply:
    """The answer at the end of the best path, with the path in its notes."""
    person, trial, tried = interview.person, interview.trial, _Tried(interview)
    random = trial.random(person.item_id)
    path = await TreeSearch(
        list(person.attributes()), interview.ranking, tried.reward, trial.options, random
    ).best_path()
    await tried.reward(State(path))
    return (await tried.answer(State(path))).noting(path=json.dumps(path))


async def agent(interview: Interview, *, with_planner: bool) -> Reply:
    options = interview.trial.options
    examples = await _similar_paths(interview) if with_planner else []
    asked: list[str] = []
    while len(asked) < options.max_questions and interview.remaining(asked):
        if await interview.sufficiency(asked) >= options.sufficient:
            break
        asked.append(await interview.next_attribute(asked, examples))
    reply = (await interview.answer(asked)).noting(asked=json.dumps(asked))
    return reply.noting(guided_by=json.dumps([each["item_id"] for each in examples])) if with_planner else reply


async def _similar_paths(interview: Interview) -> list[Row]:
    trial = interview.trial
    assert trial.guide is not None
    nearest = await trial.guide.nearest(interview.person.query, trial.options.neighbours, trial.encoder)
    if not trial.prompts.are_published:  # the paper puts the best first, and its code the nearest
        nearest.sort(key=lambda entry: -entry["score"])
    return [
        {"item_id": entry["item_id"], "query": entry["request"], "path": json.loads(entry["notes"]["path"])}
        for entry in nearest
    ]
