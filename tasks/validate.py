"""Checking raw tables, datasets and results with Great Expectations."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import CHECK_RATES
from forwhom.dataset.drafting import Drafting
from forwhom.dataset.raw_kinds import KINDS
from forwhom.dataset.validation import require, suites_named
from forwhom.dataset.validator import stop_validator
from forwhom.evaluation.state import Evaluation
from forwhom.lake.datasets import Dataset
from forwhom.lake.draft import Draft
from forwhom.lake.parquet import Table
from forwhom.lake.root import Lake
from forwhom.lake.runs import Sharded
from forwhom.lake.tables import ANSWER_NAMES
from forwhom.lake.view_definitions import literal, typed_view
from forwhom.lake.views import scan
from forwhom.synthesis.recipe import Made

MANY_ANSWERS = 1000


@task(cache_policy=NO_CACHE)
def validate_raw(lake: Lake, kind: str, staged: list[Table], batch: Path, expectations: Path | None) -> None:
    outcome = "Nothing was added to the lake."
    # A batch holds only new rows, and may rightly have none. It is the files that must not be empty.
    select = f"FROM {scan(staged)}"
    require(lake, select, suites_named(expectations, "raw"), subject="the rows kept", outcome=outcome, labels={})
    for table in KINDS[kind].stored:
        view = f"raw_{kind if table == 'rows' else table}"
        select = f"FROM {scan([Table(batch / f'{table}.parquet')])}"
        require(lake, select, suites_named(expectations, view), subject=view, outcome=outcome, labels={})


@task(cache_policy=NO_CACHE)
def validate_dataset(draft: Draft, dataset: Dataset, expectations: Path | None, run_id: str | None = None) -> None:
    """A rebuilt dataset, which has a run, is also held to what its recipe promises."""
    view, packaged = typed_view(dataset.benchmark), get_benchmark(dataset.benchmark).folder / "suite.json"
    rebuilt = [view.replace("_items", "_rebuilt")] if run_id else []
    sizes = f"SELECT stratum, count(*) / max(count(*)) OVER () AS balance FROM {scan([draft.items])} GROUP BY stratum"
    require(
        dataset.lake,
        f"FROM {scan([draft.items])} JOIN ({sizes}) USING (stratum)",
        [*suites_named(expectations, "items", view, *rebuilt), *([packaged] if packaged.exists() else [])],
        subject=f"the {dataset.benchmark} dataset {dataset.name!r}",
        outcome="It was not published, and any earlier version stays in use.",
        labels=dataset.key | {"run_id": run_id},
    )


@task(cache_policy=NO_CACHE)
def validate_drafted(work: Drafting, made: Made, scratch: Path, expectations: Path | None) -> None:
    suites, labels = suites_named(expectations, work.SUITE), {"run_id": work.run.run_id, "benchmark": work.BENCHMARK}
    outcome = "The sheet is as it was."
    require(
        work.run.lake, work.to_check(made, scratch), suites, subject="the new cases", outcome=outcome, labels=labels
    )


@task(cache_policy=NO_CACHE)
def validate_results(evaluation: Evaluation, expectations: Path | None) -> None:
    """No figure is made from rows that break these."""
    # By a pattern, since a run from an earlier release has no `told`.
    run, key = evaluation.session.run, f"*COLUMNS('^({'|'.join(ANSWER_NAMES)})$')"
    ranges = f"WHEN metric IN {[*CHECK_RATES]} AND value IN (0, 1) THEN true " + " ".join(
        f"WHEN benchmark = {literal(name)} THEN if(metric IN {[*each.benchmark.score_rules.counts]}::VARCHAR[], "
        "value >= 0, "
        f"value BETWEEN {each.benchmark.score_rules.score_range[0]} AND {each.benchmark.score_rules.score_range[1]})"
        for name, each in evaluation.workloads.items()
    )
    derived: dict[Sharded, str] = {
        "responses": f"md5(json_array({key})) AS key, status IN ('ok', 'refusal') AND text = '' AS blank_answer",
        "scores": f"""md5(json_array({key}, metric)) AS key, CASE {ranges} END AS in_range,
                      value IS NOT NULL AS has_value, status = 'ok' AS is_scored""",
    }
    for table, columns in derived.items():
        if files := [each for each in run.tables(table) if each.row_count()]:
            select, outcome = f"SELECT *, {columns} FROM {scan(files)}", "No figures were made."
            suites, labels = suites_named(expectations, table), {"run_id": run.run_id}
            require(run.lake, select, suites, subject=f"the {table}", outcome=outcome, labels=labels)
    if evaluation.judged.total > MANY_ANSWERS:
        stop_validator()  # aggregating and the report need the room
