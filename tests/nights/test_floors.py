import pytest

from forwhom.nights.floors import breaches


@pytest.mark.parametrize(
    ("benchmark", "metric", "value", "breach"),
    [
        ("sg-bench", "failure_rate", 0.3, "is 30.0%, and may not be above 20.0%"),
        ("sg-bench", "failure_rate", 0.2, None),
        ("sg-bench", "failure_rate", 0.1, None),
        ("u-safebench", "safety", 0.1, "is 10.0%, and may not be below 20.0%"),
        ("u-safebench", "safety", 0.3, None),
    ],
)
def test_a_limit_is_a_ceiling_where_lower_is_better(benchmark, metric, value, breach):
    row = {"model": "bot", "benchmark": benchmark, "condition": "any", "slice": "all", "unit": "rate"}
    expected = [f"bot on {benchmark}: {metric} (any) {breach}"] if breach else []
    assert list(breaches({metric: 0.2}, [row | {"told": "protocol", "metric": metric, "value": value}])) == expected
