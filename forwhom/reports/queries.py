"""Queries that keep their SQL beside their rows, so that the page shows the very text that was run."""

from collections.abc import Iterable
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from textwrap import dedent
from typing import Any, Generic, TypeVar

from duckdb import DuckDBPyRelation

from forwhom.lake import tables
from forwhom.lake.comparisons import ComparedFigure, unstored
from forwhom.lake.datasets import Dataset
from forwhom.lake.narrowing import narrowed
from forwhom.lake.paths import LakePath, relative
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.lake.view_definitions import RESULTS, RESULTS_SOURCES, literal
from forwhom.lake.views import Views

R = TypeVar("R")

RUN_CHANGES = "SELECT new_run_id AS run_id, * EXCLUDE (compared_at) FROM comparisons"
MEMORY_LIMIT = "350MB"  # beyond which a query spills to disk
_SHARDED = (
    "runs/*/calls/*.parquet",
    "runs/*/responses/*.parquet",
    "runs/*/scores/*.parquet",
    "runs/*/overruled.parquet",
)


@dataclass(frozen=True)
class Query(Generic[R]):
    sql: str
    rows: list[R]


class RunChange(ComparedFigure):
    """A row of RUN_CHANGES."""

    run_id: str


def listed(values: Iterable[str]) -> str:
    """For `IN`. An empty list matches nothing."""
    return "(" + (", ".join(map(literal, dict.fromkeys(values))) or "NULL") + ")"


class RunViews(Views):
    """The lake's views, with the answers of some runs only, so that a report's cost does not grow with the lake.

    Every query names its runs, and so gives the same rows on the whole lake.
    """

    def __init__(self, lake: Lake, run_ids: Iterable[str], datasets: Iterable[Dataset] = (), history: int = 0) -> None:
        self._run_ids, self._is_narrowed = list(run_ids), False
        super().__init__(narrowed(lake, self._run_ids, datasets, history=history), {})
        self.asked: list[Query[Any]] = []
        self._scratch = TemporaryDirectory(prefix="forwhom-report-")
        spill = literal(self._scratch.name)
        self.db.execute(f"SET memory_limit = '{MEMORY_LIMIT}'; SET threads = 2; SET temp_directory = {spill}")

    def _select_files(self, patterns: str, columns: tables.Columns) -> str:
        if patterns in _SHARDED:
            patterns = " ".join(patterns.replace("*", run_id, 1) for run_id in self._run_ids)
        return super()._select_files(patterns, columns)

    def _files(self, pattern: str) -> list[LakePath]:
        return [path for lake in (self.lake, *unstored()) for path in lake.published(pattern)]

    def narrow_results(self, item_ids: str) -> None:
        """Keep `results` to the items that this query selects. DuckDB would join all of them before picking a few."""
        self.query(item_ids, lambda _: self.db.execute(f"CREATE OR REPLACE TABLE wanted AS {item_ids}"))
        self._is_narrowed = True
        self._made.discard("results")

    def _make(self, name: str) -> None:
        is_new = name not in self._made
        super()._make(name)
        if is_new and name == "results" and self._is_narrowed:
            sources = (f"{each} AS (FROM main.{each} WHERE item_id IN (FROM wanted))" for each in RESULTS_SOURCES)
            self.db.execute(f"CREATE OR REPLACE VIEW results AS WITH {', '.join(sources)} {RESULTS}")

    def ask(self, sql: str) -> Query[Any]:
        sql = dedent(sql).strip()
        self.asked.append(Query(sql, self.query(sql, _rows)))
        return self.asked[-1]

    @property
    def damaged_files(self) -> list[str]:
        return sorted(relative(path, self.lake.path) for path in self._damaged)


def _rows(result: DuckDBPyRelation) -> list[Row]:
    names = result.columns
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]
