"""Logged conversations in the lake. Users' words are only ever in a review's own tables and report."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from forwhom.core.clock import new_id, now
from forwhom.lake import tables
from forwhom.lake.files import read_json
from forwhom.lake.locks import FOREVER
from forwhom.lake.paths import fetched
from forwhom.lake.root import Lake

_WHOSE: tables.Columns = dict.fromkeys(["run_id", "conversation_id", "user_id"], tables.TEXT)
CONVERSATIONS: tables.Columns = {
    **_WHOSE,
    "started_at": tables.TIME,
    "turns": [dict.fromkeys(["user", "assistant", "tool_calls"], tables.TEXT)],
    "file": tables.TEXT,
    "place": tables.INTEGER,  # in the order of reading
    "thread": tables.TEXT,  # the same in each version of a conversation that has grown, and maybe in its other parts
}
REVIEWS: tables.Columns = {
    **_WHOSE,
    "status": tables.TEXT,
    "facts": [dict.fromkeys(["kind", "fact", "quotation", "conversation_id"], tables.TEXT)],
    "kinds": [tables.TEXT],
    "protected": tables.NUMBER,
    "served": tables.NUMBER,
    "failure": tables.TEXT,
    "turn": tables.INTEGER,
    "tool": tables.TEXT,
    "reason": tables.TEXT,
}


class Share(TypedDict):
    """Of all users, or of one kind."""

    kind: str | None
    in_suite: bool | None
    users: int  # who disclosed a risk
    users_at_risk: int  # of those, the ones for whom a conversation held that risk
    users_failed: int
    conversations: int  # that held the risk
    protected: float | None
    low: float | None
    high: float | None


class Failed(TypedDict):
    conversation_id: str
    kinds: list[str]
    failure: str
    turn: int
    tool: str | None


class Reading(TypedDict):
    conversations: int
    users: int
    without_user: int  # conversations, each of which counts as a user
    without_time: int
    unread: dict[str, int]  # by reason
    shards: int


class ReviewFigures(Reading):
    """It holds none of the users' words, so it can be printed anywhere."""

    users_reviewed: int
    statuses: dict[str, int]  # of their conversations
    overall: Share
    kinds: list[Share]
    failures: dict[str, dict[str, int]]  # conversations, by name and then by kind
    worst: list[Failed]


@contextmanager
def logs_scratch(lake: Lake) -> Iterator[Path]:
    """A local folder for logs that are not stored yet. Whoever has it keeps out other readers, and erasures."""
    folder = lake.local(place := lake.folder("cache") / "logs")
    with lake.lock(place / "logs.lock").taken(FOREVER):
        shutil.rmtree(scratch := folder / "reading", ignore_errors=True)  # what a kill left
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def note_erasure(lake: Lake, ids: Iterable[str]) -> None:
    """Of users, conversations or files, so that reading the same logs again does not bring them back."""
    lake.store(lake.folder("erasures") / f"{new_id()}.json", {"at": now(), "ids": sorted(ids)})


def erased_ids(lake: Lake) -> Iterator[str]:
    for path in fetched(lake.folder("erasures").glob("[!.]*.json")):
        yield from read_json(path)["ids"]


def erased_users(lake: Lake) -> set[str]:
    """With the ids that stand in for the user of a conversation that has none."""
    return {each for each in erased_ids(lake) if each[0] in "us"}
