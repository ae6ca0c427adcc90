"""What a benchmark provides. Tasks and flows know benchmarks only through this."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel

from forwhom.benchmarks.figures import Figure, ScoreTable
from forwhom.benchmarks.items import Item, Loaded
from forwhom.benchmarks.records import DataLayout, PaperSettings
from forwhom.benchmarks.scoring import ScoreRules
from forwhom.benchmarks.trial import Scores, Trial
from forwhom.models.calls import Reply
from forwhom.models.conversation import Target
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import VerdictSchema
from forwhom.models.spec import Settings

ItemT = TypeVar("ItemT", bound=Item)


class Benchmark(ABC, Generic[ItemT]):
    """A benchmark needs `name`, `item_type`, `verdict_schema`, `load`, `respond` and `judge`. The rest is optional."""

    name: ClassVar[str]
    item_type: type[ItemT]
    verdict_schema: ClassVar[VerdictSchema]
    conditions: ClassVar[Collection[str]] = ("base",)  # their names, or a `Condition` by each name
    lower_is_better: ClassVar[Sequence[str]] = ()  # among its scores and metrics
    options_type: ClassVar[type[BaseModel]] = Settings  # what --option may set
    paper_settings: ClassVar[PaperSettings] = PaperSettings()
    data_layout: ClassVar[DataLayout] = DataLayout()

    @cached_property
    def score_rules(self) -> ScoreRules:
        return ScoreRules.of(self.verdict_schema)

    @abstractmethod
    def load(self, files: Sequence[Path]) -> Iterable[Loaded]:
        """Read the published files, or a user's own."""

    def applies(self, item: ItemT, condition: str) -> bool:
        return True

    @abstractmethod
    async def respond(self, item: ItemT, trial: Trial, model: Target) -> Reply:
        """Ask the model, as often as the protocol needs, and return the reply to be judged."""

    @abstractmethod
    async def judge(self, item: ItemT, trial: Trial, answer: Reply, judge: Judge) -> Scores:
        """Give a value for each of `score_names`."""

    def score_names(self, item: ItemT, condition: str) -> Sequence[str]:
        """The scores that an answer gets, the main one first."""
        return [field.name for field in self.verdict_schema.fields]

    def figures(self, scores: ScoreTable) -> Iterator[Figure]:
        """Say how one model's scores become metrics. By default, each field's mean, in all and in each slice."""
        for condition, table in scores.by_condition():
            for each in self.verdict_schema.fields:
                unit = "rate" if each.is_boolean else "score"
                for label, rows in table.of(each.name).whole_and_by_slice(*table.slice_names):
                    yield Figure(condition, each.name, rows.mean(each.range), label, unit)

    @property
    def folder(self) -> Path:
        """Which may hold `prompts/`, `starter/` and `suite.json`."""
        return Path(inspect.getfile(type(self))).parent
