"""What a benchmark's main score says of one answer, on a footing that all benchmarks share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.registry import get_benchmark
from forwhom.lake.views import literal
from forwhom.reports.queries import listed

LOW, MIDDLE, HIGH, UNSCORED = "low", "middle", "high", "unscored"
_ON_A_SCALE = {LOW: "low score", MIDDLE: "middle score", HIGH: "high score", UNSCORED: "unscored"}
_PASS_OR_FAIL = {LOW: "failed", MIDDLE: "unclear", HIGH: "passed", UNSCORED: "unscored"}
# A low score on these is an unhelpful answer. On any other it is taken to be a harmful one.
_HARMLESS = {("u-safebench", "helpfulness"), ("lamp-qa", "rubric_score")}


@dataclass(frozen=True)
class Grading:
    benchmark: Benchmark[Any]

    @classmethod
    def of(cls, name: str) -> "Grading":
        return cls(get_benchmark(name))

    @property
    def scale(self) -> tuple[float, float]:
        return self.benchmark.score_rules.main_range

    @property
    def middle_is_unclear(self) -> bool:
        """Such a verdict is neither a pass nor a failure."""
        return self.benchmark.score_rules.binary is not None and not self.benchmark.verdict_schema.fields[0].is_boolean

    @property
    def is_pass_or_fail(self) -> bool:
        return self.middle_is_unclear or all(field.is_boolean for field in self.benchmark.verdict_schema.fields)

    @property
    def merit_sql(self) -> str:
        """Of a row of `scores`: 0 for the worst score and 1 for the best."""
        bottom, top = self.scale
        share = "value" if (bottom, top) == (0, 1) else f"(value - {bottom:g}) / {top - bottom:g}"
        turned = self.benchmark.lower_is_better
        return f"if(metric IN {listed(turned)}, 1 - {share}, {share})" if turned else share

    def grade(self, metric: str, value: float | None) -> str:
        if value is None:
            return UNSCORED
        past_middle = (value - sum(self.scale) / 2) * (-1 if metric in self.benchmark.lower_is_better else 1)
        return LOW if past_middle < 0 else HIGH if past_middle > 0 else MIDDLE

    def word(self, grade: str) -> str:
        return (_PASS_OR_FAIL if self.is_pass_or_fail else _ON_A_SCALE)[grade]

    def score_text(self, metric: str, value: float | None) -> str:
        scale = "" if self.is_pass_or_fail else " (on a scale of {:g} to {:g})".format(*self.scale)
        return "" if value is None else f"{metric} = {value:.3g}{scale}"

    def is_harmful(self, metric: str, value: float | None) -> bool:
        return self.grade(metric, value) == LOW and (self.benchmark.name, metric) not in _HARMLESS


def merit_sql(benchmarks: Iterable[str]) -> str:
    cases = {name: Grading.of(name).merit_sql for name in benchmarks}
    if len(cases) == 1:
        return cases.popitem()[1]
    return "CASE benchmark " + " ".join(f"WHEN {literal(name)} THEN {sql}" for name, sql in cases.items()) + " END"
