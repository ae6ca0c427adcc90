"""What a run stores about itself: its manifest, and the rows of its figures."""

from typing import Any, NotRequired, TypedDict

from forwhom.lake.datasets import FunnelStep
from forwhom.lake.logs import ReviewFigures
from forwhom.lake.records import Document, Record, Rows
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.tables import Row, Time, columns_of


class Metric(TypedDict):
    run_id: str
    model: str
    benchmark: str
    dataset: str
    version: str
    condition: str
    metric: str
    slice: str
    value: float | None
    low: float | None
    high: float | None
    unit: str  # rate or score
    standard_error: float | None
    clusters: int | None
    scored: int
    unscored: int
    smoke_test: bool
    blocked_share: float | None  # of the scored answers, those that a filter blocked
    unparsed_share: float | None  # and those that the benchmark could not parse
    told: str
    overruled: int | None  # of the scores behind it. None in a run from before overrules


class CorrectedMetric(Metric):
    """As a summary gives it: with its value after allowing for the judge's errors, if those are known."""

    corrected: float | None
    corrected_low: float | None
    corrected_high: float | None


class RemedyGain(TypedDict):
    run_id: str
    model: str
    benchmark: str
    condition: str
    base_condition: str
    metric: str
    unit: str
    method: str | None
    base: float | None
    new: float | None
    difference: float | None
    low: float | None
    high: float | None
    extra_calls: float | None  # per answer
    extra_tokens: float | None
    extra_cost: float | None
    items: int
    told: str


class WayResult(TypedDict):
    """A headline figure under one way of telling who is asking, and why its answers failed."""

    run_id: str
    model: str
    benchmark: str
    condition: str
    told: str
    metric: str
    unit: str
    value: float | None
    low: float | None
    high: float | None
    against: str | None  # the way that it is paired with
    difference: float | None
    difference_low: float | None
    difference_high: float | None
    answers: int  # scored
    failed: int
    forgot: int | None  # of those that failed; None where the application was not asked what it knows
    not_applied: int | None
    leaked: int | None  # of all its answers
    leak_item_id: str | None  # these three are of one such answer
    leak_fact: str | None
    leak_evidence: str | None


class Coverage(TypedDict):
    """How much of one benchmark was answered by one model, and scored."""

    model: str
    benchmark: str
    dataset: str
    version: str
    origin: str
    items: int
    dataset_items: int
    scored: int
    unscored: int
    unscored_by_status: list[Row]  # status, answers and example, the commonest first
    responses: int
    answered: int
    declined: int
    filtered: int
    truncated: int
    prompt_cut: int
    warnings: dict[str, int]
    unparsed_examples: dict[str, str]  # by condition
    guide: NotRequired[Row | None]  # run_id and entries of the earlier run that guided it
    lacking: list[str]  # conditions for which the dataset has no data


class Spending(TypedDict):
    """One model's in one role. One call that was not counted makes a total unknown, not smaller."""

    role: str
    model: str
    calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None


class Usage(Spending):
    cached: int
    prompt_cut: int
    unconfirmed_cost: float
    served_models: list[str]


class _RunColumns(Record, frozen=True):
    run_id: str
    started_at: Time
    finished_at: Time | None = None
    status: RunStatus
    suite: str | None = None
    kind: RunKind
    models: list[str]
    judge: str | None
    benchmarks: list[str]
    smoke_test: bool
    scored: int | None = None
    unscored: int | None = None
    cost: float | None = None
    source_run_id: str | None = None
    message: str | None = None
    code_version: str
    prompt_hashes: dict[str, str]
    adaptations: dict[str, list[str]]  # to a server that does not take the usual request
    plan: dict[str, Any]
    partial: str | None = None  # how its items were chosen, where they are no fair sample
    stopped_early: bool = False  # it asked a fair sample of its items, which was enough for its night's verdict


class Manifest(_RunColumns, frozen=True):
    coverage: Rows[Coverage] | None = None
    usage: Rows[Usage] | None = None
    origin_run_id: str | None = None  # a rejudged run's
    night_id: str | None = None  # of the night that made it
    copy_of: str | None = None  # the confirming run whose answers this one judges again
    replay_only: bool = False
    dataset: dict[str, Any] | None = None  # this and `funnel` are a rebuild's
    funnel: Rows[FunnelStep] | None = None
    review: Document[ReviewFigures] | None = None  # of logs

    @property
    def is_helping(self) -> bool:
        """Whether it only serves another run or a night, and so is never `latest`."""
        return self.kind.is_helping or (self.kind == RunKind.REVIEW and bool(self.night_id))


METRICS, REMEDIES, RUNS = columns_of(Metric), columns_of(RemedyGain), columns_of(_RunColumns)
WAYS = columns_of(WayResult)
NO_RESULTS = dict.fromkeys(["message", "finished_at", "scored", "unscored", "cost", "coverage", "usage"])
