"""The tests that `pytest --forwhom-suite` and `--forwhom-set` collect. `pytest_forwhom.py` loads this when asked."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from forwhom.api.suite_tests import Outcome, SuiteTests, Test
from forwhom.core.errors import ForwhomError


class SuiteCollector(pytest.Collector):
    def __init__(self, *, suite: SuiteTests, **named: Any) -> None:
        super().__init__(**named)
        self.suite = suite

    def collect(self) -> Iterator["SuiteItem"]:
        return (SuiteItem.from_parent(self, name=test.name, test=test) for test in self.suite.tests())

    @cached_property
    def problem(self) -> str | None:
        """Asks the models once, for all the tests that were selected."""
        try:
            self.suite.ask(
                [item.test for item in self.session.items if isinstance(item, SuiteItem) and item.parent is self]
            )
        except ForwhomError as error:
            return str(error)
        except Exception as error:  # or each test would pay for the calls again
            return f"Unexpected {error!r}"
        return None


class SuiteItem(pytest.Item):
    parent: SuiteCollector

    def __init__(self, *, test: Test, **named: Any) -> None:
        super().__init__(**named)
        self.test = test
        self.add_marker("forwhom")

    def runtest(self) -> None:
        try:
            outcome = Outcome(self.parent.problem) if self.parent.problem else self.parent.suite.outcome(self.test)
        except ForwhomError as error:
            outcome = Outcome(str(error))
        if outcome.failure:
            pytest.fail(outcome.failure, pytrace=False)
        if outcome.skipped:
            pytest.skip(outcome.skipped)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def collect(session: pytest.Session) -> Iterator[pytest.Item]:
    option = session.config.option
    try:
        chosen = [
            SuiteTests(name, option.forwhom_set, option.forwhom_lake, option.forwhom_config)
            for name in option.forwhom_suite or [None]
        ]
    except ForwhomError as error:
        raise pytest.UsageError(f"forwhom: {error}") from None
    for suite in chosen:
        yield from session.genitems(
            SuiteCollector.from_parent(session, name=suite.name, nodeid=f"forwhom::{suite.name}", suite=suite)
        )
