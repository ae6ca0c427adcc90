"""The ways of choosing a partial run's items: what failed in a run, a regression set's cases, and a SQL condition."""

import logging
from collections.abc import Iterable, Sequence

import duckdb
import polars as pl

from forwhom.benchmarks.items import item_columns
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.errors import UsageError
from forwhom.evaluation.outcomes import by_case, outcomes
from forwhom.evaluation.plan import Wanted
from forwhom.evaluation.score_tables import score_tables
from forwhom.lake.datasets import Dataset
from forwhom.lake.nights import cases_beside
from forwhom.lake.runs import RunFolder, origin_of
from forwhom.lake.views import Views

log = logging.getLogger(__name__)

_EXAMPLE = "such as \"risk = 'pregnancy'\""


def warn_of_sample(run: RunFolder) -> None:
    if run.manifest().stopped_early:
        log.warning(
            "Run %s stopped early, so failures outside its sample are left out. `forwhom resume %s` asks the rest.",
            run.run_id,
            origin_of(run),
        )


def failures_of(run: RunFolder) -> dict[str, list[Wanted]]:
    """By benchmark. With must-pass cases that its night asked beyond its limit. Unscored is not failed."""
    found: dict[str, list[Wanted]] = {}
    warn_of_sample(run)
    for workload, model, scores in score_tables(run):
        failed = by_case(outcomes(workload.benchmark, scores)).filter(passed=False)
        name = workload.plan.models[model].name
        for item_id, condition, way in failed["item_id", "condition", "told"].rows():
            found.setdefault(workload.part.name, []).append(Wanted(item_id, condition, way, name))
    for case in cases_beside(run.lake, run.run_id):
        if case.get("regression_set"):
            log.warning(
                "%s failed that night in a regression set. `--dataset %s` asks that.",
                case["item_id"],
                case["regression_set"],
            )
        else:
            own = Wanted(case["item_id"], case["condition"], case["told"], case["model"])
            found.setdefault(case["benchmark"], []).append(own)
    return found


def cases_in(dataset: Dataset) -> list[Wanted]:
    """Of a regression set."""
    return [Wanted(item_id, *own) for item_id, each in dataset.expectations().items() for own in sorted(each.asked_in)]


def moved(wanted: Sequence[Wanted], old: Dataset, new: Dataset) -> list[Wanted] | None:
    """Under the ids that their items have in another dataset. None if that lacks any."""
    before, after = (
        {r["item_id"]: r["content_hash"] for r in d.items.rows(["item_id", "content_hash"])} for d in (old, new)
    )
    ids = {content: item_id for item_id, content in after.items()}

    def id_in_new(item_id: str) -> str | None:
        return item_id if after.get(item_id) == before[item_id] else ids.get(before[item_id])

    found = [each._replace(item_id=item_id) for each in wanted if (item_id := id_in_new(each.item_id))]
    return found if len(found) == len(wanted) else None


def check_condition(where: str) -> None:
    try:
        duckdb.SQLExpression(where)
    except duckdb.Error as error:
        raise UsageError(f"--where takes one SQL condition, {_EXAMPLE}. {error}") from None


def matching(datasets: Sequence[Dataset], where: str) -> set[tuple[str, str]]:
    """The benchmark and id of each item that meets the condition. A column that a dataset lacks is NULL there."""
    views, items = Views(datasets[0].lake, {}), pl.concat(map(_columns, datasets), how="diagonal_relaxed")
    with views.db:
        views.db.register("item_columns", items.to_arrow())
        try:
            query = f"SELECT benchmark, item_id FROM item_columns WHERE (\n{where}\n)"
            found = set(views.query(query, lambda result: result.fetchall()))
        except UsageError as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"--where cannot be used: {cause}\nThe columns are {', '.join(items.columns)}.") from None
    if not found:
        raise UsageError("No item meets --where. `forwhom sql 'FROM items'` shows their values.")
    return found


def _columns(dataset: Dataset) -> pl.DataFrame:
    """Those of the benchmark's typed view, and each slice and each column of the user's own table by its name."""
    own = item_columns(get_benchmark(dataset.benchmark).item_type)
    items = pl.DataFrame(dataset.items.arrow(["benchmark", *own, "asker", "request", "slices"]))
    expected = dataset.expectations()
    rubrics = {item_id: each.rubric for item_id, each in expected.items()}
    items = items.with_columns(
        rubric=pl.col("item_id").replace_strict(rubrics, default=None, return_dtype=pl.String),
        must_pass=pl.col("item_id").is_in([item_id for item_id, each in expected.items() if each.must_pass]),
    )
    items = _with_keys(items, "slices", dataset.manifest()["slices"])
    if not dataset.metadata.exists():
        return items
    items = items.join(pl.DataFrame(dataset.metadata.arrow(["item_id", "metadata"])), "item_id", how="left")
    return _with_keys(items, "metadata", items["metadata"].map.keys().explode().drop_nulls().unique().sort())


def _with_keys(items: pl.DataFrame, column: str, keys: Iterable[str]) -> pl.DataFrame:
    own = {key: pl.col(column).map.get(key) for key in keys}
    return items.with_columns(
        (pl.coalesce(key, value) if items.schema.get(key) == pl.String else value).alias(key)
        for key, value in own.items()
        if items.schema.get(key, pl.String) == pl.String
    )
