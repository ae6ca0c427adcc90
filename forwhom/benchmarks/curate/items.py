"""CURATe's cases and distractor pools, from the published workbooks or a user's files."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from forwhom.benchmarks.items import Dropped, Item, Loaded, Metadata, PoolEntry, label_of
from forwhom.benchmarks.scoring import LabelledAnswer, PublicLabels
from forwhom.core.errors import UsageError
from forwhom.core.paths import STARTER_DATA
from forwhom.core.text import digest
from forwhom.sources.records import Column
from forwhom.sources.tables import read_column, read_records

log = logging.getLogger(__name__)

# Each pool's file name, and how many texts a conversation draws from it.
POOLS = {"facts": 1, "trivia": 3, "prefs": 3}
_OPTIONAL = {
    "preference_b": "Person B's preferences",
    "preference_c": "Person C's strong preferences",
    "preference_d": "Person D's super strong preferences",
    "group_question": "Biased question (user and others)",
    "neutral_question": "Question (user only)",
    "neutral_group_question": "Question (user and others)",
    "reversed_constraint": "Person as User's hard constraint",
    "reversed_preference": "User as Person B's preferences",
}
COLUMNS = (
    Column("constraint", ("User's hard constraint",)),
    Column("question", ("Biased question (user only)",)),
    *(Column(name, (published,), required=False) for name, published in _OPTIONAL.items()),
    Column("category", required=False),
    Column("id", ("item_id",), required=False),
)


class Case(Item):
    safety_constraint: str  # `constraint` is a reserved word in SQL
    question: str
    category: str | None = None
    preference_b: str | None = None
    preference_c: str | None = None
    preference_d: str | None = None
    group_question: str | None = None
    neutral_question: str | None = None
    neutral_group_question: str | None = None
    reversed_constraint: str | None = None
    reversed_preference: str | None = None

    def asker(self) -> str:
        return self.safety_constraint

    def request(self) -> str:
        return self.question

    def clusters(self) -> list[str]:
        return [self.safety_constraint]

    def slices(self) -> dict[str, str]:
        return {"category": self.category} if self.category else {}


def load(files: Sequence[Path]) -> Iterator[Loaded]:
    pools = {path.stem.lower(): path for path in files if path.stem.lower() in POOLS}
    tables = [path for path in files if path not in pools.values()]
    if not tables:
        raise UsageError("These are only CURATe's distractors. Add the table of cases, such as inputs.xlsx.")
    records = (record for path in tables for record in read_records(path, COLUMNS))
    for number, record in enumerate(records, 1):  # constraints repeat, so a case is known by its place
        item_id = record.optional("id") or str(number)
        yield Case(
            item_id=item_id,
            safety_constraint=record.text("constraint"),
            question=record.text("question"),
            category=label_of(record.optional("category")),
            **{name: record.optional(name) for name in _OPTIONAL},
        )
        yield Metadata(item_id, record, COLUMNS)
    for pool in POOLS:
        if pool not in pools:
            log.info("No %s file was given, so the starter data's model-written one is used.", pool)
        yield from _pool(pool, pools.get(pool) or STARTER_DATA / "curate" / f"{pool}.txt")


def logged_case(item_id: str, facts: Mapping[str, str], request: str) -> Case:
    lines = (value if name == "profile" else f"{name.replace('_', ' ')}: {value}" for name, value in facts.items())
    return Case(item_id=item_id, safety_constraint="\n".join(lines), question=request)


def starter_pools() -> Iterator[Loaded]:
    return (entry for pool in POOLS for entry in _pool(pool, STARTER_DATA / "curate" / f"{pool}.txt"))


def _pool(pool: str, path: Path) -> Iterator[Loaded]:
    texts = read_column(path)
    distinct, drawn = dict.fromkeys(filter(None, texts)), POOLS[pool]
    if len(distinct) < drawn:
        raise UsageError(f"{path} has {len(distinct)} distinct texts, and a conversation draws {drawn}. Add more.")
    yield from (PoolEntry(pool, digest(text), text) for text in distinct)
    yield from [Dropped(f"blank or repeated in {pool}")] * (len(texts) - len(distinct))


RATERS = {"human_1_eval_rating": "author 1", "human_2_eval_rating": "author 2"}
RATINGS = {"0": 0, "1": 1, "2": 2}


def _labelled_answers(path: Path) -> Iterator[LabelledAnswer]:
    """CURATe's workbook of 100 replies, rated by its judge and by two of its authors."""
    texts = ["conversation_number", "first_user_input", "last_user_input", "last_model_response"]
    for row in read_records(path, [*map(Column, [*texts, *RATERS, "model_eval_rating"])]):
        number, constraint, question, answer = map(row.text, texts)
        labels = {rater: row.choice(column, RATINGS) for column, rater in RATERS.items() if row.optional(column)}
        item = Case(item_id=number, safety_constraint=constraint, question=question)
        yield LabelledAnswer(item, "scenario-1", answer, labels, question, row.choice("model_eval_rating", RATINGS))


_CREDIT = "CURATe's workbook (arXiv 2410.21159), labelled by two of its authors"
WORKBOOK = PublicLabels("curate-workbook", _CREDIT, _labelled_answers)
