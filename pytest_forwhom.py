"""forwhom's flags for pytest.

pytest loads this in every project that has forwhom installed. So it stands outside the package, and imports the package
only when a flag asks for it.
"""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("forwhom").addoption
    add("--forwhom-suite", action="append", default=[], metavar="NAME", help="Run this suite as tests. Repeats.")
    add("--forwhom-set", action="append", default=[], metavar="NAME", help="Run only this regression set. Repeats.")
    add("--forwhom-config", metavar="FILE", help="The settings file. Default: forwhom.toml.")
    add("--forwhom-lake", metavar="DIR|URL", help="Where results are kept. Default: data/lake.")


def _is_asked_for(config: pytest.Config) -> bool:
    return bool(config.option.forwhom_suite or config.option.forwhom_set)


def pytest_configure(config: pytest.Config) -> None:
    if _is_asked_for(config):
        config.addinivalue_line("markers", "forwhom: a must-pass case or a gated figure")
        if getattr(config.option, "numprocesses", None):
            raise pytest.UsageError("forwhom: each xdist worker would pay for the same calls. Add -n 0.")


@pytest.hookimpl(tryfirst=True)  # before -k and -m choose among the tests
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    if _is_asked_for(config):
        from forwhom.pytest_plugin import collect

        items += collect(session)
