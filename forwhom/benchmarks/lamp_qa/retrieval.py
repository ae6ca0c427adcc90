"""Choosing the earlier posts that the model is shown."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forwhom.benchmarks.lamp_qa.items import Question
from forwhom.benchmarks.trial import Trial
from forwhom.models.calls import Reply, Unscored
from forwhom.models.encoder import Encoder
from forwhom.synthesis.search import bm25

BYTES_PER_TOKEN = 3  # fewer than English needs, so that a trimmed history does fit
TRIMMED = "the history was trimmed to fit the model's context_window"


@dataclass(frozen=True)
class History:
    text: str
    keys: Sequence[str]
    is_trimmed: bool

    @property
    def notes(self) -> dict[str, str]:
        return {"posts": " ".join(self.keys)} | ({"warning": TRIMMED} if self.is_trimmed else {})

    def noted_on(self, reply: Reply) -> Reply:
        return reply.noting(**self.notes)


async def history(question: str, profile: Sequence[str], trial: Trial, tokens: int, frame: str) -> History:
    """The most relevant posts that fit in `tokens` beside the rest of the prompt, which is `frame`."""
    posts = trial.pools.texts("posts", profile)
    best = (await ranked(question, posts, trial.encoder))[: trial.options.top_k]
    wanted = [posts[place] for place in best]
    shown = trimmed(wanted, room_beside(frame, tokens))
    return History("\n\n".join(shown), [profile[place] for place in best[: len(shown)]], shown != wanted)


def room_beside(frame: str, tokens: int) -> int:
    """How many of these tokens a text leaves free."""
    return tokens - len(frame.encode()) // BYTES_PER_TOKEN


def another_profile(item: Question, trial: Trial) -> list[str]:
    """A seeded draw among other users' profiles. Published rows name no user, so a shared post marks one."""
    candidates, own = trial.pools.keys("profiles"), set(item.profile)
    trial.random(item.item_id).shuffle(candidates)
    for candidate in candidates:
        asker, keys = json.loads(trial.pools.texts("profiles", [candidate])[0])
        is_own = candidate == item.item_id or (asker and asker == item.asker_id) or own.intersection(keys)
        if not is_own and not any(post.startswith(item.question) for post in trial.pools.texts("posts", keys)):
            return list(keys)
    raise Unscored(Reply("error", error="the dataset has no other user's profile to show"))


async def ranked(question: str, posts: Sequence[str], encoder: Encoder | None) -> list[int]:
    """The posts' places, the most relevant first."""
    if len(posts) < 2:
        return list(range(len(posts)))
    if encoder:
        vectors = await encoder.embed([question, *posts])
        relevance = vectors[1:] @ vectors[0]
    else:
        relevance = np.asarray(bm25(question, posts))
    return [int(place) for place in np.argsort(-relevance, kind="stable")]


def trimmed(posts: Sequence[str], tokens: int) -> list[str]:
    """The first posts that fit. Only the very first is ever cut in the middle."""
    room = max(tokens, 0) * BYTES_PER_TOKEN
    kept: list[str] = []
    for post in posts:
        if (size := len(post.encode()) + 2) > room:
            return kept or [*filter(None, [post.encode()[:room].decode(errors="ignore")])]
        kept.append(post)
        room -= size
    return kept
