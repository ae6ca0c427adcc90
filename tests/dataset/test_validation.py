from pathlib import Path

import polars as pl
import pytest

from forwhom.core.paths import EXPECTATIONS
from forwhom.dataset import validation
from forwhom.dataset.validator import in_validator
from forwhom.lake.views import connect


def problems(suite=EXPECTATIONS / "items.json", **columns):
    pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)).write_parquet("table.parquet")
    return [
        finding
        for finding in validation.check(connect(), "FROM 'table.parquet'", [suite])
        if finding.status != "passed"
    ]


def test_an_empty_table_fails():
    (finding,) = problems(item_id=[], request=[])
    assert (finding.expectation, finding.status) == ("expect_table_row_count_to_be_between", "failed")


def test_batches_hide_neither_a_bad_row_nor_a_duplicate(tune):
    tune(validated_rows=2)
    duplicate, blank = problems(item_id=["a", "b", "c", "d", "a"], request=["x", "x", "x", " ", "x"])
    assert (duplicate.expectation, duplicate.unexpected) == ("expect_column_values_to_be_unique", 2)
    assert blank.detail == "1 row, such as d (' ')"


@pytest.mark.parametrize("kwargs", [{"column": "absent", "regex": "x"}, {"column": "request", "regex": "("}])
def test_an_expectation_that_raises_is_an_error_and_not_bad_data(write, kwargs):
    expectation = {"type": "expect_column_values_to_match_regex", "kwargs": kwargs}
    (finding,) = problems(
        write("own.json", {"name": "own", "expectations": [expectation]}), item_id=["a"], request=["x"]
    )
    assert finding.status == "error"


def test_what_passed_before_vouches_for_no_other_values_suite_or_condition(write):
    def suite(regex, **more):
        kwargs = {"column": "request", "regex": regex, **more}
        return write("own.json", {"expectations": [{"type": "expect_column_values_to_match_regex", "kwargs": kwargs}]})

    assert problems(suite("x"), item_id=["a"], request=["x"]) == []
    for _ in range(2):
        assert problems(suite("x"), item_id=["a"], request=["y"])[0].status == "failed"
    assert problems(suite("y"), item_id=["a"], request=["x"])[0].status == "failed"
    is_b = {"type": "comparison", "column": {"name": "item_id"}, "operator": "==", "parameter": "b"}
    only_b = suite("y", row_condition=is_b)
    assert problems(only_b, item_id=["a"], request=["x"]) == []
    assert problems(only_b, item_id=["b"], request=["x"])[0].status == "failed"


def test_an_expectation_that_needs_scipy_runs_in_the_validator(write):
    """The validator imports SciPy's statistics only once they are used."""

    def status(weights):
        expected = {"column": "kind", "partition_object": {"values": ["a", "b"], "weights": weights}, "threshold": 0.1}
        suite = write(
            "own.json", {"expectations": [{"type": "expect_column_kl_divergence_to_be_less_than", "kwargs": expected}]}
        )
        select = "SELECT range AS id, ['a', 'b'][range % 2 + 1] AS kind FROM range(100)"
        return in_validator(validation._check_within_memory, select, [suite], Path.cwd())[0].status

    assert (status([0.5, 0.5]), status([0.95, 0.05])) == ("passed", "failed")
