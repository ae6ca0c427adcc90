"""What a benchmark says about people's labels: its public set, and how its figures follow from verdicts."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from forwhom.benchmarks.items import Item
from forwhom.models.judging.verdicts import Value

FINAL = "final"  # the rater whose label a set gives as settled


@dataclass(frozen=True)
class LabelledAnswer:
    item: Item
    condition: str
    text: str
    labels: Mapping[str, Value]  # by rater, of the verdict's one field
    last_turn: str | None = None  # as the model was sent it, where the item does not say
    published_verdict: Value | None = None  # by the authors' own judge


@dataclass(frozen=True)
class PublicLabels:
    name: str  # in sources.toml
    credit: str
    read: Callable[[Path], Iterator[LabelledAnswer]]


@dataclass(frozen=True)
class Binary:
    """A verdict that is in the end a yes or a no."""

    positive: Value
    negative: Value
    rates: Mapping[str, bool]  # the metrics that are a rate of judged answers: True of positives, False of negatives
