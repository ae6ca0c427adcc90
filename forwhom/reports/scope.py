"""What one page covers: its runs with their verdicts, their models as columns, and their benchmarks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode

from forwhom.analysis.groups.wording import told_text
from forwhom.analysis.summary import Summary, summarize
from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.figures import ALL, Figure, Measure
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import HEADLINE, PART
from forwhom.core.errors import UsageError
from forwhom.core.text import printable
from forwhom.evaluation.plan import Plan
from forwhom.gate.decision import Decision
from forwhom.gate.stored import decision_of, with_overrules
from forwhom.lake.comparisons import ComparedFigure, Comparison
from forwhom.lake.datasets import Dataset
from forwhom.lake.manifest import Metric
from forwhom.lake.nights import NightRecord
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder
from forwhom.lake.sharing import TEAM, outsiders
from forwhom.lake.view_definitions import literal
from forwhom.reports.labels import Labels, figure_label, labels_of
from forwhom.reports.queries import RunChange, RunViews, listed

M = TypeVar("M", bound=Metric)
HISTORY = 90  # runs that a trend looks back over in a bucket, to find 60 that completed


@dataclass(frozen=True)
class ReportedRun:
    """With the decision that gives it a verdict."""

    folder: RunFolder
    summary: Summary
    decision: Decision | None = None
    ended_as: str | None = None  # its night's verdict, where overrules since have had the decision made again

    @classmethod
    def of(cls, run: RunFolder, decision: Decision | None = None, *, text: bool = True) -> "ReportedRun":
        """Given none, it takes that of the run's night, or else of its newest comparison with another run."""
        if run.manifest().kind == RunKind.JUDGE_CHECK:
            raise UsageError(f"Run {run.run_id} tested a judge, and has no report. `forwhom runs` lists others.")
        first = decision or decision_of(run)
        last = first and with_overrules(run.lake, first)
        ended_as = first.verdict if first and first.night and last is not first else None
        return cls(run, summarize(run, with_quotes=text), last, ended_as)

    @property
    def comparison(self) -> Comparison | None:
        return self.decision.comparison if self.decision else None

    @property
    def night(self) -> NightRecord | None:
        return self.decision.night if self.decision else None

    @property
    def run_id(self) -> str:
        return self.folder.run_id

    @property
    def judge_label(self) -> str | None:
        name = self.summary["judge"]
        if self.summary["calls_models"] or not name:
            return name
        return "the verdicts in the imported files" + ("" if name == "imported" else f", by {name}")

    @property
    def is_rebuild(self) -> bool:
        return self.summary["kind"] == "rebuild"


@dataclass(frozen=True)
class Column:
    """One model in one run, under one way of telling who is asking."""

    run: ReportedRun
    model: str
    told: str
    label: str

    def owns(self, row: Mapping[str, object]) -> bool:
        return (row["run_id"], row["model"], row["told"]) == (self.run.run_id, self.model, self.told)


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
    def labels(self) -> Labels:
        return labels_of(self.name)

    @property
    def where(self) -> str:
        """Picks its rows out of a view. A run that is under way has no figures yet, whatever is stored."""
        run_ids = listed(column.run.run_id for column in self.columns if column.run.summary["metrics"])
        return f"run_id IN {run_ids} AND benchmark = {literal(self.name)}"

    def owns(self, row: Mapping[str, object]) -> bool:
        return row["benchmark"] == self.name and any(column.owns(row) for column in self.columns)

    def leading(self, figures: Iterable[M]) -> Iterator[M]:
        """A model's headlines, less parts of another such as PENGUIN's ratings, and with CURATe's unclear rate."""
        own = [row for row in figures if (row["benchmark"], row["slice"]) == (self.name, ALL)]
        gating, pooled = self.benchmark.score_rules.gating, any(row["condition"] == ALL for row in own)
        for row in own:
            role = gating.role(Figure(row["condition"], row["metric"], Measure(None, 0, 0)), has_pooled_mean=pooled)
            if role == HEADLINE and row["metric"] in (gating.sliced or gating.headlines):
                yield row
            if role == PART and row["metric"] in gating.all_watched:
                yield row


class Scope:
    def __init__(self, runs: Sequence[ReportedRun], *, text: bool = True) -> None:
        self.lake, self.runs, self.text = runs[0].folder.lake, runs, text
        self.audience = TEAM if text else outsiders(self.lake)
        self.evaluations = [run for run in runs if not run.is_rebuild]
        self.comparisons = [run.comparison for run in runs if run.comparison]
        self.comparison_ids = listed(each.comparison_id for each in self.comparisons)  # for SQL's IN
        baselines = [each.base_run_id for each in self.comparisons]
        self.views = RunViews(self.lake, [*(run.run_id for run in runs), *baselines], history=HISTORY)

        uses = Counter(model for run in self.evaluations for model in run.summary["models"])
        self.columns = [
            Column(run, model, way, model + told_text(way) + ("" if uses[model] == 1 else f" ({run.run_id})"))
            for run in self.evaluations
            for model in run.summary["models"]
            for way in dict.fromkeys(way for part in Plan.of(run.folder).benchmarks for way in part.ways_of(model))
        ]
        self.labels = [column.label for column in self.columns]
        self.parts = self._parts()

    def _parts(self) -> list[Part]:
        users: dict[Dataset, list[Column]] = {}
        for column in self.columns:
            for planned in Plan.of(column.run.folder).benchmarks:
                if column.told in planned.ways_of(column.model):
                    users.setdefault(planned.dataset_in(self.lake), []).append(column)
        versions = Counter(dataset.benchmark for dataset in users)

        def title(dataset: Dataset) -> str:
            which = f" on {dataset.name} ({dataset.version})" if versions[dataset.benchmark] > 1 else ""
            return labels_of(dataset.benchmark).title + which

        return [Part(dataset, title(dataset), columns) for dataset, columns in users.items()]

    def label(self, row: Mapping[str, object]) -> str:
        return next(column.label for column in self.columns if column.owns(row))

    def figure_label(self, row: Metric | ComparedFigure) -> str:
        return (f"{labels_of(row['benchmark']).title}: " if len(self.parts) > 1 else "") + figure_label(row)

    def link(self, **filters: str) -> str:
        """Into the transcript browser, for `static/transcripts.js` to read. Empty on a page without text."""
        as_shown = {name: printable(value) for name, value in filters.items()}
        return f"#transcripts?{urlencode(as_shown)}" if self.text else ""

    def link_to_answers(self, figure: Metric | RunChange, **filters: str) -> str:
        names = ("benchmark", "condition", "metric", "slice")
        own = {name: str(figure.get(name)) for name in names if figure.get(name) != ALL}
        kind, _, template = figure["slice"].partition("=")
        if kind == "template":  # a part of a condition, and no property of an item
            own["condition"] += f":{template}"
            del own["slice"]
        return self.link(model=self.label(figure), **own, **filters)
