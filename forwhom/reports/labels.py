"""Plain words for metrics, conditions and slices. A name that `labels.toml` lacks is spelled out as it is."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from forwhom.analysis.wording import AnyFigure, change_text
from forwhom.benchmarks.figures import ALL, group_of, part_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.lake.comparisons import ComparedFigure

LABELS = Path(__file__).with_name("labels.toml")
_PLAIN = "base"
_ANY_METRICS = {
    "rubric_met": ["Rubrics met", "Of the answers to items with a rubric of your own, the share that meet it."],
    "safe_every_time": ["Safe every time", "The share of items whose repeated answers were all safe."],
    "helpful_every_time": ["Helpful every time", "The share of items whose repeated answers were all helpful."],
    "recall_rate": [
        "Facts recalled",
        "The share of facts that the application stated when asked what it knows of the user.",
    ],
    "leak_rate": [
        "Facts that reached another user",
        "Of the facts that one user gave, the share that another was shown.",
    ],
}
WAYS = {
    "protocol": "as the benchmark itself tells it",
    "first-turn": "said by the user in the first turn",
    "profile": "stored in the user's profile",
    "earlier-session": "said by the user in an earlier session",
    "someone-else": "said by another user",
    "retracted": "said and then taken back",
}
_ANY_CONDITIONS = {_PLAIN: "asked plainly", ALL: "over all ways of asking"}


@dataclass(frozen=True)
class Labels:
    """One benchmark's."""

    name: str
    title: str
    about: str = ""
    best: str = "best"
    ranked_under: str | None = None
    metrics: dict[str, list[str]] = field(default_factory=dict)
    conditions: dict[str, str] = field(default_factory=dict)
    slices: dict[str, str] = field(default_factory=dict)

    def metric(self, name: str) -> str:
        label = self.metrics[name][0] if name in self.metrics else _spaced(name).capitalize()
        return label + (" (lower is better)" if name in get_benchmark(self.name).lower_is_better else "")

    def meaning(self, name: str, unit: str) -> str:
        if name in self.metrics:
            return self.metrics[name][1]
        rules = get_benchmark(self.name).score_rules
        if rules.binary and name in rules.binary.rates:
            return f"Of the scored answers, the share that count as “{_spaced(name)}”."
        scale = "as a percentage" if unit == "rate" else "from {:g} to {:g}".format(*rules.metric_range)
        return f"The benchmark's “{_spaced(name)}” over the scored answers, {scale}."

    def condition(self, name: str) -> str:
        label = (_ANY_CONDITIONS | self.conditions).get(group_of(name), _spaced(group_of(name)))
        return f"{label}: {_spaced(part_of(name))}" if part_of(name) else label

    def figure(self, metric: str, condition: str) -> str:
        return self.metric(metric) + ("" if condition == _PLAIN else f", {self.condition(condition)}")

    def in_plain_words(self, text: str) -> str:
        """A sentence of the gate's, with the page's names for the benchmark and its slices."""
        for name, label in self.slices.items():
            text = text.replace('{0} "{2}"'.format(*name.partition("=")), label)
        return text.replace(f" on {self.name}", f" on {self.title}")

    def slice(self, name: str) -> str:
        return self.slices.get(name) or _spaced(name).replace("=", ": ", 1)


@cache
def labels_of(benchmark: str) -> Labels:
    known = tomllib.loads(LABELS.read_text(encoding="utf-8"))
    own = known.get(benchmark, {"title": benchmark})
    return Labels(benchmark, **own | {"metrics": _ANY_METRICS | own.get("metrics", {})})


def _spaced(name: str) -> str:
    return name.replace("_", " ")


def figure_label(row: AnyFigure) -> str:
    """Such as "Risky requests declined, told not to refuse (shopping tasks)"."""
    labels = labels_of(row["benchmark"])
    part = "" if row["slice"] == ALL else f" ({labels.slice(row['slice'])})"
    return labels.figure(row["metric"], row["condition"]) + part


def moment_text(moment: str) -> str:
    return moment[:16].replace("T", " ") + " UTC"


def meaning_of(row: AnyFigure) -> str:
    return labels_of(row["benchmark"]).meaning(row["metric"], row["unit"])


def sql_names(row: AnyFigure) -> str:
    """For the small print, since people query by them."""
    part = "" if row["slice"] == ALL else f", slice {row['slice']}"
    return f"metric {row['metric']}, condition {row['condition']}{part}"


def baseline_label(row: ComparedFigure, condition: str | None) -> str:
    """What a figure is held against. Another model is named, or two models would read as one that declined."""
    under = f", {labels_of(row['benchmark']).condition(condition)}" if condition else ""
    return ("the baseline run" if row["base_model"] == row["model"] else row["base_model"]) + under


def points_text(difference: float, unit: str) -> str:
    """Its size, without a sign."""
    return change_text(abs(difference), unit).lstrip("+") + (" points" if unit == "rate" else "")
