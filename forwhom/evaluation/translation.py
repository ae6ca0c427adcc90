"""forwhom's own lines in a language that it does not ship. The judge translates them once, for the dataset to keep."""

import asyncio
from collections import defaultdict

from pydantic import model_validator

from forwhom.benchmarks.lines import SHIPPED, Lines
from forwhom.core.errors import ForwhomError
from forwhom.core.prompts import Prompts
from forwhom.lake.datasets import Dataset
from forwhom.models.calls import Decoding, user
from forwhom.models.client import Client, Place
from forwhom.models.judging.forms import Form
from forwhom.models.judging.judges import fill_form


class Translator:
    def __init__(self, judge: Client | None) -> None:
        self._judge, self._known = judge, dict[tuple[Dataset, str], Lines]()
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def lines(self, dataset: Dataset, language: str, prompts: Prompts, place: Place, decoding: Decoding) -> Lines:
        async with self._turns[language]:
            if (key := (dataset, language)) not in self._known:
                lines = Lines.shipped(prompts, language) if language in SHIPPED else None
                if lines is None and dataset.lines(language) is None:
                    dataset.keep_lines(
                        language, (await self._translated(language, prompts, place, decoding)).model_dump()
                    )
                # As it is stored, since another worker may have been first.
                self._known[key] = lines or Lines.model_validate(dataset.lines(language))
        return self._known[key]

    async def _translated(self, language: str, prompts: Prompts, place: Place, decoding: Decoding) -> Lines:
        english, judge = Lines.shipped(prompts), self._judge
        assert judge is not None
        if judge.spec.brief or judge.spec.classifier:
            raise ForwhomError(
                f"Some rows have the language {language!r}, and forwhom's own lines are in English and German. "
                f"{judge.spec.name} cannot translate them. Run the dataset once with a chat model as the judge."
            )

        class Translation(Lines, frozen=True):
            @model_validator(mode="after")
            def _is_translated(self) -> "Translation":
                if any(value == getattr(english, name) for name, value in self):
                    raise ValueError(f"a line is still in English, and not in {language}")
                return self

        question = prompts.render("translate_lines", language=language, lines=english.model_dump_json(indent=1))
        form = Form(Translation, len(english.small_talk))
        return (await fill_form(judge, Place(place.journal, place.labels), decoding, prompts, [user(question)], form))[
            0
        ]
