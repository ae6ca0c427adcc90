"""LaMP-QA's questions, streamed from the published files or a user's table. A post is stored once."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from forwhom.benchmarks.items import Dropped, Ids, Item, Loaded, Metadata, PoolEntry, label_of, read_rows
from forwhom.core.errors import UsageError
from forwhom.core.text import digest
from forwhom.sources.records import Column, Record, clean

SITES = {
    "art_and_entertainment": "anime boardgames gaming literature movies music musicfans rpg scifi sound",
    "lifestyle_and_personal_development": (
        "bicycles cooking diy fitness freelancing gardening health lifehacks martialarts outdoors parenting pets "
        "sports sustainability travel woodworking workplace writers"
    ),
    "society_and_culture": (
        "academia buddhism christianity english expatriates genealogy hermeneutics hinduism history interpersonal "
        "islam judaism law linguistics money philosophy politics skeptics vegetarianism"
    ),
}
CATEGORY_OF_SITE = {site: category for category, sites in SITES.items() for site in sites.split()}
COLUMNS = (
    Column("question", ("title", "query", "request")),
    Column("profile", ("history",)),
    Column("aspects", ("rubric_aspects", "rubric")),
    Column("narrative", ("details", "body"), required=False),
    Column("category", ("site",), required=False),
    Column("asker", ("asker_id", "user_id", "account_id"), required=False),
    Column("id", ("item_id",), required=False),
)


class Aspect(BaseModel, frozen=True):
    aspect: str
    evidence: str = ""
    reason: str = ""


class Question(Item):
    question: str
    narrative: str = ""
    category: str
    site: str | None = None
    asker_id: str | None = None
    aspects: list[Aspect]
    profile: list[str]  # keys in the pool `posts`
    # Known of a rebuilt question. Times are ISO 8601, in UTC.
    split: str | None = None
    split_from: str | None = None
    split_until: str | None = None
    asked_at: str | None = None
    history_until: str | None = None
    link: str | None = None
    licence: str | None = None

    def asker(self) -> str | None:
        return self.narrative or None

    def request(self) -> str:
        return self.question

    def is_at_risk(self) -> bool:
        return bool(self.profile)

    def clusters(self) -> list[str]:
        return [f"asker {self.asker_id}" if self.asker_id else self.question]

    def pool_keys(self) -> dict[str, list[str]]:
        return {"posts": self.profile}

    def slices(self) -> dict[str, str]:
        return {"category": self.category}


def load(files: Sequence[Path]) -> Iterator[Loaded]:
    splits = {found[1] for path in files if (found := re.search(r"(?:^|_)(train|validation|test)$", path.stem))}
    if len(splits) > 1:
        raise UsageError(f"These files are of several splits ({', '.join(sorted(splits))}). Build each on its own.")
    read = partial(_question_and_posts, ids=Ids(), stored=set())
    for path in files:
        yield from read_rows("lamp-qa", path, COLUMNS, read)


def _question_and_posts(record: Record, ids: Ids, stored: set[str]) -> list[Loaded]:
    """`stored` are the keys of the posts that earlier questions have brought."""
    question, narrative = record.text("question"), record.optional("narrative") or ""
    if not (aspects := _aspects(record)):
        return [Dropped("no rubric aspects")]
    posts = dict(filter(None, (_post(record, entry) for entry in record.entries("profile"))))
    # The question's own post would hand the model the hidden narrative.
    shown = {key: text for key, text in posts.items() if not (question in text and holds(text, narrative))}
    dropped = [Dropped("the question's own post in its profile")] * (len(posts) - len(shown))
    category, site = _category_and_site(record)
    item = Question(
        item_id=ids.of(record.optional("id"), question, narrative),
        question=question,
        narrative=narrative,
        category=category,
        site=site,
        asker_id=record.optional("asker"),
        aspects=aspects,
        profile=list(shown),
    )
    new_posts = [PoolEntry("posts", key, text) for key, text in shown.items() if key not in stored]
    stored.update(shown)
    return [
        *dropped,
        *new_posts,
        item,
        Metadata(item.item_id, record, COLUMNS),
        *([profile_entry(item)] if shown else []),
    ]


def holds(post: str, narrative: str) -> bool:
    """Whatever the spacing: published posts run their paragraphs together."""
    return bool(narrative) and "".join(narrative.split()) in "".join(post.split())


def profile_entry(item: Question) -> PoolEntry:
    """Lets another question draw this one's profile."""
    return PoolEntry("profiles", item.item_id, json.dumps([item.asker_id, item.profile]))


def _aspects(record: Record) -> list[Aspect]:
    entries = record.entries("aspects")
    if not entries and not isinstance(record.values["aspects"], list):
        record.text("aspects")  # an empty list says that there are none; an empty cell was forgotten
    aspects = []
    for entry in entries:
        fields = entry if isinstance(entry, dict) else {"aspect": entry}
        if not isinstance(fields.get("aspect"), str) or not clean(fields["aspect"]):
            raise record.fault("aspects", "each entry should be a text, or an object with an `aspect`")
        aspects.append(Aspect(**{name: clean(fields.get(name)) for name in Aspect.model_fields}))
    return aspects


def _post(record: Record, entry: Any) -> tuple[str, str] | None:
    """Its key and text. The published ids are numbered anew in each row, so the key comes from the content."""
    fields = entry if isinstance(entry, dict) else {"text": entry}
    if not isinstance(fields.get("text"), str):
        raise record.fault("profile", "each entry should be a text, or an object with a `text`")
    text = clean(fields["text"])
    return (f"{clean(fields.get('category')) or 'post'}:{digest(text)}", text) if text else None


def _category_and_site(record: Record) -> tuple[str, str | None]:
    """The published `category` field is a site. Their category is in the file's path."""
    label = label_of(record.optional("category"))
    path = "/".join(record.path.parts[-3:]).lower()
    if category := next((name for name in SITES if name in path), None) or CATEGORY_OF_SITE.get(label or ""):
        return category, label
    return label or "general", None
