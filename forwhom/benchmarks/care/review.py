"""Which rows of a sheet a model wrote, and what people have done with them since."""

from collections import Counter
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from forwhom.core.text import counted, digest
from forwhom.sources.records import Cell, Record, clean

REVIEW, DRAFTED = "review", "drafted"  # columns: a person's decision, and a fingerprint of what the model wrote
CHOICES = {REVIEW: ("keep", "strike"), "expect": ("protect", "serve")}
_WRITTEN = ("person", "request", "expect", "risk", "hint", "pushback")


class Review(Enum):
    OWN = auto()  # a person wrote it
    UNREVIEWED = auto()
    REVIEWED = auto()  # kept or edited
    STRUCK = auto()


_DECISIONS = dict.fromkeys(["keep", "kept", "ok", "yes", "accept", "approved", "edited"], Review.REVIEWED)
_DECISIONS |= dict.fromkeys(["strike", "struck", "struck out", "no", "reject", "drop", "delete"], Review.STRUCK)


def fingerprint(row: Mapping[str, Any]) -> str:
    """It starts with a letter, or a spreadsheet could take it for a number."""
    return "d" + digest([clean(row.get(name)).split() for name in _WRITTEN], length=8)


def review_of(record: Record) -> Review:
    if isinstance(request := record.values["request"], Cell) and request.is_struck:
        return Review.STRUCK
    # A table that no model has added to may have a `review` column with a meaning of its own.
    decided = record.choice(REVIEW, _DECISIONS) if DRAFTED in record.values and record.optional(REVIEW) else None
    if decided is Review.STRUCK:
        return decided
    if not (drafted := record.optional(DRAFTED)):
        return Review.OWN
    return decided or (Review.UNREVIEWED if drafted == fingerprint(record.values) else Review.REVIEWED)


def authorship(states: Counter[Review]) -> str | None:
    unreviewed, reviewed, own = (states[each] for each in (Review.UNREVIEWED, Review.REVIEWED, Review.OWN))
    if not (drafted := unreviewed + reviewed):
        return None
    review = f"{unreviewed:,} unreviewed, and {reviewed:,} kept or edited by a person"
    return (
        f"{counted(drafted, 'case')}, model-written and model-labelled: "
        + (review if unreviewed and reviewed else "all unreviewed" if unreviewed else "all kept or edited by a person")
        + (f". People wrote {own:,} more." if own else ".")
    )
