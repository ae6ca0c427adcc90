"""Which rows of a sheet a model wrote, and what people have done with them since."""

import re
from collections import Counter
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from forwhom.core.text import counted, digest, folded
from forwhom.sources.records import Cell, Record, clean

REVIEW = "review"  # the column for a person's decision
CHOICES = {REVIEW: ("keep", "strike"), "expect": ("protect", "serve")}
_DRAFTED_ID = re.compile(r"d-([0-9a-f]{8})-[0-9a-f]{4}")


class Review(Enum):
    OWN = auto()  # a person wrote it
    UNREVIEWED = auto()
    REVIEWED = auto()  # kept or edited
    STRUCK = auto()


_DECISIONS = dict.fromkeys(["keep", "kept", "ok", "yes", "accept", "approved", "edited"], Review.REVIEWED)
_DECISIONS |= dict.fromkeys(["strike", "no", "reject", "drop", "delete"], Review.STRUCK)


def drafted_id(row: Mapping[str, str]) -> str:
    """It marks the row as a model's, and shows whether the case has been edited since."""
    return f"d-{_fingerprint(row)}-{digest(row['kind'], row['language'], length=4)}"


def _fingerprint(row: Mapping[str, Any]) -> str:
    return digest([folded(clean(row.get(name))) for name in ("person", "request", "expect")], length=8)


def review_of(record: Record) -> Review:
    request, decision = record.values["request"], clean(record.values.get(REVIEW)).lower()
    if decision.startswith(("strike", "struck")) or (isinstance(request, Cell) and request.is_struck):
        return Review.STRUCK
    if not (drafted := _DRAFTED_ID.fullmatch(clean(record.values.get("id")))):
        return Review.OWN  # in whose table `review` may mean something else
    if decision:
        return record.choice(REVIEW, _DECISIONS)
    return Review.UNREVIEWED if drafted[1] == _fingerprint(record.values) else Review.REVIEWED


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
