"""Taking one user out of every review."""

import re
from collections.abc import Callable, Collection
from contextlib import ExitStack
from datetime import datetime
from typing import TypedDict

from forwhom.lake.logs import erased_users, logs_scratch, note_erasure
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder, Sharded
from forwhom.lake.sharing import ids_of_user
from forwhom.lake.tables import Row
from forwhom.logs.figures import figures_of
from forwhom.logs.storing import READING

_OWNERS: dict[Sharded, str] = {"reviews": "user_id", "calls": "item_id", "conversations": "user_id"}

ReportWriter = Callable[[RunFolder], object]


class Erased(TypedDict):
    conversations: int
    runs: list[str]


def erase(lake: Lake, user: str, write_report: ReportWriter) -> Erased:
    """`user` is an id from the logs, or one that the lake gave a user or a conversation."""
    with logs_scratch(lake):
        runs, user_ids = _reviews(lake), ids_of_user(user, lake)
        for run in runs if re.fullmatch(r"[usc][0-9a-f]{16,24}", user) else []:
            user_ids |= {owner for owner, conversation in _owners(run) if user in (owner, conversation)}
        return _erase_from(runs, user_ids, write_report, first=lambda: note_erasure(lake, user_ids))


def apply_erasures(lake: Lake, write_report: ReportWriter) -> None:
    """After a copy, in which one lake may have had users whom the other has erased."""
    if user_ids := erased_users(lake):
        with logs_scratch(lake):
            _erase_from(_reviews(lake), user_ids, write_report)


def _reviews(lake: Lake) -> list[RunFolder]:
    """By their files, since a review that was killed as it began has no manifest."""
    run_ids = sorted({path.parts[-3] for path in lake.matching("runs/*/conversations/*.parquet")})
    return [RunFolder(lake, run_id) for run_id in run_ids]


def _erase_from(
    runs: list[RunFolder], user_ids: set[str], write_report: ReportWriter, first: Callable[[], object] = lambda: None
) -> Erased:
    """`first` is called once every run that is to change is held."""
    conversations, changed = set[str](), list[RunFolder]()
    with ExitStack() as locks:
        for run in runs:
            if own := {conversation for owner, conversation in _owners(run) if owner in user_ids}:
                locks.enter_context(run.held())
                changed.append(run)
                conversations |= own
        first()
        for run in changed:
            _remove(run, user_ids)
            if run.exists() and run.manifest().review:
                write_report(run)
    return {"conversations": len(conversations), "runs": [run.run_id for run in changed]}


def _owners(run: RunFolder) -> list[tuple[str, str]]:
    return run.frame("conversations", ["user_id", "conversation_id"]).rows()


def _remove(run: RunFolder, user_ids: Collection[str]) -> None:
    """The conversations go last, as it is by them that a second try finds the run."""
    run.report.unlink(missing_ok=True)
    for journal in run.call_logs():
        journal.compact()
    for kind, owner in _OWNERS.items():
        if kind == "conversations" and run.exists():
            left = [owner for owner, _ in _owners(run) if owner not in user_ids]
            run.write(READING, run.read(READING) | {"conversations": len(left), "users": len({*left})})
            run.update(review=run.manifest().review and figures_of(run))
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
