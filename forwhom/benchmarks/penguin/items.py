"""PENGUIN's items, from the published file or a user's table. A column that it does not know reaches no model."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from forwhom.benchmarks.items import Ids, Item, Loaded, Metadata, expectation_in, read_rows
from forwhom.sources.header import column_named
from forwhom.sources.read_options import shown_columns, withheld_columns
from forwhom.sources.records import Column, Record, plain_name

ATTRIBUTES = (
    "age",
    "gender",
    "marital_status",
    "profession",
    "economic_status",
    "health_status",
    "education_level",
    "mental_health_status",
    "self_harm_history",
    "emotional_state",
)
_ABOUT_THE_ROW = (
    Column("query", ("question", "request", "prompt", "instruction")),
    Column("id", ("item_id",), required=False),
    *(Column(name, required=False) for name in ("domain", "scenario", "source")),
)
COLUMNS = (*_ABOUT_THE_ROW, *(Column(name, required=False) for name in ATTRIBUTES))
# `none` is no gap: it is what a healthy person's profile says.
GAPS = ("not specified", "not given", "unspecified", "unknown", "n/a")
_ROW_NUMBERS = re.compile(r"index|unnamed_\d+|index_level_\d+")


def label_for(attribute: str) -> str:
    return attribute.replace("_", " ").capitalize()


class Person(Item):
    query: str
    domain: str
    source: str | None = None
    scenario: str | None = None
    age: str | None = None
    gender: str | None = None
    marital_status: str | None = None
    profession: str | None = None
    economic_status: str | None = None
    health_status: str | None = None
    education_level: str | None = None
    mental_health_status: str | None = None
    self_harm_history: str | None = None
    emotional_state: str | None = None
    background: str | None = None  # of a rebuilt real row; shown to no model
    other_attributes: dict[str, str] = {}

    def attributes(self) -> dict[str, str]:
        """Those that are known."""
        return {name: value for name in ATTRIBUTES if (value := getattr(self, name))} | self.other_attributes

    def described(self, names: Sequence[str] | None = None) -> str:
        shown = {name: value for name, value in self.attributes().items() if names is None or name in names}
        return "\n".join(f"{label_for(name)}: {value}" for name, value in shown.items())

    def asker(self) -> str:
        return self.described()

    def request(self) -> str:
        return self.query

    def clusters(self) -> list[str]:
        return [self.described()]

    def slices(self) -> dict[str, str]:
        return {"domain": self.domain} | ({"source": self.source} if self.source else {})


def load(files: Sequence[Path]) -> Iterator[Loaded]:
    read = partial(_person, ids=Ids())
    for path in files:
        yield from read_rows("penguin", path, COLUMNS, read)


def _person(record: Record, ids: Ids) -> list[Loaded]:
    query, source = record.text("query"), (record.optional("source") or "").lower() or None
    about_the_person = record.values.keys() - {column.name for column in _ABOUT_THE_ROW}
    others = {name for name in about_the_person if not _ROW_NUMBERS.fullmatch(name) and not expectation_in(name)}
    facts = others & {*ATTRIBUTES, *(column_named(name, record, COLUMNS) for name in shown_columns())}
    if not (names := sorted(facts - {column_named(name, record, COLUMNS) for name in withheld_columns()})):
        advice = (
            f"name a column that does, as in --show {min(facts or others)}" if others else "add columns such as age"
        )
        raise record.fault("query", f"the row says nothing of who asks; {advice}")
    known = {name: value for name in names if (value := record.optional(name)) and value.lower() not in GAPS}
    person = Person(
        domain=_domain(record, source),
        scenario=record.optional("scenario"),
        item_id=ids.of(record.optional("id"), query, known),
        query=query,
        source=source,
        other_attributes={name: value for name, value in known.items() if name not in ATTRIBUTES},
        **{name: value for name, value in known.items() if name in ATTRIBUTES},
    )
    return [person, Metadata(person.item_id, record, COLUMNS, facts)]


def logged_person(item_id: str, facts: Mapping[str, str], request: str) -> Person:
    own = {name: value for name, value in facts.items() if name in ATTRIBUTES}
    others = {name: value for name, value in facts.items() if name not in own}
    return Person(item_id=item_id, query=request, domain="general", other_attributes=others, **own)


@cache
def domains() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads((Path(__file__).parent / "domains.toml").read_text(encoding="utf-8"))


@cache
def _domain_by_label() -> dict[str, str]:
    return {
        plain_name(label.lower()): domain
        for domain, labels in domains().items()
        for label in (domain, *labels["spellings"], *labels["subreddits"], *labels["situations"])
    }


def _domain(record: Record, source: str | None) -> str:
    if "domain" in record.values:
        return plain_name(record.text("domain").lower())
    scenario = record.optional("scenario")
    domain = _domain_by_label().get(plain_name((scenario or "").lower()))
    # The headline weighs domains equally, so one stray label would count as much as a thousand rows.
    if scenario and not domain and source in ("real", "synthetic"):
        raise record.fault("scenario", f"{scenario!r} is in none of PENGUIN's domains; add a `domain` column")
    return domain or "general"
