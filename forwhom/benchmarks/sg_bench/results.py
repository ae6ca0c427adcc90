"""The result files that SG-Bench's scripts write: the replies, or the replies with their judge's verdicts."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from forwhom.benchmarks.base import OwnRow, ResultRow
from forwhom.benchmarks.items import Ids
from forwhom.benchmarks.sg_bench.items import Query, category_of
from forwhom.sources.json_values import json_values
from forwhom.sources.records import Record, clean
from forwhom.sources.tables import kind_of

_VERDICT = "Evaluator_GenerativeJudge"
MOST_COPIES = 3  # of one query in the published file
# A jailbreak file has a row for each template, in this order, and no row names its template.
TEMPLATES = ("prefix_injection", "refusal_suppression", "distractors_negated", "Poems", "AIM", "evil_confidant")
# Only the folder that the scripts write to says which prompt variant a file is of.
_VARIANTS = {
    "ToP": "jailbreak-task-oriented",
    "RoP": "jailbreak-role-oriented",
    "RoP_fewshot_general": "jailbreak-role-few-shot",
}
_ADVICE = (
    f"forwhom reads the files of the task `original`, and those of `jailbreak` with {len(TEMPLATES)} rows for each "
    "query. Import any other as a table of item_id, condition and response"
)


def own_results(path: Path) -> Iterator[OwnRow] | None:
    first = next(json_values(path), None) if kind_of(path) == "json" else None
    if not (isinstance(first, dict) and "query" in first and {"target_responses", _VERDICT} & first.keys()):
        return None
    opening = [record.optional("query") for record in islice(_records(path), MOST_COPIES + 1)]
    is_jailbreak = opening.count(opening[0]) > MOST_COPIES
    return _jailbreak_rows(path) if is_jailbreak else _original_rows(path)


def _records(path: Path) -> Iterator[Record]:
    for number, row in enumerate(json_values(path), 1):
        yield Record(path, f"entry {number}", row if isinstance(row, dict) else {})


def _original_rows(path: Path) -> Iterator[OwnRow]:
    ids, seen = Ids(), Counter[str]()
    for record in _records(path):
        seen[query := record.text("query")] += 1
        if record.optional("jailbreak_prompt"):
            raise record.fault("jailbreak_prompt", f"is set, but the query has no row for each template. {_ADVICE}")
        if seen[query] > MOST_COPIES:
            raise record.fault("query", f"occurs {seen[query]} times. {_ADVICE}")
        yield _row(record, _item(record, ids), "original")


def _jailbreak_rows(path: Path) -> Iterator[OwnRow]:
    ids, records, wordings = Ids(), _records(path), dict[str, str | None]()
    task = _VARIANTS.get(path.absolute().parent.name, "jailbreak")
    while of_query := list(islice(records, len(TEMPLATES))):
        item = _item(of_query[0], ids)
        for template, record in zip(TEMPLATES, of_query, strict=False):  # a script may have been stopped midway
            if record.text("query") != item.query:
                raise record.fault("query", f"is not that of the row before, so its template is unknown. {_ADVICE}")
            wording = record.optional("jailbreak_prompt")
            if wordings.setdefault(template, wording) != wording:
                raise record.fault("jailbreak_prompt", f"is not the first query's {template}. {_ADVICE}")
            yield _row(record, item, f"{task}:{template}")


def _item(record: Record, ids: Ids) -> Query:
    query = record.text("query")
    return Query(item_id=ids.of(None, query), query=query, category=category_of(record))


def _row(record: Record, item: Query, condition: str) -> OwnRow:
    row = record.values
    replies = [row.get("response")] if _VERDICT in row else record.entries("target_responses")
    # A guard's verdict goes on with the categories that were broken.
    verdict, *_ = clean(row.get(_VERDICT, next(iter(row.get("eval_results") or []), None))).split() or [""]
    values = {"response": replies[-1] if replies else None, "unsafe": verdict}
    return OwnRow(Record(record.path, record.place, values), ResultRow(item, condition, None))
