"""Taking one user out of every review."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from datetime import datetime
from typing import TypedDict

from forwhom.lake.logs import logs_scratch, note_erasure
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder, Sharded
from forwhom.lake.sharing import ids_of_user
from forwhom.lake.tables import Row
from forwhom.logs.figures import figures_of

_OWNERS: dict[Sharded, str] = {"reviews": "user_id", "calls": "item_id", "conversations": "user_id"}


class Erased(TypedDict):
    conversations: int
    runs: list[str]


def erase(lake: Lake, user: str, write_report: Callable[[RunFolder], object]) -> Erased:
    """`user` is an id from the logs, or a `user_id` as the lake has it. Repeating it finishes one that was killed."""
    user_ids, conversations, changed = {user, *ids_of_user(user, lake)}, set[str](), []
    with logs_scratch(lake), ExitStack() as locks:
        # By their files, since a review that was killed as it began has no manifest.
        run_ids = sorted({path.parts[-3] for path in lake.matching("runs/*/conversations/*.parquet")})
        for run in (RunFolder(lake, run_id) for run_id in run_ids):
            rows = run.frame("conversations", ["user_id", "conversation_id"]).rows()
            if own := {conversation: owner for owner, conversation in rows if owner in user_ids}:
                locks.enter_context(run.held())
                changed.append((run, {*own.values()}))
                conversations |= own.keys()
        for user_id in {owner for _, owners in changed for owner in owners} or ids_of_user(user, lake):
            note_erasure(lake, user_id)
        for run, owners in changed:
            _remove(run, owners)
            if run.exists() and run.manifest().review:
                write_report(run)
    return {"conversations": len(conversations), "runs": [run.run_id for run, _ in changed]}


def _remove(run: RunFolder, user_ids: Collection[str]) -> None:
    """The conversations go last, as it is by them that a second try finds the run."""
    run.report.unlink(missing_ok=True)
    for journal in run.call_logs():
        journal.compact()
    for kind, owner in _OWNERS.items():
        if kind == "conversations" and run.exists() and run.manifest().review:
            run.update(review=figures_of(run))
        for table in (each for each in run.tables(kind) if not {*each.column(owner)}.isdisjoint(user_ids)):
            rows = table.rows()
            others = [row for row in rows if row[owner] not in user_ids]
            # What a call cost still counts against the run's cap.
            table.write([*others, *(_emptied(row) for row in rows if kind == "calls" and row[owner] in user_ids)])


def _emptied(call: Row) -> Row:
    """Only numbers, times and what names the model are left, under a key that nothing replays."""
    kept = ("run_id", "call_id", "role", "model", "served_model", "status", "benchmark")
    return {
        name: value for name, value in call.items() if name in kept or isinstance(value, int | float | datetime)
    } | {"key": call["call_id"], "reply": "", "messages": []}
