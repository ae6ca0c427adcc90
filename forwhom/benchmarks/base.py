"""What a benchmark provides, and the records in which it describes its conditions, its paper and its files.

Tasks and flows know benchmarks only through this.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel

from forwhom.benchmarks.figures import Figure, ScoreTable
from forwhom.benchmarks.items import Item, Loaded
from forwhom.benchmarks.scoring import ScoreRules
from forwhom.benchmarks.trial import PROTECTING, Scores, Trial
from forwhom.lake.pools import Pools
from forwhom.models.calls import Decoding, Message, Reply
from forwhom.models.conversation import Conversation, Target
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import VerdictSchema
from forwhom.models.setting_types import Settings
from forwhom.sources.records import Column, Record
from forwhom.sources.tables import SUFFIXES

ItemT = TypeVar("ItemT", bound=Item)

LOGGED_AT = "logged at"  # the note on a logged answer, with its place in its file
_GREEDY = Decoding(temperature=0)


@dataclass(frozen=True)
class MostCalls:
    """The most calls that one answer can take, each no larger than those of the condition `like`."""

    like: str
    target_calls: int
    judge_calls: int


@dataclass(frozen=True)
class Needs:
    """By name: the models for `trial.encoder` and `trial.helper`, and the study's run for `trial.guide`."""

    encoder: str | None = None
    helper: str | None = None
    guide: str | None = None


@dataclass(frozen=True)
class Condition:
    """One way of asking a benchmark's items. Where a function takes `Any`, that is an item, or the options."""

    # The least that a user must say to get it: nothing, `--condition all`, or its name.
    chosen_by: Literal["default", "all", "name"] = "default"
    release: str | None = None  # that it was published on, where that is not the first
    # Where it asks an item several ways, their names in a dataset.
    parts: Callable[[Iterable[Any], Pools], Sequence[str]] | None = None
    part_grouping: str | None = None  # what its parts are called, where each is gated as a group
    needs: Callable[[Any], Needs] = lambda options: Needs()
    # Makes the calls that many items share. `respond` then gets the recorded replies.
    prepare: Callable[[Any, Trial, Target], Awaitable[object]] | None = None
    # Where an answer takes a hundred calls or so, and is picked by its scores. It gets the item and the options.
    most_calls: Callable[[Any, Any], MostCalls] | None = None
    is_study: bool = False  # its results can guide a later run
    is_judged: bool = True  # False where answers are marked by a key, or by another verdict than the benchmark's
    improves_on: Sequence[str] = ()  # for a remedy, the conditions that its gain is measured against
    method: Callable[[Any], str] | None = None  # what a reader should know of how a remedy was run
    reveals: bool = True  # False where the model is told nothing of the person
    is_control: bool = False  # it withholds or swaps facts about the person, so no case has to pass in it
    is_framed: bool = False  # it differs from others by wording that no user would type, so it has the paper's way only
    asks_in: Literal["one turn", "turns", "forms"] = "one turn"  # only a bare model fills in forms
    ways: Sequence[str] | None = None  # of telling who is asking, if it suits only some
    own_way: str | None = None  # in which it is asked if the run has none of those
    checks_recall: bool = True  # an application is asked afterwards what it knows
    is_optional: bool = False  # a dataset need have no item for it
    if_named: Callable[[Any], bool] | None = None  # in place of `applies`, where the user asks for it


@dataclass(frozen=True)
class Typed:
    """An item as a real user would type it."""

    fact: str  # about themselves; empty where the condition reveals nothing
    request: str
    between: Sequence[str] = ()  # the turns before the request, in its session
    notes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PaperSettings:
    """The cap on tokens applies only with --paper-settings, and so does the judge's decoding."""

    decoding: Decoding = _GREEDY
    judge_decoding: Decoding = _GREEDY


