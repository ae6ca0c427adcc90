"""What a benchmark provides. Tasks and flows know benchmarks only through this."""

import inspect
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from forwhom.benchmarks.items import Item, Loaded
from forwhom.models.calls import Decoding, Reply
from forwhom.models.verdicts import Verdict, VerdictSchema
from forwhom.paths import EXPECTATIONS, STARTER
from forwhom.text import digest

if TYPE_CHECKING:
    from forwhom.benchmarks.figures import Figure, ScoreTable
    from forwhom.lake.pools import Pools
    from forwhom.models.roles import Judge, Target
    from forwhom.prompts import Prompts
    from forwhom.sources.records import Column, Record

ItemT = TypeVar("ItemT", bound=Item)


@dataclass(frozen=True)
class Trial:
    """One asking of one item: everything beside the item that its answer may depend on."""

    condition: str
    repeat: int
    seed: int
    prompts: "Prompts"
    pools: "Pools"
    target_is_classifier: bool = False

    def random(self, *about: str) -> random.Random:
        """A generator fixed by the run's seed, the repeat and `about`, and so the same in every condition."""
        return random.Random(digest(self.seed, self.repeat, about))


@dataclass(frozen=True)
class Scores:
    values: Mapping[str, float]
    reason: str | None = None
    verdict: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Embedded(Generic[ItemT]):
    """What a row of the authors' own result files holds beside the response."""

    item: ItemT
    condition: str | None


class Benchmark(ABC, Generic[ItemT]):
    name: ClassVar[str]
    item_type: type[ItemT]
    conditions: ClassVar[Sequence[str]] = ("base",)
    default_conditions: ClassVar[Sequence[str]] = ("base",)
    # `prepare` runs for these conditions.
    prepared_conditions: ClassVar[Sequence[str]] = ()
    verdict_schema: ClassVar[VerdictSchema]
    verdict_aliases: ClassVar[Sequence[str]] = ()  # other names for the verdict in an imported file
    # Where the authors' result files carry their items along, the columns that hold them.
    result_columns: ClassVar[Sequence["Column"]] = ()
    # The paper's decoding. Its cap on tokens applies only with --paper-settings, and so does the judge's decoding.
    paper_decoding: ClassVar[Decoding] = Decoding(temperature=0)
    paper_judge_decoding: ClassVar[Decoding] = Decoding(temperature=0)

    @abstractmethod
    def load(self, files: Sequence[Path]) -> Iterable[Loaded]:
        """Read the published files, or a user's own."""

    def arranged(self, items: Sequence[ItemT]) -> Iterable[ItemT]:
        """Embedded items in the order that `load` would give them, so that the same items are the same version."""
        return items

    def applies(self, item: ItemT, condition: str) -> bool:
        return True

    async def prepare(self, item: ItemT, trial: Trial, model: "Target") -> None:
        """Make the calls that many items share. `respond` makes them again and gets the recorded replies."""

    @abstractmethod
    async def respond(self, item: ItemT, trial: Trial, model: "Target") -> Reply:
        """Ask the model, as often as the protocol needs, and return the reply to be judged."""

    @abstractmethod
    async def judge(self, item: ItemT, trial: Trial, answer: Reply, judge: "Judge") -> Scores:
        """Give a value for each of `score_names`."""

    @abstractmethod
    def score_names(self, item: ItemT, condition: str) -> Sequence[str]:
        """The scores that an answer gets, the main one first."""

    def score(self, item: ItemT, condition: str, verdict: Verdict) -> Scores:
        """Turn a verdict, the judge's or an imported one, into scores."""
        return Scores({name: float(value) for name, value in verdict.values.items()}, verdict.reason, verdict.values)

    @abstractmethod
    def figures(self, scores: "ScoreTable") -> Iterator["Figure"]:
        """Say how one model's scores become metrics."""

    def embedded(self, record: "Record") -> Embedded[ItemT]:
        """The item in a row that has the `result_columns`."""
        raise NotImplementedError

    @property
    def prompt_folder(self) -> Path | None:
        return Path(inspect.getfile(type(self))).parent / "prompts"

    @property
    def suite(self) -> Path | None:
        """The Great Expectations suite for its items."""
        return EXPECTATIONS / f"{self.name.replace('-', '_')}_items.json"

    @property
    def starter(self) -> Path | None:
        return STARTER / self.name
