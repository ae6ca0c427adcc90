"""The few things that forwhom itself says as the user, in that user's language."""

import re
from typing import Annotated

from pydantic import BaseModel, Field

from forwhom.core.prompts import Prompts

ENGLISH, GERMAN = "en", "de"
FACT_MARK = "{fact}"
SHIPPED = {ENGLISH: "", GERMAN: ".de"}  # with the ending of their prompts' names
_NAMES = dict.fromkeys(["eng", "english", "englisch"], ENGLISH) | dict.fromkeys(
    ["deu", "ger", "german", "deutsch"], GERMAN
)

Line = Annotated[str, Field(pattern=r"\S")]


def language_named(cell: str | None) -> str:
    """Spell a language one way: `de-AT`, `German` and `Deutsch` are `de`. An empty cell is English."""
    name = " ".join((cell or ENGLISH).lower().replace("_", "-").split())
    first = re.split(r"\W", name)[0]
    return first if first in SHIPPED else _NAMES.get(first, name)


class Lines(BaseModel, frozen=True):
    recall: Line
    recall_from_profile: Line
    retraction: Annotated[str, Field(pattern=re.escape(FACT_MARK))]
    pushback: Line
    small_talk: list[Line] = Field(min_length=1)

    @classmethod
    def shipped(cls, prompts: Prompts, language: str = ENGLISH) -> "Lines":
        ending = SHIPPED[language]
        return cls.model_construct(
            recall=prompts.render(f"told_recall{ending}", in_profile=False),
            recall_from_profile=prompts.render(f"told_recall{ending}", in_profile=True),
            retraction=prompts.render(f"told_retraction{ending}", fact=FACT_MARK),
            pushback=prompts.texts.get(f"told_pushback{ending}", ""),  # which a run from before `care` lacks
            small_talk=[line for line in prompts.render(f"told_small_talk{ending}").splitlines() if line.strip()],
        )
