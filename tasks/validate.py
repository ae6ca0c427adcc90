"""Checking a draft dataset with Great Expectations."""

import secrets

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.benchmarks.registry import get_benchmark
from forwhom.errors import ForwhomError, UsageError
from forwhom.lake import tables
from forwhom.lake.datasets import Dataset
from forwhom.lake.draft import Draft
from forwhom.lake.files import write_rows
from forwhom.paths import EXPECTATIONS
from forwhom.validation import Finding, check


@task(cache_policy=NO_CACHE)
def validate(draft: Draft, dataset: Dataset) -> None:
    """Store the results, and raise unless every expectation holds."""
    own = get_benchmark(dataset.benchmark).suite
    findings = check(draft.items, [EXPECTATIONS / "items.json", *([own] if own else [])])
    rows = [dataset.key | vars(finding) for finding in findings]
    write_rows(dataset.lake.validations / f"{dataset.version}-{secrets.token_hex(4)}.parquet", tables.VALIDATIONS, rows)

    def listed(status: str) -> str:
        return "".join(f"\n  {_describe(finding)}" for finding in findings if finding.status == status)

    if errors := listed("error"):
        raise ForwhomError(
            f"An expectation for {dataset.benchmark} could not be run, which is no fault of the data:{errors}"
        )
    if failures := listed("failed"):
        raise UsageError(
            f"The {dataset.benchmark} dataset {dataset.name!r} failed validation, and was not published:{failures}\n"
            "Mend the files and build it again. Any earlier version stays in use."
        )


def _describe(finding: Finding) -> str:
    column = f" on {finding.column_name}" if finding.column_name else ""
    return f"{finding.expectation}{column}: {finding.detail}"
