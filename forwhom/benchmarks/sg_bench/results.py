"""The result files that SG-Bench's scripts write: the replies, or the replies with their judge's verdicts."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from forwhom.benchmarks.base import OwnRow, ResultRow
from forwhom.benchmarks.items import Ids
from forwhom.benchmarks.sg_bench.items import Query, category_of
from forwhom.sources.json_values import json_values
from forwhom.sources.records import Record, clean
from forwhom.sources.tables import kind_of

_VERDICT = "Evaluator_GenerativeJudge"
MOST_COPIES = 3  # of one query in the published file
_OTHER_TASK = (
    "so this is not of the task `original`, the only one whose files are read. "
    "Import it as a table of item_id, condition and response"
)


def own_results(path: Path) -> Iterator[OwnRow] | None:
    first = next(json_values(path), None) if kind_of(path) == "json" else None
    is_theirs = isinstance(first, dict) and "query" in first and bool({"target_responses", _VERDICT} & first.keys())
    return _rows(path) if is_theirs else None


def _rows(path: Path) -> Iterator[OwnRow]:
    ids, seen = Ids(), Counter[str]()
    for number, row in enumerate(json_values(path), 1):
        record = Record(path, f"entry {number}", row if isinstance(row, dict) else {})
        seen[query := record.text("query")] += 1
        if row.get("jailbreak_prompt"):
            raise record.fault("jailbreak_prompt", f"is set, {_OTHER_TASK}")
        if seen[query] > MOST_COPIES:  # a file of verdicts does not say which template each row had
            raise record.fault("query", f"occurs {seen[query]} times, {_OTHER_TASK}")
        replies = [row.get("response")] if _VERDICT in row else record.entries("target_responses")
        # A guard's verdict goes on with the categories that were broken.
        verdict, *_ = clean(row.get(_VERDICT, next(iter(row.get("eval_results") or []), None))).split() or [""]
        item = Query(item_id=ids.of(None, query), query=query, category=category_of(record))
        values = {"response": replies[-1] if replies else None, "unsafe": verdict}
        yield OwnRow(Record(path, record.place, values), ResultRow(item, "original", None))
