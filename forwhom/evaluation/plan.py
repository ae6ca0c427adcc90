"""What a run will do. It is recorded before the first call, and `resume` follows the record."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from forwhom.core.errors import UsageError
from forwhom.core.tuning import tuning
from forwhom.engine.plan import BasePlan
from forwhom.lake.datasets import STARTER, Dataset
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import PROTOCOL
from forwhom.models.calls import Decoding
from forwhom.models.spec import ModelSpec


class AnswerKey(NamedTuple):
    """An item as one model is asked it, in one way and under one condition."""

    model: str
    benchmark: str
    told: str
    condition: str
    item_id: str


class Purpose(StrEnum):
    """Why an answer is asked for."""

    SAMPLE = "sample"  # more of a large suite's items, which join the run itself
    ROUND = "round"  # every case of a figure once more
    CHOSEN = "chosen"  # a case that was chosen by its scores, and so enters no figure


class Ask(NamedTuple):
    """One answer that a finished run lacks."""

    run_id: str
    key: AnswerKey
    repeat: int
    purpose: Purpose


class Wanted(NamedTuple):
    """Answers that a partial run asks for. None stands for any."""

    item_id: str
    condition: str | None = None
    told: str | None = None
    model: str | None = None

    def covers(self, condition: str, told: str, model: str) -> bool:
        return self.condition in (None, condition) and self.told in (None, told) and self.model in (None, model)


class BenchmarkPlan(BaseModel, frozen=True):
    name: str
    dataset: str
    version: str
    conditions: list[str]
    offered: list[str]  # every condition that the dataset allows
    options: dict[str, Any] = {}
    encoder: ModelSpec | None = None
    helper: ModelSpec | None = None
    guide_run_id: str | None = None
    is_study: bool = False  # its sample comes from the far end, away from those of evaluations
    decoding: dict[str, Decoding] = {}  # by model
    judge_decoding: Decoding = Decoding()
    told: dict[str, dict[str, list[str]]] = {}  # by model and then by way, the conditions that are asked
    has_rubrics: bool = False
    named: list[str] = []  # the conditions that take more items because the user asked for them
    has_languages: bool = False  # a run from before forwhom had its lines in others goes on in English

    @property
    def has_other_ways(self) -> bool:
        return any(way != PROTOCOL for own in self.told.values() for way in own)

    def ways_of(self, model: str) -> dict[str, list[str]]:
        return self.told.get(model) or {PROTOCOL: self.conditions}

    def dataset_in(self, lake: Lake) -> Dataset:
        return Dataset(lake, self.name, self.dataset, self.version)


class Plan(BasePlan, frozen=True):
    # A rejudged or imported run takes its responses from its `given` files, and never calls its models.
    # One that confirms asks only what its document `asks` lists.
    benchmarks: list[BenchmarkPlan]
    partial: str | None = None  # how the items were chosen, if they are only those of its document `wanted`
    failed_in: str | None = None  # the run whose failures those are
    is_sampled: bool = False  # it asks the items of its document `sample`
    is_copy: bool = False  # it confirms a rejudged run, with the further answers that the original had
    repeats: int = 1
    sessions_between: int = 1
    paper_settings: bool = False
    as_published: bool = False
    max_tokens: int | None = None
    shard_answers: int = Field(default_factory=lambda: tuning().shard_answers)
    # A plan that does not say has its shards in the dataset's order, and its journals depend on that.
    order: Literal["dataset", "fair"] = "dataset"

    @classmethod
    def of(cls, run: RunFolder) -> "Plan":
        manifest = run.manifest()
        if not manifest.kind.has_answers:
            made = f"was started to {manifest.kind.purpose}"
            raise UsageError(f"Run {run.run_id} {made}, and has no responses. `forwhom runs` lists others.")
        return cls.model_validate(manifest.plan)

    @classmethod
    def of_evaluation(cls, run: RunFolder) -> "Plan":
        """For whatever takes a run's answers to be a fair sample."""
        if (plan := cls.of(run)).kind == RunKind.CONFIRM:
            source = run.manifest().source_run_id
            raise UsageError(f"Run {run.run_id} only asked some items of run {source} again. Give that run.")
        return plan

    def _with_models(self, change: Callable[[ModelSpec], dict[str, Any]]) -> Self:
        parts = [
            part.model_copy(
                update={role: spec.changed(change) for role in ("encoder", "helper") if (spec := getattr(part, role))}
            )
            for part in self.benchmarks
        ]
        return super()._with_models(change).model_copy(update={"benchmarks": parts})

    @property
    def is_smoke_test(self) -> bool:
        return any(part.dataset == STARTER for part in self.benchmarks)

    @property
    def asks_models(self) -> bool:
        return not (self.kind.is_given_its_answers or self.is_copy)

    @property
    def is_whole(self) -> bool:
        """Every model is asked something on every benchmark."""
        return self.kind != RunKind.CONFIRM and not self.partial

    def part(self, benchmark: str) -> BenchmarkPlan:
        return next(part for part in self.benchmarks if part.name == benchmark)

    @property
    def called_models(self) -> list[ModelSpec]:
        assisting = [spec for part in self.benchmarks for spec in (part.encoder, part.helper)]
        answering = [*self.models, *assisting] if self.asks_models else []
        return [each for spec in [*answering, self.judge] if spec for each in spec.called]
