"""From log files to a new review. Its shards hold whole users in a random order, so the first are a fair sample."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from forwhom.core.clock import new_id
from forwhom.core.prompts import Prompts
from forwhom.core.text import digest
from forwhom.engine.progress import Stage, Watch
from forwhom.engine.record import new_run
from forwhom.lake.logs import CONVERSATIONS, Reading, erased_ids, erased_users, logs_scratch, note_erasure
from forwhom.lake.manifest import Manifest
from forwhom.lake.parquet import Table
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.lake.sharing import Pseudonyms
from forwhom.lake.tables import Row
from forwhom.logs.plan import CARE, ReviewPlan
from forwhom.logs.reading.conversations import LoggedConversation
from forwhom.logs.reading.files import LogFile
from forwhom.logs.reading.joining import read_logs
from forwhom.logs.reading.spill import spill
from forwhom.models.transcripts.stored_calls import calls_json
from forwhom.sources.masking import masked_chat

READING, FILES = "reading", "files"  # a review's documents
SHARD_CHARACTERS = 4_000_000
# Many people share these, and one's facts must not be put down to the others.
_NOBODY = ("anonymous", "anon", "guest", "unknown", "default", "default_user", "user", "none", "null", "undefined", "0")
_LAST = datetime.max.replace(tzinfo=UTC)

Aside = Callable[[Callable[[], Any]], Any]


def shard_name(number: int) -> str:
    return f"{number:05}"


def mark_of(file: LogFile) -> str:
    return "f" + digest(file.address, file.stamp)


@contextmanager
def new_review(
    lake: Lake,
    plan: ReviewPlan,
    prompts: Prompts,
    files: Sequence[LogFile],
    watch: Watch,
    aside: Aside = lambda work: work(),
    after: Sequence[Manifest] | None = None,
    **details: Any,
) -> Iterator[RunFolder]:
    """Read the files, and yield the run. `aside` does the reading, and may show its progress meanwhile.

    With `after`, it leaves out what those reviews have read, and what has been pruned.
    """
    with ExitStack() as reading:
        scratch = reading.enter_context(logs_scratch(lake))
        stored, run_id = _Shards(lake, scratch, after), new_id()
        counts = aside(lambda: stored.write(run_id, files, watch))

        def store(run: RunFolder) -> None:
            lake.local(run.path / "conversations")
            for name in map(shard_name, range(counts["shards"])):
                lake.storage.move_in(scratch / f"{name}.parquet", run.table("conversations", name).path)
            run.write(READING, counts)
            run.write(FILES, [*map(mark_of, files)])

        with new_run(lake, plan, {CARE: prompts}, store, run_id, **details) as run:
            reading.close()
            yield run


class _Shards:
    def __init__(self, lake: Lake, folder: Path, after: Sequence[Manifest] | None) -> None:
        self._folder, self._hide = folder, Pseudonyms.of(lake).of_user
        self._nobody = {self._hide(spelled) for name in _NOBODY for spelled in (name, name.title(), name.upper())}
        self._erased = erased_users(lake)
        pruned = (each for each in erased_ids(lake) if each[0] == "c") if after is not None else ()
        stored = (each for run in after or [] for each in _conversation_ids(RunFolder(lake, run.run_id)))
        self._known = np.sort(np.fromiter(map(_as_number, chain(["c0"], pruned, stored)), np.uint64))
        self._counts, self._unread = Counter[str](), Counter[str]()

    def write(self, run_id: str, files: Sequence[LogFile], watch: Watch) -> Reading:
        read = watch.stages["reading, kB"] = Stage(sum(file.size for file in files) // 1000)

        def advance(size: int) -> None:
            self._counts["bytes"] += size
            read.done = self._counts["bytes"] // 1000

        order, shards = new_id(), 0
        with spill(self._folder) as users:
            for row in filter(
                self._is_wanted, map(self._row, read_logs(files, self._folder, self._hide, self._unread, advance))
            ):
                self._counts["conversations"] += 1
                users.add(digest(order, row["user_id"]), row | {"run_id": run_id}, row["user_id"])
            stage = watch.stages["storing"] = Stage(self._counts["conversations"])
            for rows in self._in_shards(users.groups()):
                Table(self._folder / f"{shard_name(shards)}.parquet", CONVERSATIONS).write(rows)
                shards, stage.done = shards + 1, stage.done + len(rows)
        counts = self._counts
        return Reading(
            conversations=counts["conversations"],
            users=counts["users"],
            without_user=counts["without_user"],
            without_time=counts["without_time"],
            unread=dict(self._unread.most_common()),
            shards=shards,
        )

    def _row(self, logged: LoggedConversation) -> Row:
        turns = [{"user": t.user, "assistant": t.assistant, "tool_calls": calls_json(t.calls)} for t in logged.turns]
        thread = digest(logged.key, [turn.user for turn in logged.turns[:1]], str(logged.started_at))
        return {
            "conversation_id": "c" + digest(thread, turns),
            "user_id": logged.user_id if logged.user_id and logged.user_id not in self._nobody else f"s{thread}",
            "started_at": logged.started_at,
            "turns": turns,
            "file": masked_chat(logged.file),
            "place": logged.place,
            "thread": thread,
        }

    def _is_wanted(self, row: Row) -> bool:
        if row["user_id"] in self._erased:
            self._unread["its user was erased"] += 1
            return False
        number = np.uint64(_as_number(row["conversation_id"]))
        return bool(self._known[np.searchsorted(self._known, number, "right") - 1] != number)

    def _in_shards(self, users: Iterable[list[Row]]) -> Iterator[list[Row]]:
        shard, size = list[Row](), 0
        for own in users:
            undated = sum(not row["started_at"] for row in own) if own[1:] else 0
            self._counts.update(users=1, without_user=own[0]["user_id"][0] == "s", without_time=undated)
            shard += {row["conversation_id"]: row for row in in_time_order(own)}.values()
            size += sum(500 + len(text or "") for row in own for turn in row["turns"] for text in turn.values())
            if size > SHARD_CHARACTERS:
                yield shard
                shard, size = [], 0
        yield from [shard] if shard else []


def in_time_order(conversations: Iterable[Row], began: Callable[[Row], str] = lambda row: "") -> list[Row]:
    """Those without a time come last, in the order in which they were read, so that they have every known fact.

    `began` says when a row's review did, for rows of several.
    """
    return sorted(conversations, key=lambda row: (row["started_at"] or _LAST, began(row), row["place"]))


def _conversation_ids(run: RunFolder) -> Iterator[str]:
    return (each for table in run.tables("conversations") for each in table.column("conversation_id"))


def note_pruned(run: RunFolder) -> None:
    """So that a later night takes its files and conversations for read."""
    note_erasure(run.lake, [*run.read(FILES), *_conversation_ids(run)])


def _as_number(conversation_id: str) -> int:
    return int(conversation_id[1:], 16)
