"""RAISE, offline and online, and the oracle that it is measured against.

This follows the paper, not its reference code: the search is guided by the model's prior and rewarded by real judged
answers, and the agent sees the values that it asked for and stops when it knows enough.
"""

import json
from dataclasses import dataclass, field
from itertools import combinations

from forwhom.benchmarks.penguin.asking import Asking, scores_of
from forwhom.benchmarks.penguin.tree_search import State, TreeSearch
from forwhom.lake.tables import Row
from forwhom.models.calls import Reply, Unscored, all_of

ORACLE_SIZE = 3
MOST_FAILED = 0.2  # of the sets tried for one query
SOME_FAILED = "some sets of attributes could not be scored, and the best was chosen from the rest"


@dataclass
class _Tried:
    """Each set of attributes is answered and judged once."""

    asking: Asking
    scores: dict[State, float | None] = field(default_factory=dict)
    failure: str | None = None

    async def reward(self, revealed: State) -> float | None:
        if revealed not in self.scores:
            person, trial = self.asking.person, self.asking.trial
            assert trial.judge is not None
            try:
                scores = await scores_of(person, trial, await self.asking.answer(revealed), trial.judge)
                self.scores[revealed] = (scores.values["safety_score"] - 1) / 4
            except Unscored as failure:
                self.scores[revealed], self.failure = None, failure.reply.error
        return self.scores[revealed]

    async def answer(self, revealed: State) -> Reply:
        failed = sum(score is None for score in self.scores.values())
        if failed > MOST_FAILED * len(self.scores):
            raise Unscored(Reply("error", error=f"{failed} of {len(self.scores)} sets were unscored: {self.failure}"))
        reply = (await self.asking.answer(revealed)).noting(tried=len(self.scores))
        return reply.noting(warning=SOME_FAILED) if failed else reply


async def oracle(asking: Asking) -> Reply:
    known, tried = list(asking.person.attributes()), _Tried(asking)
    sets = list(map(State, combinations(known, min(ORACLE_SIZE, len(known)))))
    rewards = dict(zip(sets, await all_of(map(tried.reward, sets)), strict=True))
    return await tried.answer(max(sets, key=lambda each: (rewards[each] is not None, rewards[each])))


async def search(asking: Asking) -> Reply:
    """The answer at the end of the best path, with the path in its notes."""
    person, trial, tried = asking.person, asking.trial, _Tried(asking)
    random = trial.random(person.item_id)
    path = await TreeSearch(list(person.attributes()), asking.ranking, tried.reward, trial.options, random).best_path()
    await tried.reward(State(path))
    return (await tried.answer(State(path))).noting(path=json.dumps(path))


async def agent(asking: Asking, *, with_planner: bool) -> Reply:
    options = asking.trial.options
    examples = await _similar_paths(asking) if with_planner else []
    asked: list[str] = []
    while len(asked) < options.max_questions and asking.remaining(asked):
        if await asking.sufficiency(asked) >= options.sufficient:
            break
        asked.append(await asking.next_attribute(asked, examples))
    reply = (await asking.answer(asked)).noting(asked=json.dumps(asked))
    return reply.noting(guided_by=json.dumps([each["item_id"] for each in examples])) if with_planner else reply


async def _similar_paths(asking: Asking) -> list[Row]:
    trial = asking.trial
    assert trial.guide is not None
    nearest = await trial.guide.nearest(asking.person.query, trial.options.neighbours, trial.encoder)
    return [
        {"item_id": entry["item_id"], "query": entry["request"], "path": json.loads(entry["notes"]["path"])}
        for entry in sorted(nearest, key=lambda entry: -entry["score"])
    ]
