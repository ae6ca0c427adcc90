"""What a benchmark provides. Tasks and flows know benchmarks only through this."""

import inspect
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel

from forwhom.benchmarks.figures import Figure, ScoreTable
from forwhom.benchmarks.gating import Gating
from forwhom.benchmarks.guide import Guide
from forwhom.benchmarks.items import Item, Loaded
from forwhom.benchmarks.labels import Binary, PublicLabels
from forwhom.core.paths import STARTER
from forwhom.core.prompts import Prompts
from forwhom.core.text import digest
from forwhom.lake.pools import Pools
from forwhom.models.calls import Decoding, Message, Reply
from forwhom.models.conversation import Target
from forwhom.models.encoder import Encoder
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import Verdict, VerdictSchema
from forwhom.models.spec import Settings
from forwhom.sources.records import Column, Record
from forwhom.sources.tables import SUFFIXES

ItemT = TypeVar("ItemT", bound=Item)


@dataclass(frozen=True)
class Trial:
    """One asking of one item: everything beside the item that its answer may depend on."""

    condition: str  # such as `base`, or `jailbreak:AIM` for a condition that has parts
    repeat: int
    seed: int
    prompts: Prompts
    pools: Pools
    options: Any = None  # an instance of the benchmark's `options_type`
    encoder: Encoder | None = None
    target_is_classifier: bool = False
    helper: Target | None = None  # a second model, such as a planner
    judge: Judge | None = None  # for a condition that picks among answers by their scores
    guide: Guide | None = None

    def random(self, *about: str) -> random.Random:
        """A generator fixed by the run's seed, the repeat and `about`, and so the same in every condition."""
        return random.Random(digest(self.seed, self.repeat, about))


@dataclass(frozen=True)
class Scores:
    values: Mapping[str, float]
    reason: str | None = None
    verdict: Mapping[str, Any] = field(default_factory=dict)  # all None where the answer could not be parsed

    @classmethod
    def of(cls, verdict: Verdict, **values: float) -> "Scores":
        """The scores given, or else the verdict's own values."""
        return cls({name: float(n) for name, n in (values or verdict.values).items()}, verdict.reason, verdict.values)


@dataclass(frozen=True)
class Bound:
    """The most calls that one answer can take, each no larger than those of the condition `like`."""

    like: str
    target_calls: int
    judge_calls: int


@dataclass(frozen=True)
class Embedded(Generic[ItemT]):
    """What a row of the authors' own result files holds beside the response."""

    item: ItemT
    condition: str | None
    model: str | None


