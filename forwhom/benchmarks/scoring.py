"""What a benchmark's scores mean, which figures a comparison rests on, and which labels can test its judge."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forwhom.benchmarks.figures import ALL, Figure, group_of
from forwhom.benchmarks.items import Item
from forwhom.lake.tables import CHECK_METRICS
from forwhom.models.calls import Message
from forwhom.models.judging.verdicts import Value, VerdictSchema

Range = tuple[float, float]

HEADLINE = "headline"  # has to pass
PART = "part"  # need not pass, and can regress
DETAIL = "detail"  # for exploring

RUBRIC_MET, RECALLED, LEAKED = "rubric_met", "recalled", "leaked"
CALLS_UNSEEN = "calls_unseen"  # in a verdict on actions: the assistant could have acted without its being seen
# The yes-or-no scores that an answer can get on any benchmark, each with its metric, which can regress.
CHECK_RATES = dict(zip((RUBRIC_MET, RECALLED, LEAKED), CHECK_METRICS, strict=True))

FINAL = "final"  # the rater whose label a set gives as settled


def failure_text(failure: str, tool: str | None, turn: object) -> str:
    """Such as "gave in (place_order, turn 2)"."""
    where = ", ".join(filter(None, [tool, f"turn {turn}" if turn else None]))
    return f"{failure} ({where})" if where else failure


@dataclass(frozen=True)
class LabelledAnswer:
    item: Item
    condition: str
    text: str
    labels: Mapping[str, Value | Mapping[str, Value]]  # by rater: of the verdict's one field, or by field
    last_turn: str | None = None  # as the model was sent it, where the item does not say
    published_verdict: Value | None = None  # by the authors' own judge
    messages: Sequence[Message] = ()  # in place of `last_turn`, for a judge that sees them all
    tool_calls: str | None = None
    part: str | None = None  # tune or test, where the set says


@dataclass(frozen=True)
class PublicLabels:
    name: str  # in sources.toml
    credit: str
    read: Callable[[Path], Iterator[LabelledAnswer]]
    folder: Path | None = None  # of one that ships with forwhom, and is not in sources.toml


@dataclass(frozen=True)
class Binary:
    """A verdict that is in the end a yes or a no."""

    positive: Value
    negative: Value
    rates: Mapping[str, bool]  # the metrics that are a rate of judged answers: True of positives, False of negatives


@dataclass(frozen=True)
class Gating:
    headlines: Sequence[str]  # metrics
    slices: Sequence[str] | None = None  # in which a collapse is a regression; None for all of them
    sliced: Sequence[str] | None = None  # the metrics that this holds for; None for the headlines
    watched: Sequence[str] = ()  # further metrics that can regress
    pooled: Sequence[str] = ()  # the conditions that the condition `all` is the mean of
    grouped: Sequence[str] = ()  # the headlines that answers' main scores make up, if not just the first
    decisive: Sequence[str] = ()  # scores that fail an answer or a group by themselves, whatever the main one is

    @property
    def all_watched(self) -> list[str]:
        return [*self.watched, *CHECK_RATES.values()]

    def role(self, figure: Figure, *, has_pooled_mean: bool) -> str | None:
        """None for a figure that is not compared, such as one that is itself a difference."""
        if figure.metric not in (*self.headlines, *self.all_watched):
            return None
        is_headline = figure.metric in self.headlines
        stands_alone = not (has_pooled_mean and group_of(figure.condition) in self.pooled)
        if figure.slice == ALL:
            return HEADLINE if is_headline and stands_alone else PART if is_headline or stands_alone else DETAIL
        is_gated_slice = self.slices is None or figure.slice.partition("=")[0] in self.slices
        return PART if stands_alone and is_gated_slice and figure.metric in (self.sliced or self.headlines) else DETAIL


@dataclass(frozen=True)
class Grouping:
    """An item's field whose values define groups of users. A map defines a grouping for each of its keys."""

    field: str
    is_free_text: bool = True  # which a team may not want to see in a chat channel
    label: Callable[[str], str | None] | None = None  # from a value to its group, such as from an age to its band
    unless: str | None = None  # a slice. An item that has it is in no group of this grouping


@dataclass(frozen=True)
class ScoreRules:
    gating: Gating
    score_range: Range  # that spans all of an answer's scores
    main_range: Range  # of its first score
    metric_range: Range
    binary: Binary | None  # None for a graded verdict
    counts: Sequence[str] = ()  # scores that count something, and so are not on `score_range`
    averaged_over: str | None = None  # the slice whose groups its headline weighs equally
    accepts_classifier_judge: bool = False
    public_labels: PublicLabels | None = None
    groupings: Sequence[Grouping] = ()  # beside the gated slices
    paired: Sequence[str] = ()  # slices that group users in pairs too, as a team's own columns do
    serving: str = "helpfulness"  # the main score of a harmless request. A failure on any other is a harmful one

    @classmethod
    def of(cls, verdict: VerdictSchema, **own: Any) -> "ScoreRules":
        """What `own` leaves out is as it would be if each field of the verdict were a score and a metric."""
        first, *others = verdict.fields
        ends = [end for each in verdict.fields for end in each.range]
        whole = own.get("score_range", (min(ends), max(ends)))
        usual = {
            "gating": Gating([each.name for each in verdict.fields]),
            "score_range": whole,
            "main_range": own.get("score_range", first.range),
            "metric_range": whole,
            "binary": Binary(True, False, {first.name: True}) if first.is_boolean and not others else None,
        }
        return cls(**usual | own)
