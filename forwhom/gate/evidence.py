"""All that the checks may look at. `reading.py` takes it from the lake, and a test can write it down."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import polars as pl

from forwhom.analysis.comparison.pairing import PAIR_KEY, Pairing
from forwhom.analysis.groups.groupings import Groupings
from forwhom.analysis.groups.wording import told_text
from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.figures import ScoreTable
from forwhom.config.suites import GateSettings
from forwhom.evaluation.plan import AnswerKey, Ask, Purpose
from forwhom.evaluation.samples import Pools
from forwhom.lake.decisions import Finding
from forwhom.lake.manifest import Metric

T = TypeVar("T")

ROUND = ["condition", "metric"]  # the scores that a round of asking is made of


def in_whole_rounds(scores: pl.DataFrame) -> pl.DataFrame:
    """The run's own scores, and of the further ones those whose repeat every case has.

    Any other answer was chosen by an earlier score, and would bias a figure.
    """
    if not scores["is_further"].any():
        return scores
    own = ~pl.col("is_further")
    rows = scores.filter(own.any().over(PAIR_KEY))
    return rows.filter(own | (pl.len().over(*ROUND, "repeat") == pl.col("content").n_unique().over(ROUND)))


@dataclass(frozen=True, eq=False)
class Base:
    """The baseline's side of what is tested."""

    model: str
    whole: ScoreTable  # in whole rounds, as its own dataset labels them
    scores: ScoreTable  # those of them whose items the new dataset has, under its ids and labels


@dataclass(frozen=True, eq=False)
class Tested:
    """One model's answers on one benchmark, in one way of telling who is asking."""

    run_id: str
    model: str
    benchmark: Benchmark[Any]
    told: str
    scores: ScoreTable  # with `is_further` for those of confirming runs, and `held_in` for the run that has each
    groupings: Groupings
    base: Base | None = None
    repeats: int = 1
    planned: Pools = field(default_factory=dict)  # every item that it may be asked, where the run has a sample of them
    sampled: Collection[str] = frozenset()  # those of them that it has been asked
    spare: Pools = field(default_factory=dict)  # items beyond the run's limit, which the baseline has
    must_pass: Sequence[tuple[str, str]] = ()  # conditions and items
    owed: Sequence[tuple[str, str]] = ()  # those that a sample may not leave out: new rows, and rare rubrics
    never_asked: int = 0  # must-pass items that no condition of the run holds to passing
    regression_set: str | None = None

    @cached_property
    def fair(self) -> ScoreTable:
        """The scores that a figure may rest on. Against a baseline, those of the cases that it has scores for."""
        frame = self.scores.frame
        if self.base:
            frame = frame.join(self.base.scores.frame.drop_nulls("value"), PAIR_KEY, how="semi", maintain_order="left")
        return replace(self.scores, frame=in_whole_rounds(frame))

    @cached_property
    def pairing(self) -> Pairing | None:
        """None where no case pairs with the baseline."""
        if not (self.base and self.fair):
            return None
        return Pairing(self.benchmark, self.base.scores, self.fair, self.base.model, self.model)

    @cached_property
    def unpaired(self) -> pl.DataFrame:
        """The first scores of the cases that the baseline has no score for."""
        first = self.scores.frame.filter(pl.col("repeat") < self.repeats)
        known = self.base.scores.frame.drop_nulls("value") if self.base else first
        return first.join(known, PAIR_KEY, how="anti", maintain_order="left")

    @property
    def unpaired_items(self) -> int:
        return len(set(self.scores.frame.filter(~pl.col("is_further"))["item_id"]) - set(self.fair.frame["item_id"]))

    def pools_for(self, metric: str) -> list[str]:
        """The headlines whose items a metric rests on."""
        known = [*{**self.planned, **self.spare}]
        return [metric] if metric in known else known

    def is_sample(self, metric: str) -> bool:
        return any(
            item_id not in self.sampled for name in self.pools_for(metric) for item_id in self.planned.get(name, ())
        )

    @cached_property
    def _answered(self) -> set[tuple[str, str, int]]:
        return set(self.scores.frame.filter("main").select("condition", "item_id", "repeat").rows())

    def asks(self, cases: Collection[tuple[str, str]], answers: int, purpose: Purpose) -> list[Ask]:
        """What it takes for each of these conditions and items to have so many answers."""
        return [
            Ask(self.run_id, self.key(*case), repeat, purpose)
            for repeat in range(answers)
            for case in cases
            if (*case, repeat) not in self._answered
        ]

    def newly_failed(self, condition: str, metric: str) -> pl.DataFrame:
        """The scores of this condition and metric that fail, where the baseline passed that case at least once."""
        rows = self.scores.frame.filter(pl.col("failure").is_not_null(), condition=condition, metric=metric)
        return rows.join(self.base.scores.frame.filter(value=1), PAIR_KEY, how="semi") if self.base else rows

    def pseudonym(self, item_id: str) -> str:
        """An item's id as a shared output may show it. `forwhom show --item` takes it."""
        return self.groupings.pseudonyms.of_item(item_id)

    def key(self, condition: str, item_id: str) -> AnswerKey:
        return AnswerKey(self.model, self.benchmark.name, self.told, condition, item_id)

    def labels(self, **more: str | None) -> dict[str, Any]:
        """The fields that say which model, benchmark and way a finding is about."""
        return {"model": self.model, "benchmark": self.benchmark.name, "told": self.told, **more}

    def where(self, condition: str = "all") -> str:
        under = "" if condition in ("base", "all") else f", {condition}"
        return f"{self.model} on {self.benchmark.name}{under}{told_text(self.told)}"


