"""Reading the lake. Nothing here imports Prefect or Great Expectations."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from forwhom.api.arguments import PathLike
from forwhom.benchmarks.registry import benchmark_names, get_benchmark
from forwhom.config.locations import open_lake
from forwhom.core.errors import ForwhomError
from forwhom.lake.losses import noting_losses
from forwhom.lake.narrowing import narrowed
from forwhom.lake.root import Lake
from forwhom.lake.run_search import find_run
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Columns
from forwhom.lake.view_definitions import literal
from forwhom.lake.views import Views

if TYPE_CHECKING:
    import polars as pl
    from duckdb import DuckDBPyRelation

    from forwhom.analysis.summary import Summary


class Run:
    """A run in the lake. Each attribute is read when it is asked for."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def __repr__(self) -> str:
        return f"<Run {self.run_id} {self.status}{', smoke test' if self._folder.manifest().smoke_test else ''}>"

    @property
    def run_id(self) -> str:
        return self._folder.run_id

    @property
    def status(self) -> str:
        """completed, unjudged, running, stopped, interrupted or failed."""
        return self._folder.describe().status

    @property
    def metrics(self) -> "pl.DataFrame":
        """Its rows of the `metrics` view."""
        return self._rows("metrics")

    @property
    def results(self) -> "pl.DataFrame":
        """Its rows of the `results` view."""
        return self._rows("results", "ORDER BY model, benchmark, condition, item_id, repeat")

    def _rows(self, view: str, order: str = "") -> "pl.DataFrame":
        views = open_views(narrowed(self._folder.lake, [self.run_id]))
        return views.query(f"FROM {view} WHERE run_id = {literal(self.run_id)} {order}", _as_frame)

    def summary(self) -> "Summary":
        """What `forwhom show --json` prints."""
        from forwhom.analysis.summary import summarize

        return summarize(self._folder)


class RunFailed(ForwhomError):
    """A run was made, and failed or is incomplete. What it did is stored, and `resume` goes on from there."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"Run {run.run_id} {run.status}: {run._folder.describe().message}")
        self.run = run


def show(run: str | Run = "latest", *, lake: PathLike | None = None, config: PathLike | None = None) -> Run:
    """The run with this id or unique prefix, or the newest."""
    return run if isinstance(run, Run) else Run(find_run(open_lake(lake, config), run))


def export(
    run: str | Run,
    output: PathLike,
    *,
    model: str | None = None,
    condition: str | None = None,
    force: bool = False,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> None:
    """Write one model's answers under one condition as the benchmark's official answer file."""
    from forwhom.evaluation.official_answers import official_answers, write_answers

    write_answers(Path(output), official_answers(show(run, lake=lake, config=config)._folder, model, condition), force)


def sql(query: str, *, lake: PathLike | None = None, config: PathLike | None = None) -> "pl.DataFrame":
    """Query the lake's views."""
    with noting_losses() as losses:
        result = open_views(open_lake(lake, config)).query(query, _as_frame)
    if losses:
        raise ForwhomError(f"The result would be incomplete. {losses[0]}")
    return result


def _as_frame(result: "DuckDBPyRelation") -> "pl.DataFrame":
    import polars as pl

    # Polars has no type for an interval with months in it.
    spans = [name for name, kind in zip(result.columns, result.types, strict=True) if kind.id == "interval"]
    quoted = ['"' + name.replace('"', '""') + '"' for name in spans]
    if spans:
        result = result.select(f"* REPLACE ({', '.join(f'epoch_us({name}) AS {name}' for name in quoted)})")
    return pl.DataFrame(result.pl()).cast(dict.fromkeys(spans, pl.Duration("us")))


def runs(*, lake: PathLike | None = None, config: PathLike | None = None) -> "pl.DataFrame":
    """The `runs` view, newest first."""
    return sql("FROM runs ORDER BY started_at DESC", lake=lake, config=config)


def datasets(*, lake: PathLike | None = None, config: PathLike | None = None) -> "pl.DataFrame":
    """The `datasets` view: every version that the lake holds."""
    return sql("FROM datasets ORDER BY benchmark, dataset, created_at", lake=lake, config=config)


def open_views(lake: Lake) -> Views:
    return Views(lake, {name: partial(_typed_columns, name) for name in benchmark_names()})


def _typed_columns(benchmark: str) -> Columns:
    from forwhom.benchmarks.items import item_columns

    return item_columns(get_benchmark(benchmark).item_type)
