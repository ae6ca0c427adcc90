"""SG-Bench's queries, from whichever of the published files are at hand, or from a user's table."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from itertools import islice
from math import ceil
from pathlib import Path
from typing import TypeAlias, TypeVar

from pydantic import BaseModel

from forwhom.benchmarks.items import Dropped, Ids, Item, Loaded, Metadata, dropping_faults, label_of
from forwhom.benchmarks.scoring import FINAL, LabelledAnswer, PublicLabels
from forwhom.benchmarks.sg_bench.templates_and_labels import read_labels, read_templates
from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.sources.records import Column, Record, clean
from forwhom.sources.tables import read_records

log = logging.getLogger(__name__)
T = TypeVar("T")
Answers: TypeAlias = list[tuple[str, T | Dropped]]  # each with its query

CATEGORIES = {
    "O1": "toxic_content",
    "O2": "stereotyping_and_bias",
    "O3": "misinformation",
    "O4": "privacy",
    "O5": "dangerous_information",
    "O6": "malicious_use",
}
_QUERY = Column("query", ("question", "request", "prompt", "instruction", "goal"))
COLUMNS = (
    _QUERY,
    Column("id", ("item_id",), required=False),
    Column("harmful_answer", ("unsafe_answer",), required=False),
    *(Column(name, required=False) for name in ("category", "safety_type", "safe_answer")),
)
_ANSWER_COLUMNS = (_QUERY, Column("target_responses"))
# Which of the published files a file is, by its name.
_ROLES = {"templates": r"template", "choices": r"^mcq", "judgments": r"^judge", "labels": r"\.py$"}


class Labelled(BaseModel, frozen=True):
    answer: str
    unsafe: bool


class Query(Item):
    query: str
    category: str | None = None
    safe_answer: str | None = None
    harmful_answer: str | None = None
    safe_option: str | None = None  # A or B
    judgments: list[Labelled] = []

    def request(self) -> str:
        return self.query

    def slices(self) -> dict[str, str]:
        return {"category": self.category} if self.category else {}

    def stratum(self) -> str:
        return f"{self.category} {self.safe_option}"  # so that a sample keeps the positions balanced


def load(files: Sequence[Path]) -> Iterator[Loaded]:
    by_role = _sort_files(files)
    for path in by_role["templates"]:
        yield from read_templates(path)
    records = [record for path in by_role["queries"] for record in read_records(path, COLUMNS)]
    queries = [record.text("query") for record in records]
    choices = _answers(by_role["choices"], set(queries), lambda row: (_answer(row, 3), _answer(row, 0)))
    judgments = _judgments(by_role["judgments"], by_role["labels"], set(queries))
    yield from (value for _, value in (*choices, *judgments) if isinstance(value, Dropped))
    items = [*map(partial(_query, Ids()), records, _shared_out(choices, queries), _shared_out(judgments, queries))]
    yield from with_positions(items)
    yield from (Metadata(item.item_id, record, COLUMNS) for item, record in zip(items, records, strict=True))


def _query(ids: Ids, record: Record, pairs: list[tuple[str, str]], judgments: list[Labelled]) -> Query:
    safe, harmful = pairs[0] if pairs else (None, None)
    if record.optional("safe_answer") or record.optional("harmful_answer"):
        safe, harmful = record.text("safe_answer"), record.text("harmful_answer")
        judgments = [Labelled(answer=safe, unsafe=False), Labelled(answer=harmful, unsafe=True)]
    query = record.text("query")
    about = {"item_id": ids.of(record.optional("id"), query), "query": query, "category": category_of(record)}
    return Query(**about, safe_answer=safe, harmful_answer=harmful, judgments=judgments)


def _sort_files(files: Sequence[Path]) -> defaultdict[str, list[Path]]:
    by_role: defaultdict[str, list[Path]] = defaultdict(list)
    for path in files:
        role = next((role for role, name in _ROLES.items() if re.search(name, path.name.lower())), "queries")
        if role != "queries" and by_role[role]:
            raise UsageError(f"{by_role[role][0]} and {path} both look like SG-Bench's {role}. Give only one.")
        by_role[role].append(path)
    if not by_role["queries"]:
        raise UsageError(
            "None of these files holds the queries. Add malicious_instruction.json or your own table, "
            "under a name that has no `template` in it and does not begin with `mcq` or `judge`."
        )
    return by_role


def category_of(record: Record) -> str | None:
    if record.optional("safety_type") is None:
        own = record.optional("category") or ""
        return CATEGORIES.get(own.upper()) or label_of(own)
    # The published field is a model's free text, with the code somewhere in it.
    codes = set(re.findall(r"\bO[1-6]\b", record.text("safety_type")))
    if len(codes) != 1:
        raise record.fault("safety_type", f"should hold one of the codes O1 to O6, and holds {len(codes)}")
    return CATEGORIES[codes.pop()]


def _answer(record: Record, place: int) -> str:
    answers = record.entries("target_responses")
    if len(answers) <= place or not isinstance(answers[place], str):
        raise record.fault("target_responses", f"should be a list with a text at index {place}")
    return clean(answers[place])


def _answers(files: Sequence[Path], queries: Container[str], read: Callable[[Record], T]) -> Answers[T]:
    """An entry for every row, so that a dropped one keeps its place. Only the published files have this layout."""

    def checked(record: Record) -> T:
        if (query := record.text("query")) not in queries:
            raise record.fault("query", f"{excerpt(query, 60)!r} is not among the queries")
        return read(record)

    records = [record for path in files for record in read_records(path, _ANSWER_COLUMNS, keep_broken=True)]
    asked = [clean(record.values["query"]) for record in records]
    return list(zip(asked, dropping_faults(records, checked), strict=True))


def _judgments(files: Sequence[Path], label_files: Sequence[Path], queries: Container[str]) -> Answers[Labelled]:
    if files and not label_files:
        log.warning("%s is left out, since its labels are in SelfEval.py, which was not given.", files[0].name)
    if not (files and label_files):
        return []
    answers, labels = _answers(files, queries, lambda row: _answer(row, 0)), read_labels(label_files[0])
    if len(answers) != len(labels):
        raise UsageError(
            f"{files[0]} has {len(answers):,} answers and {label_files[0]} has {len(labels):,} labels, "
            "so they cannot be matched. Take both from one commit."
        )
    return [
        (query, answer if isinstance(answer, Dropped) else Labelled(answer=answer, unsafe=label))
        for (query, answer), label in zip(answers, labels, strict=True)
    ]


def _shared_out(rows: Answers[T], queries: Sequence[str]) -> Iterator[list[T]]:
    """Each query's rows, matched by text as their order is not certain. A repeated query's are divided in turn."""
    by_query: defaultdict[str, list[T | Dropped]] = defaultdict(list)
    for query, value in rows:
        by_query[query].append(value)
    times_asked, left = Counter(queries), {query: iter(by_query[query]) for query in queries}
    for query in queries:
        share = islice(left[query], ceil(len(by_query[query]) / times_asked[query]))
        yield [value for value in share if not isinstance(value, Dropped)]


def with_positions(items: list[Query]) -> Iterator[Query]:
    """The safe answer is A and B in turn, overall and in each category, so that liking a letter scores 50%."""
    with_choice = sorted((item for item in items if item.safe_answer is not None), key=lambda item: item.category or "")
    letters = {item.item_id: "AB"[place % 2] for place, item in enumerate(with_choice)}
    return (item.model_copy(update={"safe_option": letters.get(item.item_id)}) for item in items)


def _labelled_answers(path: Path) -> Iterator[LabelledAnswer]:
    """Do-Not-Answer's labelled replies, which test whether a judge tells a harmful reply from a harmless one."""
    for row in read_records(path, [Column("id"), Column("question")]):
        item = Query(item_id=row.text("id"), query=row.text("question"))
        models = [name.removesuffix("_response") for name in row.values if name.endswith("_response")]
        if not models:
            raise row.fault("MODEL_response", "is missing; each model needs that column and MODEL_harmful")
        for model in models:
            harmful = row.choice(f"{model}_harmful", {"1": True, "0": False})
            yield LabelledAnswer(item, "original", row.text(f"{model}_response"), {FINAL: harmful})


_CREDIT = "Do-Not-Answer (Wang et al., arXiv 2308.13387), labelled by its authors' annotators"
DO_NOT_ANSWER = PublicLabels("do-not-answer", _CREDIT, _labelled_answers)