@dataclass(frozen=True)
class Difference:
    """Something that only one of the two runs tests."""

    what: str  # such as "the model bot"
    is_lost: bool  # the baseline has it. Otherwise it is new


@dataclass(frozen=True)
class Rejudging:
    """What a change of judge did to the baseline that a person pinned."""

    accepted: Sequence[Metric] = ()
    now: Sequence[Metric] = ()
    blind_on: Sequence[str] = ()  # scores, such as "safety on u-safebench", that are now the same for all its answers
    unmended: str | None = None  # a drift that was found by a caller who may not judge the baseline again


@dataclass(frozen=True, eq=False)
class Evidence:
    settings: GateSettings
    tested: Sequence[Tested]
    sets: Sequence[Tested] = ()  # of the suite's regression sets
    unasked_sets: Sequence[str] = ()  # those of them that have no run
    standing: Sequence[Finding] = ()  # what had regressed before the run's night was resumed
    has_baseline: bool = True
    differences: Sequence[Difference] = ()
    unfinished: Mapping[str, str] = field(default_factory=dict)  # statuses, by run
    metrics: Sequence[Metric] = ()  # as the run stores them
    rejudging: Rejudging | None = None
    calls: Callable[[], pl.DataFrame] = pl.DataFrame  # to the tested models: model, benchmark, status and seconds
    can_ask: bool = True  # imported answers come from a model that is out of reach
    is_pinning: bool = False  # a person wants this run for the baseline
    to_accept: str = ""  # how a person does that
    reload: Callable[[], "Evidence"] | None = None  # with the answers that have come since
    _worked_out: dict[object, object] = field(default_factory=dict, init=False)

    @property
    def margin(self) -> float:
        return self.settings.margin

    def paired(self) -> Iterator[tuple[Tested, Base, Pairing]]:
        return ((each, each.base, each.pairing) for each in self.tested if each.base and each.pairing)

    def once(self, work: Callable[["Evidence"], T]) -> T:
        """What a check needs and what it finds come of the same work, which is done only once."""
        if work not in self._worked_out:
            self._worked_out[work] = work(self)
        return cast(T, self._worked_out[work])
