"""A check that is one file and one setting, and so shows that a new one reaches every output."""

from pathlib import Path

import polars as pl
import pytest

from tests.cases.test_pytest_plugin import run_pytest
from tests.gate.scripted import failing, gate
from tests.nights.conftest import hook, kept_lakes, model, once, pin, suite  # noqa: F401 - fixtures


@pytest.mark.parametrize(("slow", "verdict"), [(5, "passed"), (6, "regressed"), (None, "inconclusive")])
def test_one_call_in_twenty_may_be_slower_than_the_ceiling(slow, verdict):
    calls = pl.DataFrame(
        {"model": "bot", "seconds": [None if slow is None else 1.0 + 9 * (n < slow) for n in range(100)]}
    )
    assert gate(failing(), (60,), 0, calls=lambda: calls, settings={"max_p95_seconds": 2})[0].verdict == verdict


def test_it_appears_in_every_output(cli, suite, pin, endpoint, hook, rows):  # noqa: F811
    suite("limit = 10\nmargin = 1\nmax_p95_seconds = 0.01")
    pin()
    endpoint.delay = 0.02
    printed = cli("nightly", *(f"--output=night.{ending}" for ending in ("md", "xml", "json")), code=3).out
    outputs = [printed, hook.told[0]["text"], Path(printed.rpartition("Report: ")[2].strip()).read_text()]
    outputs += [Path(f"night.{ending}").read_text() for ending in ("md", "xml", "json")]
    outputs += [cli("compare", "nightly", "latest", code=3).out, cli("resume", "latest", code=3).out]
    outputs += [run_pytest("--forwhom-suite", "nightly", code=1)["comparison"].longreprtext]
    assert all("the latency of bot" in each and "the 95th percentile of 10 calls" in each for each in outputs)
    assert rows("SELECT DISTINCT status, threshold FROM findings WHERE \"check\" = 'latency'") == [("regressed", 0.01)]
