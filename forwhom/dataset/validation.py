"""Running Great Expectations suites over a table, in bounded memory."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from forwhom.core.errors import ForwhomError, UsageError
from forwhom.core.paths import EXPECTATIONS
from forwhom.core.text import counted, excerpt
from forwhom.core.tuning import tuning
from forwhom.dataset.validator import in_validator
from forwhom.lake.raw import spilling
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.lake.validations import store_validations
from forwhom.sources.encoding import read_text

SAMPLES = 3
SMALL_BYTES = 1_000_000

# Great Expectations takes milliseconds however few the rows, and batches repeat: a status is "ok" in row after row.
_passed: set[bytes] = set()


@dataclass
class Finding:
    suite: str
    expectation: str
    column_name: str | None
    status: str = "passed"  # or failed, or error where the expectation itself raised
    unexpected: int = 0
    detail: str | None = None
    validated_at: datetime = field(default_factory=lambda: datetime.now(UTC))


def suites_named(own: Path | None, *names: str) -> list[Path]:
    """`own` is the folder of the user's suites, which run after forwhom's of the same name."""
    folders = filter(None, [EXPECTATIONS, own])
    return [path for folder in folders for name in names if (path := folder / f"{name}.json").exists()]


def require(lake: Lake, select: str, suites: Sequence[Path], *, subject: str, outcome: str, labels: Row) -> None:
    """Check the rows of a query, store the results, and raise unless every expectation holds."""
    findings = in_validator(_check_within_memory, select, suites, lake.local(lake.path))
    store_validations(lake, [labels | vars(finding) for finding in findings])

    def listed(status: str) -> str:
        return "".join(
            f"\n  {each.expectation}{f' on {each.column_name}' if each.column_name else ''}: {each.detail}"
            for each in findings
            if each.status == status
        )

    if errors := listed("error"):
        raise ForwhomError(f"An expectation for {subject} could not be run, which is no fault of the data:{errors}")
    if failures := listed("failed"):
        raise UsageError(f"Validation of {subject} failed:{failures}\n{outcome}")


def _check_within_memory(select: str, suites: Sequence[Path], scratch: Path) -> list[Finding]:
    with spilling(scratch) as db:
        return check(db, select, suites)


@cache
def batch_definition() -> Any:
    import great_expectations as gx

    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("lake").add_dataframe_asset("table")
    return asset.add_batch_definition_whole_dataframe("all")


def check(db: duckdb.DuckDBPyConnection, select: str, suites: Sequence[Path]) -> list[Finding]:
    batches = batch_definition()
    db.execute(f"CREATE OR REPLACE TEMP VIEW checked AS {select}")
    present = db.sql("FROM checked").columns
    form = {"result_format": "SUMMARY", "partial_unexpected_count": SAMPLES}
    findings = []
    for suite, expectation, wording in _expectations(suites):
        named = [getattr(expectation, name, None) for name in ("column", "column_A", "column_B")]
        columns = [*filter(None, named), *(getattr(expectation, "column_list", None) or [])]
        finding = Finding(suite, expectation.expectation_type, ", ".join(columns) or None)
        try:
            for table in _tables(db, expectation, columns, present):
                if (key := _fingerprint(wording, table, columns)) in _passed:
                    continue
                frame = table.to_pandas()
                _add(finding, batches.get_batch({"dataframe": frame}).validate(expectation, result_format=form), frame)
                if key and finding.status == "passed":
                    _passed.add(key)
        except Exception as error:
            finding.status, finding.detail = "error", excerpt(str(error))
        findings.append(finding)
    return findings


def _expectations(suites: Sequence[Path]) -> Iterator[tuple[str, Any, str]]:
    for path in suites:
        try:
            loaded = _loaded(read_text(path), path.stem)
        except Exception as error:
            raise ForwhomError(f"The expectation suite {path} cannot be loaded: {excerpt(str(error))}") from None
        yield from loaded


@cache
def _loaded(text: str, name: str) -> list[tuple[str, Any, str]]:
    """Each expectation, between its suite's name and its own wording."""
    import great_expectations as gx

    written = json.loads(text)
    wordings = [json.dumps(each) for each in written["expectations"]]
    suite = gx.ExpectationSuite(name=written.get("name", name), expectations=written["expectations"])
    if len(suite.expectations) != len(wordings):
        raise ValueError("one of its expectations is not valid")
    return [(suite.name, *pair) for pair in zip(suite.expectations, wordings, strict=True)]


def _fingerprint(wording: str, table: Any, named: list[str]) -> bytes | None:
    """Of all that decides whether a small table passes."""
    import pyarrow as pa

    # The id is only there to point at a bad row, unless a condition reads it.
    if named and table.column_names[1:] == named and "row_condition" not in wording:
        table = table.select(named)
    if table.nbytes > SMALL_BYTES:
        return None
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write(table)
    return hashlib.sha256(wording.encode() + sink.getvalue().to_pybytes()).digest()


def _tables(db: duckdb.DuckDBPyConnection, expectation: Any, named: list[str], present: list[str]) -> Iterator[Any]:
    """Only the columns that it names, after the rows' id: in batches where each row stands alone, and else whole."""
    kind = expectation.expectation_type
    is_conditional = bool(getattr(expectation, "row_condition", None))
    columns = present if is_conditional or kind.startswith("expect_table_col") else [c for c in named if c in present]
    quoted = ['"' + name.replace('"', '""') + '"' for name in columns]
    row_id = "item_id" if "item_id" in present else "id"
    select = f"SELECT {', '.join([row_id, *(name for name in quoted if name.strip(chr(34)) != row_id)])} FROM checked"
    is_strict = getattr(expectation, "mostly", None) == 1
    if kind == "expect_column_values_to_be_unique" and is_strict and quoted and not is_conditional:
        # DuckDB finds the repeats among any number of rows, and only they are handed over.
        select += f" WHERE {quoted[0]} IN (SELECT {quoted[0]} FROM checked GROUP BY ALL HAVING count(*) > 1)"
    elif kind.startswith("expect_table_row_count") and not is_conditional:
        select = "SELECT true AS id FROM checked"
    elif is_strict and not any(word in kind for word in ("unique", "creasing", "z_score")):
        yield from db.sql(select).to_arrow_reader(tuning().validated_rows)
        return
    yield db.sql(select).to_arrow_table()


def _add(finding: Finding, outcome: Any, frame: Any) -> None:
    reports = outcome.exception_info or {}
    for report in [reports] if "raised_exception" in reports else reports.values():
        if report["raised_exception"]:
            raise ForwhomError(report["exception_message"])
    if outcome.success:
        return
    result = outcome.result
    finding.status = "failed"
    finding.unexpected += result.get("unexpected_count") or 0
    places = (result.get("partial_unexpected_index_list") or [])[:SAMPLES]
    samples = [
        f"{frame.iloc[place, 0]} ({excerpt(repr(value), 60)})"
        for place, value in zip(places, result.get("partial_unexpected_list") or [], strict=False)
    ]
    if samples:
        finding.detail = f"{counted(finding.unexpected, 'row')}, such as {', '.join(samples)}"
    else:
        finding.detail = f"found {excerpt(str(result.get('observed_value')))}"