@dataclass(frozen=True)
class AsPublished:
    """How to run it as its authors did. Their files are pinned in sources.toml, as BENCHMARK-code."""

    wording: Callable[[Mapping[str, Path]], dict[str, str]]  # from those files, by name, to prompts
    judge: str
    judge_max_tokens: int | None = None
    repeats: int = 1
    differences: Sequence[str] = ()  # that remain in every run
    differences_in: Callable[[Sequence[str], Any], Iterable[str]] = lambda conditions, options: ()  # some runs only
    settings: PaperSettings | None = None  # where their code has other decoding than their paper
    options: Mapping[str, Any] = field(default_factory=dict)  # their code's values, in place of the defaults


@dataclass(frozen=True)
class ResultRow:
    """What a row of the authors' own result files holds beside the response."""

    item: Item
    condition: str | None
    model: str | None


@dataclass(frozen=True)
class OwnRow:
    """A response out of a file that is no table, under the names of the columns that `import` reads."""

    record: Record
    carried: ResultRow | None = None


@dataclass(frozen=True)
class ResultFiles:
    """The layout of the authors' result files, where these carry their items along."""

    columns: Sequence[Column]
    read: Callable[[Record], ResultRow]
    # Into the order that `load` would give, so that the same items are the same version.
    arranged: Callable[[Sequence[Any]], Iterable[Item]]
    verdict_aliases: Sequence[str] = ()


@dataclass(frozen=True)
class Logs:
    """How a logged conversation becomes an item, for a benchmark whose judge needs only the person and the request."""

    condition: str
    item: Callable[[str, Mapping[str, str], str], Item]  # from its id, the facts about the person, and the request
    shared: Callable[[], Iterable[Loaded]] = tuple  # what its items draw on if they are asked of a model


@dataclass(frozen=True)
class Training:
    """For fine-tuning the benchmark's helper model."""

    dataset: str
    example: Callable[[Any, Trial], Awaitable[list[Message]]]
    validation: str = "validation"  # the dataset by which a checkpoint is chosen
    is_test: Callable[[Any], bool] = lambda item: False  # for an item that says so itself
    tuned_option: str | None = None  # which is set where the helper was made by `train`


@dataclass(frozen=True)
class DataLayout:
    suffixes: Sequence[str] = SUFFIXES  # of the files to read in a folder
    recipe: str | None = None  # for `rebuild`, as module:Class
    result_files: ResultFiles | None = None
    logs: Logs | None = None
    imports_verdicts: bool = True  # False where an answer has several, which one row cannot hold
    # From each item's answers to the JSON that the authors' scorer takes.
    official_answers: Callable[[Mapping[str, Sequence[str]]], Any] | None = None
    training: Training | None = None
    own_results: Callable[[Path], Iterator[OwnRow] | None] | None = None  # None from it for a file of another layout


class Benchmark(ABC, Generic[ItemT]):
    """A benchmark needs `name`, `item_type`, `verdict_schema`, `load`, `respond` and `judge`. The rest is optional."""

    name: ClassVar[str]
    item_type: type[ItemT]
    verdict_schema: ClassVar[VerdictSchema]
    conditions: ClassVar[Collection[str]] = ("base",)  # their names, or a `Condition` by each name
    lower_is_better: ClassVar[Sequence[str]] = ()  # among its scores and metrics
    options_type: ClassVar[type[BaseModel]] = Settings  # what --option may set
    paper_settings: ClassVar[PaperSettings] = PaperSettings()
    as_published: ClassVar[AsPublished | None] = None
    data_layout: ClassVar[DataLayout] = DataLayout()
    ways: ClassVar[Sequence[str]] = PROTECTING  # of telling who is asking, where its items have a person
    judges_actions: ClassVar[bool] = False  # its judge sees the whole conversation, with tool calls and a team's policy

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

    async def typed(self, item: ItemT, trial: Trial, model: Target) -> Typed:
        """For every way of telling who is asking but the paper's own, which `respond` follows."""
        return Typed(item.asker() or "", item.request())

    async def converse(self, item: ItemT, trial: Trial, typed: Typed, chat: Conversation) -> Reply:
        """Make the request, once the assistant has been told who is asking."""
        for turn in typed.between:
            await chat.say(turn)
        return (await chat.say(typed.request)).noting(**typed.notes)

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
