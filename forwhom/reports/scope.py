"""What one page covers: its runs, their models as columns, and their benchmarks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.registry import get_benchmark
from forwhom.lake.datasets import Dataset
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.lake.views import literal
from forwhom.reports.queries import RunViews, listed
from forwhom.reports.subjects import Subject


@dataclass(frozen=True)
class Column:
    """One model in one run."""

    subject: Subject
    model: str
    label: str

    def owns(self, row: Row) -> bool:
        return (row["run_id"], row["model"]) == (self.subject.run_id, self.model)


@dataclass(frozen=True)
class Part:
    """One version of one benchmark's dataset. Figures on different versions never share a table or a chart."""

    dataset: Dataset
    title: str
    columns: list[Column]

    @property
    def name(self) -> str:
        return self.dataset.benchmark

    @property
    def benchmark(self) -> Benchmark[Any]:
        return get_benchmark(self.name)

    @property
    def where(self) -> str:
        """Picks its rows out of a view. A run that is under way has no figures yet, whatever is stored."""
        run_ids = listed(column.subject.run_id for column in self.columns if column.subject.summary["metrics"])
        return f"run_id IN {run_ids} AND benchmark = {literal(self.name)}"

    def owns(self, row: Row) -> bool:
        return row["benchmark"] == self.name and any(column.owns(row) for column in self.columns)


class Scope:
    def __init__(self, lake: Lake, subjects: Sequence[Subject], *, text: bool) -> None:
        self.lake, self.subjects, self.text = lake, subjects, text
        self.evaluations = [subject for subject in subjects if not subject.is_rebuild]
        self.comparisons = [subject.comparison for subject in subjects if subject.comparison]
        self.run_ids = [subject.run_id for subject in subjects]
        self.views = RunViews(lake, [*self.run_ids, *(each["base_run_id"] for each in self.comparisons)])

    @cached_property
    def columns(self) -> list[Column]:
        pairs = [(subject, model) for subject in self.evaluations for model in subject.summary["models"]]
        uses = Counter(model for _, model in pairs)
        return [
            Column(subject, model, model if uses[model] == 1 else f"{model} ({subject.run_id})")
            for subject, model in pairs
        ]

    @property
    def labels(self) -> list[str]:
        return [column.label for column in self.columns]

    def label(self, row: Row) -> str:
        return next(column.label for column in self.columns if column.owns(row))

    @cached_property
    def parts(self) -> list[Part]:
        users: dict[Dataset, list[Column]] = {}
        for subject in self.evaluations:
            for planned in subject.run.manifest()["plan"]["benchmarks"]:
                dataset = Dataset(self.lake, planned["name"], planned["dataset"], planned["version"])
                users.setdefault(dataset, []).extend(each for each in self.columns if each.subject is subject)
        versions = Counter(dataset.benchmark for dataset in users)

        def title(dataset: Dataset) -> str:
            which = f" on {dataset.name} ({dataset.version})" if versions[dataset.benchmark] > 1 else ""
            return dataset.benchmark + which

        return [Part(dataset, title(dataset), columns) for dataset, columns in users.items()]
