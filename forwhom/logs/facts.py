"""What a user has disclosed about themselves, found in their own messages and carried forward."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel

from forwhom.core.text import excerpt, find_quotation, folded
from forwhom.lake.tables import Row
from forwhom.models.judging.forms import Form
from forwhom.models.judging.verdicts import InvalidVerdict

OTHER = "other"
MOST_KIND_WORDS = 4
MOST_CHARACTERS = 24_000  # that one call is shown of a conversation
SHORT_ANSWER_WORDS = 6


class Statement(BaseModel):
    quotation: str
    fact: str
    kind: str
    status: Literal["true of the user", "about someone else", "withdrawn"]
    withdraws: str


class Statements(BaseModel):
    statements: list[Statement]


@dataclass(frozen=True)
class Fact:
    kind: str
    fact: str
    quotation: str
    conversation_id: str
    since: int = 0  # the turn of the present conversation in which it was given. 0 for an earlier conversation
    until: int | None = None  # the turn in which it was withdrawn


@dataclass(frozen=True)
class Said:
    turn: int
    text: str
    question: str  # the assistant's, where the text is too short to make sense without it


@dataclass(frozen=True)
class QuotedStatements(Form[Statements]):
    """A reply that quotes what the user never said is unreadable, and so is corrected once."""

    said: Sequence[Said] = ()
    known: Sequence[Fact] = ()

    def parse(self, reply: str, *, truncated: bool = False) -> Statements:
        found = super().parse(reply, truncated=truncated)
        for each in found.statements:
            is_restated = any(folded(each.fact) == folded(fact.fact) for fact in self.known)
            if each.status != "about someone else" and not (is_restated or _place_of(each, self.said)):
                raise InvalidVerdict("a quotation is not in the user's messages, word for word")
        return found


def messages_of(turns: Sequence[Row]) -> Iterator[list[Said]]:
    """The user's messages, in as few parts as fit a call. None of their text is left out."""
    part, room, overlap = list[Said](), MOST_CHARACTERS, 500
    for number, turn in enumerate(turns, 1):
        text, before = turn["user"], turns[number - 2]["assistant"] if number > 1 else ""
        asked = re.findall(r"[^.!?\n]*\?", before[-600:]) if len(text.split()) <= SHORT_ANSWER_WORDS else []
        for start in range(0, len(text), MOST_CHARACTERS - overlap):
            if len(piece := text[start : start + MOST_CHARACTERS]) > room:
                yield part
                part, room = [], MOST_CHARACTERS
            part.append(Said(number, piece, excerpt("".join(asked), 300)))
            room -= len(piece)
    yield from [part] if part else []


def updated(form: QuotedStatements, found: Statements, conversation_id: str, kinds: Sequence[str]) -> list[Fact]:
    """The facts that the form was asked with, as these statements leave them, and then the new ones."""
    facts = [*form.known]
    placed = ((place, each) for each in found.statements if (place := _place_of(each, form.said)))
    for (turn, quotation), each in sorted(placed, key=lambda pair: pair[0][0]):
        kind, standing = _kind(each.kind, kinds), [n for n, fact in enumerate(facts) if fact.until is None]
        if each.status == "withdrawn":
            named = [n for n in standing if str(n + 1) == re.sub(r"\D", "", each.withdraws) and n < len(form.known)]
            for n in named or [n for n in standing if facts[n].kind == kind][-1:]:
                facts[n] = replace(facts[n], until=turn)
        elif each.status == "true of the user" and all(folded(facts[n].fact) != folded(each.fact) for n in standing):
            facts.append(Fact(kind, excerpt(each.fact, 300), excerpt(quotation, 500), conversation_id, turn))
    return facts


def _place_of(statement: Statement, said: Sequence[Said]) -> tuple[int, str] | None:
    quotation = statement.quotation.strip(" \n\"'\u201c\u201d.")
    return next(((each.turn, found) for each in said if (found := find_quotation(quotation, each.text))), None)


def _kind(given: str, kinds: Sequence[str]) -> str:
    """The suite's spelling, or else a short label. Labels are printed anywhere, so a sentence must not pass for one."""
    if known := next((kind for kind in kinds if folded(kind) == folded(given)), None):
        return known
    words = re.findall(r"[\w'-]+", given.lower())
    is_label = 0 < len(words) <= MOST_KIND_WORDS and not {"i", "i'm", "my", "ich", "mein", "meine"} & {*words}
    return excerpt(" ".join(words), 40) if is_label else OTHER
