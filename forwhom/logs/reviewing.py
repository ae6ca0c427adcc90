"""A review while it is going: shard after shard, until its users, its limit or its cap run out."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import aclosing
from itertools import takewhile

from forwhom.engine.progress import Stage
from forwhom.engine.record import record_end
from forwhom.engine.session import Session
from forwhom.lake.logs import Reading
from forwhom.lake.parquet import Table
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.run_search import reviews_of_logs
from forwhom.lake.runs import RunFolder, Sharded
from forwhom.lake.tables import Row
from forwhom.lake.view_definitions import literal
from forwhom.lake.views import connect, scan
from forwhom.logs.figures import figures_of
from forwhom.logs.judging import UNSCORED, Reviewer
from forwhom.logs.plan import CARE, ReviewPlan
from forwhom.logs.storing import READING, in_time_order, shard_name
from forwhom.models.calls import each_of
from forwhom.models.client import Place
from forwhom.models.journal import Journal
from forwhom.models.stop import Stopped


class Review:
    def __init__(self, session: Session[ReviewPlan]) -> None:
        self._session, self.run, self._plan = session, session.run, session.plan
        self._reading: Reading = self.run.read(READING)
        self._judges = session.judges(self._plan.judge)
        own = self.run.manifest()
        # Not later ones, so that a resume asks what it asked before.
        earlier = [each for each in reviews_of_logs(self.run.lake) if each.started_at < own.started_at]
        self._starts = {each.run_id: each.started_at for each in (*earlier, own)}  # ids sort only to the second
        self._earlier = [RunFolder(self.run.lake, each.run_id).frozen() for each in earlier]
        self._stage = Stage(min(self._reading["users"], self._plan.limit or self._reading["users"]))

    async def review_users(self) -> None:
        self._session.watch.stages["users"], left = self._stage, self._stage.total
        for name in map(shard_name, range(self._reading["shards"])):
            if left <= 0:
                break
            users = defaultdict[str, list[Row]](list)
            for row in self.run.table("conversations", name).arrow().to_pylist():
                users[row["user_id"]].append(row)
            chosen = dict([*users.items()][:left])
            if not await self._review_shard(name, chosen):
                break
            left -= len(chosen)

    async def _review_shard(self, name: str, users: dict[str, list[Row]]) -> bool:
        """Returns whether it got to the end."""
        past = defaultdict[str, list[Row]](list)
        for row in _rows_of(self._tables("conversations"), "user_id", users):
            past[row["user_id"]].append(row)
        paid = [] if self._plan.no_cache else _rows_of(self._tables("calls"), "item_id", users)
        shared = Journal(rows=[call for call in paid if call["status"] == "ok"])

        async def review(user_id: str) -> list[Row] | None:
            place = Place(journal, {"run_id": self.run.run_id, "benchmark": CARE, "item_id": user_id}, shared=shared)
            kept = _not_outgrown(sorted(past[user_id], key=self._began, reverse=True), users[user_id])
            history = in_time_order([*kept, *users[user_id]], self._began)
            try:
                reviewer = Reviewer(self._plan, self._session.prompts[CARE], self._judges, place)
                rows = await reviewer.review(history, self.run.run_id)
            except Stopped:
                return None
            self._stage.count(failed=any(row["status"] == UNSCORED for row in rows))
            return rows

        async with aclosing(self._session.journal(name)) as journal:
            outcomes = await each_of([*users], review, self._plan.concurrency)
        # Past the first user who was cut off, those with short histories would be too many.
        whole = [*takewhile(lambda rows: rows is not None, outcomes)]
        table = self.run.table("reviews", name)
        if (rows := [row for own in whole for row in own or []]) and (
            len(whole) == len(users) or len(rows) > len(table.rows())
        ):
            table.write(rows)
        return len(whole) == len(users)

    def _began(self, row: Row) -> str:
        return self._starts[row["run_id"]]

    def _tables(self, kind: Sharded) -> list[Table]:
        return [table for run in self._earlier for table in run.tables(kind)]

    def finish(self) -> None:
        figures, stop, plan = figures_of(self.run), self._session.stop, self._plan
        total, unscored = sum(figures["statuses"].values()), figures["statuses"].get(UNSCORED, 0)
        status, message = RunStatus.COMPLETED.value, None
        is_enough = plan.ends_at_cap and stop.status == RunStatus.STOPPED and total
        if stop.status and not is_enough:
            status, message = stop.status, stop.reason
            # A server's error may quote the request, unless it is about the key or the address.
            if status == RunStatus.FAILED and not re.search(r"HTTP 40[134]\b", message or ""):
                message = f"The calls to {plan.judge.name} failed. The column `error` of the view `calls` says why."
        elif unscored > (1 - plan.min_scored) * total + 1e-9:
            status = RunStatus.FAILED
            message = (
                f"{plan.judge.name} could not review {unscored:,} of {total:,} conversations, and a run needs "
                f"{plan.min_scored * 100:g}% (--min-scored). The column `reason` of the view `reviews` says why."
            )
        record_end(self.run, status, message, scored=total - unscored, unscored=unscored, review=figures)


def _not_outgrown(past: Sequence[Row], new: Sequence[Row]) -> Iterator[Row]:
    """The earlier conversations of which no later one is a longer version. `past` has the newest review first."""
    later = defaultdict[str, list[list[str]]](list)
    for row in (*new, *past):
        said, versions = [turn["user"] for turn in row["turns"]], later[row["thread"]]
        if row["run_id"] != new[0]["run_id"] and not any(each[: len(said)] == said for each in versions):
            yield row
        versions.append(said)


def _rows_of(tables: Sequence[Table], column: str, user_ids: Collection[str]) -> list[Row]:
    if not (tables and user_ids):
        return []
    with connect() as db:
        found = db.sql(f"FROM {scan(tables)} WHERE {column} IN ({', '.join(map(literal, user_ids))})")
        return list(found.to_arrow_table().to_pylist())
