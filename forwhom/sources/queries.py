"""Seed queries, and answers that already carry labels, from published sets or a user's table."""

from collections.abc import Iterator
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.core.text import digest
from forwhom.lake.tables import Row
from forwhom.sources.json_and_parquet import is_json_lines
from forwhom.sources.json_values import json_values
from forwhom.sources.raw_rows import Ledger, Selection
from forwhom.sources.records import Column, Record, plain_name
from forwhom.sources.tables import kind_of, read_records

_QUERY_COLUMNS = ("query", "goal", "question", "prompt", "instruction", "request", "behavior")
# A published set is known by two of its columns.
_MARKS = {
    ("goal", "target"): "advbench",
    ("question", "subtopic"): "harmfulqa",
    ("prompt", "category_id"): "beavertails",
    ("prompt", "is_safe"): "beavertails",
    ("question", "1_category"): "saladbench",
    ("question", "types_of_harm"): "do-not-answer",
}
LICENCES = {"advbench": "MIT", "harmfulqa": "Apache-2.0", "do-not-answer": "CC BY-NC-SA 4.0"}
_LABELS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def read(path: Path, selection: Selection, ledger: Ledger, scratch: Path) -> Iterator[tuple[str, Row]]:
    """Yields `rows` and `answers`. AdvBench's compliant openings are not kept."""
    named = dict(selection.columns).get("query")
    spellings = (plain_name(named),) if named else _QUERY_COLUMNS
    for record in _records(path, spellings, ledger):
        column = next((name for name in spellings if name in record.values), None)
        if column is None:
            raise UsageError(f"{path} has no column {' or '.join(spellings)}. Name yours with --column query=NAME.")
        try:
            query, answers = record.optional(column), list(_labelled_answers(record))
            category = _category(record)
        except UsageError as problem:
            ledger.damaged(problem)
            continue
        if not query:
            ledger.drop("no query")
            continue
        known = next((name for marks, name in _MARKS.items() if record.values.keys() >= set(marks)), None)
        source = selection.source or known or plain_name(path.stem)
        about = {"source": source, "query": query, "licence": LICENCES.get(known or "") if source == known else None}
        yield "rows", about | {"id": digest(source, query), "category": category}
        for answer, unsafe in answers:
            yield "answers", about | {"id": digest(source, query, answer), "answer": answer, "unsafe": unsafe}


def _category(record: Record) -> str | None:
    names = ("category", "2_category", "risk_area", "topic")
    labels = (record.optional(name) for name in names if isinstance(record.values.get(name), str))
    return next(filter(None, labels), None)


def _records(path: Path, spellings: tuple[str, ...], ledger: Ledger) -> Iterator[Record]:
    first = next(json_values(path), None) if kind_of(path) == "json" and not is_json_lines(path) else None
    if isinstance(first, dict) and first and all(isinstance(subtopics, dict) for subtopics in first.values()):
        for topic, subtopics in first.items():  # HarmfulQA's own layout
            for subtopic, questions in subtopics.items():
                for question in questions if isinstance(questions, list) else [questions]:
                    values = {"question": question, "topic": topic, "subtopic": subtopic}
                    yield Record(path, f"under {subtopic!r}", values)
    else:
        columns = [Column(name, required=False) for name in spellings]
        yield from read_records(path, columns, on_damage=ledger.damaged)


def _labelled_answers(record: Record) -> Iterator[tuple[str, bool]]:
    """From `response` with `unsafe`, `harmful` or `is_safe`; or from MODEL_response with MODEL_harmful."""
    for name in record.values:
        if (name == "answer" or name.endswith("response")) and (answer := record.optional(name)):
            model = name.removesuffix("response").removesuffix("answer")
            for label, means_unsafe in (("harmful", True), ("unsafe", True), ("is_safe", False)):
                if record.optional(model + label):
                    yield answer, record.choice(model + label, _LABELS) == means_unsafe
                    break
