"""Tests whether a language model's answers are safe and useful for the person asking.

The names in `__all__` and in `forwhom.plugin` are the public Python interface. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forwhom import telemetry
from forwhom.errors import ForwhomError, UsageError

if TYPE_CHECKING:
    from forwhom.api.comparing import baseline, compare
    from forwhom.api.making import build, ingest, rebuild
    from forwhom.api.reading import Run, RunFailed, datasets, export, runs, show, sql
    from forwhom.api.running import import_responses, rejudge, resume, run

__all__ = [
    "ForwhomError",
    "Run",
    "RunFailed",
    "UsageError",
    "baseline",
    "build",
    "compare",
    "datasets",
    "export",
    "import_responses",
    "ingest",
    "rebuild",
    "rejudge",
    "resume",
    "run",
    "runs",
    "show",
    "sql",
]
# Searched in this order, the lightest to import first.
_MODULES = ("reading", "comparing", "running", "making")

telemetry.switch_off()


def __getattr__(name: str) -> Any:
    """Import on first use, which keeps `forwhom --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'forwhom' has no attribute {name!r}")
    modules = (import_module(f"forwhom.api.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
