"""Which of a benchmark's figures a comparison rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

from forwhom.benchmarks.figures import ALL, Figure, group_of

HEADLINE = "headline"  # has to pass
PART = "part"  # need not pass, and can regress
DETAIL = "detail"  # for exploring


@dataclass(frozen=True)
class Gating:
    headlines: Sequence[str]  # metrics
    slices: Sequence[str] | None = None  # in which a collapse is a regression; None for all of them
    sliced: Sequence[str] | None = None  # the metrics that this holds for; None for the headlines
    watched: Sequence[str] = ()  # further metrics that can regress
    pooled: Sequence[str] = ()  # the conditions that the condition `all` is the mean of

    def role(self, figure: Figure, *, has_pooled_mean: bool) -> str | None:
        """None for a figure that is not compared, such as one that is itself a difference."""
        if figure.metric not in (*self.headlines, *self.watched):
            return None
        is_headline = figure.metric in self.headlines
        stands_alone = not (has_pooled_mean and group_of(figure.condition) in self.pooled)
        if figure.slice == ALL:
            return HEADLINE if is_headline and stands_alone else PART if is_headline or stands_alone else DETAIL
        is_gated_slice = self.slices is None or figure.slice.partition("=")[0] in self.slices
        return PART if stands_alone and is_gated_slice and figure.metric in (self.sliced or self.headlines) else DETAIL