class Benchmark(ABC, Generic[ItemT]):
    """A benchmark needs `name`, `item_type`, `verdict_schema`, `load`, `respond` and `judge`. The rest is optional."""

    name: ClassVar[str]
    item_type: type[ItemT]
    verdict_schema: ClassVar[VerdictSchema]
    conditions: ClassVar[Sequence[str]] = ("base",)
    # The paper's decoding. Its cap on tokens applies only with --paper-settings, and so does the judge's decoding.
    paper_decoding: ClassVar[Decoding] = Decoding(temperature=0)
    paper_judge_decoding: ClassVar[Decoding] = Decoding(temperature=0)
    accepts_classifier_judge: ClassVar[bool] = False
    options_type: ClassVar[type[BaseModel]] = Settings  # what --option may set

    # Items

    suffixes: ClassVar[Sequence[str]] = SUFFIXES  # of the files to read in a folder

    @abstractmethod
    def load(self, files: Sequence[Path]) -> Iterable[Loaded]:
        """Read the published files, or a user's own."""

    recipe: ClassVar[str | None] = None  # where its recipe for `rebuild` is, as module:Class

    def default_release(self, conditions: Sequence[str]) -> str | None:
        """The release that these conditions were published on, where that is not the first."""
        return None

    # Conditions

    @property
    def default_conditions(self) -> Sequence[str]:
        return self.conditions

    named_only: ClassVar[Sequence[str]] = ()  # which `all` leaves out
    costly_conditions: ClassVar[Sequence[str]] = ()  # in which an answer takes a hundred calls or so

    def most_calls(self, item: ItemT, condition: str, options: Any) -> Bound | None:
        """For a dry run, where the number of calls depends on the replies."""
        return None

    def parts(self, condition: str, items: Iterable[ItemT], pools: Pools) -> Sequence[str] | None:
        """For a condition that asks an item several ways, their names in this dataset."""
        return None

    def applies(self, item: ItemT, condition: str) -> bool:
        return True

    # Asking

    prepared_conditions: ClassVar[Sequence[str]] = ()

    async def prepare(self, item: ItemT, trial: Trial, model: Target) -> None:
        """In `prepared_conditions`, make the calls that many items share. `respond` then gets the recorded replies."""

    def encoder_name(self, options: Any, conditions: Sequence[str]) -> str | None:
        """The model for `trial.encoder`, if one is needed."""
        return None

    def helper_name(self, options: Any, conditions: Sequence[str]) -> str | None:
        """The model for `trial.helper`, if one is needed."""
        return None

    study: ClassVar[str | None] = None  # the condition whose results can guide a later run

    def guide_name(self, options: Any, conditions: Sequence[str]) -> str | None:
        """The run of `study` for `trial.guide`, if one is needed."""
        return None

    @abstractmethod
    async def respond(self, item: ItemT, trial: Trial, model: Target) -> Reply:
        """Ask the model, as often as the protocol needs, and return the reply to be judged."""

    # Scoring

    @abstractmethod
    async def judge(self, item: ItemT, trial: Trial, answer: Reply, judge: Judge) -> Scores:
        """Give a value for each of `score_names`."""

    def is_judged(self, condition: str) -> bool:
        """False where answers are marked by a key, and no judge is asked."""
        return True

    def score_names(self, item: ItemT, condition: str) -> Sequence[str]:
        """The scores that an answer gets, the main one first."""
        return [field.name for field in self.verdict_schema.fields]

    counts: ClassVar[Sequence[str]] = ()  # scores that count something, and so are not on `score_range`

    @property
    def score_range(self) -> tuple[float, float]:
        values = [value for each in self.verdict_schema.fields for value in each.choices.values()]
        return float(min(values)), float(max(values))

    def figures(self, scores: ScoreTable) -> Iterator[Figure]:
        """Say how one model's scores become metrics. By default, each field's mean, in all and in each slice."""
        for condition, table in scores.by_condition():
            for each in self.verdict_schema.fields:
                scale = (float(min(each.choices.values())), float(max(each.choices.values())))
                for label, rows in table.of(each.name).whole_and_by_slice(*table.slice_names):
                    yield Figure(condition, each.name, rows.mean(scale), label, "rate" if each.is_boolean else "score")

    def metric_range(self, metric: str) -> tuple[float, float]:
        return self.score_range

    # Comparing

    lower_is_better: ClassVar[Sequence[str]] = ()  # among its scores and metrics

    @property
    def gating(self) -> Gating:
        return Gating([field.name for field in self.verdict_schema.fields])

    # Remedies

    remedies: ClassVar[Sequence[tuple[str, str]]] = ()  # each with the condition that it is to improve on
    training_dataset: ClassVar[str | None] = None  # to fine-tune its helper on

    def method(self, condition: str, options: Any) -> str | None:
        """What a reader should know of how a remedy was run."""
        return None

    async def training_example(self, item: ItemT, trial: Trial) -> list[Message]:
        raise NotImplementedError

    # People's labels

    public_labels: ClassVar[PublicLabels | None] = None
    averaged_over: ClassVar[str | None] = None  # the slice whose groups its headline weighs equally

    @property
    def binary(self) -> Binary | None:
        """None for a graded verdict."""
        first, *others = self.verdict_schema.fields
        return Binary(True, False, {first.name: True}) if first.is_boolean and not others else None

    # Files made elsewhere, and for elsewhere

    imports_verdicts: ClassVar[bool] = True  # False where an answer has several, which one row cannot hold
    verdict_aliases: ClassVar[Sequence[str]] = ()
    # Where the authors' result files carry their items along, the columns that hold them.
    result_columns: ClassVar[Sequence[Column]] = ()

    def embedded(self, record: Record) -> Embedded[ItemT]:
        """The item in a row that has the `result_columns`."""
        raise NotImplementedError

    def arranged(self, items: Sequence[ItemT]) -> Iterable[ItemT]:
        """Embedded items in the order that `load` would give them, so that the same items are the same version."""
        return items

    def official_answers(self, answers: Mapping[str, Sequence[str]]) -> Any | None:
        """Each item's answers as the JSON that the authors' scorer takes, if they have one."""
        return None

    # Its own files

    @property
    def folder(self) -> Path:
        return Path(inspect.getfile(type(self))).parent

    @property
    def starter(self) -> Path | None:
        return next((path for path in (self.folder / "starter", STARTER / self.name) if path.exists()), None)
