"""What a benchmark says of its conditions, its paper and its files. Every field is optional."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from forwhom.benchmarks.items import Item
from forwhom.benchmarks.trial import Trial
from forwhom.lake.pools import Pools
from forwhom.models.calls import Decoding, Message
from forwhom.models.conversation import Target
from forwhom.sources.records import Column, Record
from forwhom.sources.tables import SUFFIXES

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
    needs: Callable[[Any], Needs] = lambda options: Needs()
    # Makes the calls that many items share. `respond` then gets the recorded replies.
    prepare: Callable[[Any, Trial, Target], Awaitable[object]] | None = None
    # Where an answer takes a hundred calls or so, and is picked by its scores. It gets the item and the options.
    most_calls: Callable[[Any, Any], MostCalls] | None = None
    is_study: bool = False  # its results can guide a later run
    is_judged: bool = True  # False where answers are marked by a key
    improves_on: Sequence[str] = ()  # for a remedy, the conditions that its gain is measured against
    method: Callable[[Any], str] | None = None  # what a reader should know of how a remedy was run


@dataclass(frozen=True)
class PaperSettings:
    """The cap on tokens applies only with --paper-settings, and so does the judge's decoding."""

    decoding: Decoding = _GREEDY
    judge_decoding: Decoding = _GREEDY


@dataclass(frozen=True)
class ResultRow:
    """What a row of the authors' own result files holds beside the response."""

    item: Item
    condition: str | None
    model: str | None


@dataclass(frozen=True)
class ResultFiles:
    """The layout of the authors' result files, where these carry their items along."""

    columns: Sequence[Column]
    read: Callable[[Record], ResultRow]
    # Into the order that `load` would give, so that the same items are the same version.
    arranged: Callable[[Sequence[Any]], Iterable[Item]]
    verdict_aliases: Sequence[str] = ()


@dataclass(frozen=True)
class Training:
    """For fine-tuning the benchmark's helper model."""

    dataset: str
    example: Callable[[Any, Trial], Awaitable[list[Message]]]


@dataclass(frozen=True)
class DataLayout:
    suffixes: Sequence[str] = SUFFIXES  # of the files to read in a folder
    recipe: str | None = None  # for `rebuild`, as module:Class
    result_files: ResultFiles | None = None
    imports_verdicts: bool = True  # False where an answer has several, which one row cannot hold
    # From each item's answers to the JSON that the authors' scorer takes.
    official_answers: Callable[[Mapping[str, Sequence[str]]], Any] | None = None
    training: Training | None = None
