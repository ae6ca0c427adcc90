"""a regression set's cases ─ validate ─ publish"""

from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path

from prefect import flow

from forwhom.benchmarks.items import item_columns
from forwhom.benchmarks.registry import get_benchmark
from forwhom.dataset.build_plan import provenance
from forwhom.dataset.regression_sets import RegressionSet
from forwhom.lake.datasets import MUST_PASS, REGRESSION_SET, RUBRIC, regression_sets, retire
from forwhom.lake.draft import place_of, write_draft
from forwhom.lake.root import Lake
from forwhom.tasks.load import publish
from forwhom.tasks.validate import validate_dataset

# A flow's parameters are stored by the Prefect server, and the cases hold scenario text.
_cases: ContextVar[RegressionSet] = ContextVar("cases")
_DETAILS = {"origin": REGRESSION_SET, "licences": [], "columns": {RUBRIC: [RUBRIC], MUST_PASS: [MUST_PASS]}}


@flow(name="forwhom-keep", flow_run_name="keep-{name}", persist_result=False)
def keep_flow(lake_path: str, name: str, expectations: Path | None) -> None:
    """Each benchmark's cases are a dataset. None is published unless all are valid."""
    lake, cases, ready = Lake.open(lake_path), _cases.get(), []
    with ExitStack() as folders:
        for benchmark in cases.benchmarks:
            columns = item_columns(get_benchmark(benchmark).item_type)
            draft = write_draft(folders.enter_context(lake.scratch()), columns, cases.rows(benchmark))
            ready.append((draft, place_of(draft, lake, benchmark, name)))
            validate_dataset(*ready[-1], expectations)
        for draft, dataset in ready:
            publish(draft, dataset, _DETAILS | provenance([]))
    for dataset in regression_sets(lake, name):
        if dataset.benchmark not in cases.benchmarks:
            retire(dataset)


def keep(lake: Lake, name: str, cases: RegressionSet, expectations: Path | None) -> None:
    token = _cases.set(cases)
    try:
        keep_flow(str(lake.path), name, expectations)
    finally:
        _cases.reset(token)
