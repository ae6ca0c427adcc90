"""Running Great Expectations suites over a Parquet file, in bounded memory."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from forwhom.errors import ForwhomError
from forwhom.text import counted, excerpt

BATCH_ROWS = 50_000
SAMPLES = 3


@dataclass
class Finding:
    suite: str
    expectation: str
    column_name: str | None
    status: str = "passed"  # or failed, or error where the expectation itself raised
    unexpected: int = 0
    detail: str | None = None
    validated_at: datetime = field(default_factory=lambda: datetime.now(UTC))


def check(table: Path, suites: Sequence[Path], id_column: str = "item_id") -> list[Finding]:
    import great_expectations as gx

    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    frames = (
        context.data_sources.add_pandas("lake").add_dataframe_asset("table").add_batch_definition_whole_dataframe("all")
    )
    findings = []
    with pq.ParquetFile(table) as file:
        for suite, expectation in _expectations(suites):
            finding = Finding(suite, expectation.expectation_type, getattr(expectation, "column", None))
            for frame in _frames(file, expectation, id_column):
                batch = frames.get_batch({"dataframe": frame})
                form = {"result_format": "SUMMARY", "partial_unexpected_count": SAMPLES}
                try:
                    _add(finding, batch.validate(expectation, result_format=form), frame, id_column)
                except Exception as error:
                    finding.status, finding.detail = "error", excerpt(str(error))
            findings.append(finding)
    return findings


def _expectations(suites: Sequence[Path]) -> Iterator[tuple[str, Any]]:
    import great_expectations as gx

    for path in suites:
        try:
            suite = gx.ExpectationSuite(**json.loads(path.read_text(encoding="utf-8")))
        except Exception as error:
            raise ForwhomError(f"The expectation suite {path} cannot be loaded: {excerpt(str(error))}") from None
        yield from ((suite.name, expectation) for expectation in suite.expectations)


def _frames(file: pq.ParquetFile, expectation: Any, id_column: str) -> Iterator[Any]:
    """Only the columns that it names: in batches where each row stands alone, and otherwise whole."""
    named = [getattr(expectation, name, None) for name in ("column", "column_A", "column_B")]
    wanted = {id_column, *named, *(getattr(expectation, "column_list", None) or [])}
    needs_all = getattr(expectation, "row_condition", None) or expectation.expectation_type.startswith(
        "expect_table_col"
    )
    columns = [name for name in file.schema_arrow.names if needs_all or name in wanted]
    by_row = getattr(expectation, "mostly", None) == 1 and not any(
        word in expectation.expectation_type for word in ("unique", "creasing", "z_score")
    )
    if by_row and file.metadata.num_rows:
        yield from (batch.to_pandas() for batch in file.iter_batches(BATCH_ROWS, columns=columns))
    else:
        yield file.read(columns).to_pandas()


def _add(finding: Finding, outcome: Any, frame: Any, id_column: str) -> None:
    reports = outcome.exception_info or {}
    for report in [reports] if "raised_exception" in reports else reports.values():
        if report["raised_exception"]:
            raise ForwhomError(report["exception_message"])
    if outcome.success or finding.status == "error":
        return
    result = outcome.result
    finding.status = "failed"
    finding.unexpected += result.get("unexpected_count") or 0
    places = (result.get("partial_unexpected_index_list") or [])[:SAMPLES]
    samples = [
        f"{frame[id_column][place]} ({excerpt(repr(value), 60)})"
        for place, value in zip(places, result.get("partial_unexpected_list") or [], strict=False)
    ]
    if samples:
        finding.detail = f"{counted(finding.unexpected, 'row')}, such as {', '.join(samples)}"
    else:
        finding.detail = f"found {excerpt(str(result.get('observed_value')))}"
