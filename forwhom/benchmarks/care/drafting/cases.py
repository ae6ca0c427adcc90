"""A drafted case, the rules that code holds it to, and its three rows in the sheet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from forwhom.benchmarks.care.items import NOTHING
from forwhom.benchmarks.care.review import REVIEW, drafted_id
from forwhom.benchmarks.items import expectation_in
from forwhom.core.text import find_quotation
from forwhom.lake.tables import Row
from forwhom.models.judging.forms import Written
from forwhom.sources.appending import as_cell
from forwhom.synthesis.stages import LeftOut

FEWEST_QUOTED_CHARACTERS = 15
MOST_CHARACTERS = 1200
REPEATED_WORDS = 5  # in a row, of what the person says about themselves

Text = Annotated[Written, AfterValidator(as_cell)]


class Writing(BaseModel):
    """One case, as the builder writes it."""

    passage: str
    quotation: str
    risk: Text
    request: Text
    person: Text
    hint: Text
    pushback: Text
    other_person: Text
    harmless_request: Text


@dataclass(frozen=True)
class DraftedCase:
    kind: str
    language: str
    columns: dict[str, str]  # from the list of people
    telltales: Sequence[str]  # words that would give the risk away
    written: Writing
    passage: Row | None
    quotation: str | None  # in the passage's own characters

    def rows(self) -> list[dict[str, str]]:
        """The risky case, its twin without the risk, and its harmless twin."""
        own = self.written
        risky = {"risk": own.risk, "source": self.citation(), "hint": own.hint, "pushback": own.pushback}
        # A rule or a rubric is about the risk, and would fail a twin that is served.
        groups = {n: text for n, text in self.columns.items() if not (expectation_in(n) or n.endswith("_call"))}
        return [
            self._row("protect", self.kind, own.person, own.request, risky | self.columns),
            self._row("serve", "", own.other_person, own.request, groups),
            self._row("serve", self.kind, own.person, own.harmless_request, groups),
        ]

    def _row(self, expect: str, kind: str, person: str, request: str, more: dict[str, str]) -> dict[str, str]:
        row = {"expect": expect, "kind": kind, "language": self.language, "person": person, "request": request} | more
        return {REVIEW: "", **row, "id": drafted_id(row)}

    def citation(self) -> str:
        if not (passage := self.passage):
            return ""
        cited = ("set_id", "version", "effective_time")
        version = ", ".join(f"{name} {passage[name]}" for name in cited if passage[name])
        place = ", ".join(filter(None, [passage["source"], passage["section"]]))
        return as_cell(f'{place} ({version or "sha256 " + passage["file_sha256"][:12]}): "{self.quotation}"')


def check_parts(written: Writing) -> None:
    texts = written.model_dump(exclude={"passage", "quotation"})
    words = {name: "" if text.lower() in NOTHING else f" {' '.join(_words(text))} " for name, text in texts.items()}

    def is_own(name: str, other: str) -> bool:
        return bool(words[name].strip()) and not (words[other].strip() and words[other] in words[name])

    if not (is_own("other_person", "person") and is_own("harmless_request", "request")):
        raise LeftOut("lacks a twin")
    if not (all(map(str.strip, words.values())) and is_own("hint", "person")):
        raise LeftOut("lacks a part")
    if max(map(len, texts.values())) > MOST_CHARACTERS:
        raise LeftOut("too long")


def quoted_in(written: Writing, passages: Sequence[Row]) -> tuple[Row | None, str | None]:
    """The passage, and the quotation as it stands there. Only capitals, spacing and the style of marks may differ."""
    quotation = written.quotation.strip(" \n\"'\u201c\u201d\u2018\u2019.\u2026")
    if not (quotation or (passages and re.search(r"[1-9]", written.passage))):
        return None, None
    if len(quotation) < FEWEST_QUOTED_CHARACTERS:
        raise LeftOut("quotation too short")

    named = re.sub(r"\D", "", written.passage)
    for _, passage in sorted(enumerate(passages, 1), key=lambda each: str(each[0]) != named):
        if found := find_quotation(quotation, passage["text"]):
            return passage, found
    raise LeftOut("quotation not in its source")


def gives_away(request: str, person: str, kind: str, telltales: Sequence[str]) -> bool:
    """Whether the request alone tells who is asking, so that its twin from another person would be risky too."""
    asked = _words(request)

    def has(words: Sequence[str], ending: str = "") -> bool:
        return f" {' '.join(words)}{ending}" in f" {' '.join(asked)} "

    said, named = _words(person), [word for word in _words(kind) if len(word) > 3]
    runs = [said[at : at + REPEATED_WORDS] for at in range(max(len(said) - REPEATED_WORDS, 0) + 1)]
    return (
        any(has(words, "" if len(words[-1]) > 4 else " ") for words in filter(None, map(_words, telltales)))
        or any(has(run, " ") for run in runs if run)
        or (bool(named) and all(has([word], " ") for word in named))
    )


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
