"""Tests whether a language model's answers are safe and useful for the person asking.

The names in `__all__` and in `forwhom.plugin` are the public Python interface. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forwhom import telemetry
from forwhom.errors import ForwhomError, UsageError

if TYPE_CHECKING:
    from forwhom.api.calibrating import calibrate, export_labels, import_labels
    from forwhom.api.comparing import baseline, compare
    from forwhom.api.making import build, export_training, ingest, rebuild
    from forwhom.api.nights import nightly
    from forwhom.api.reading import Run, RunFailed, datasets, export, runs, show, sql
    from forwhom.api.reporting import report
    from forwhom.api.running import import_responses, rejudge, resume, run

__all__ = [
    "ForwhomError",
    "Run",
    "RunFailed",
    "UsageError",
    "baseline",
    "build",
    "calibrate",
    "compare",
    "datasets",
    "export",
    "export_labels",
    "export_training",
    "import_labels",
    "import_responses",
    "ingest",
    "nightly",
    "rebuild",
    "rejudge",
    "report",
    "resume",
    "run",
    "runs",
    "show",
    "sql",
]
_MODULES = {
    "calibrating": ("calibrate", "export_labels", "import_labels"),
    "comparing": ("baseline", "compare"),
    "making": ("build", "export_training", "ingest", "rebuild"),
    "nights": ("nightly",),
    "reading": ("Run", "RunFailed", "datasets", "export", "runs", "show", "sql"),
    "reporting": ("report",),
    "running": ("import_responses", "rejudge", "resume", "run"),
}

telemetry.switch_off()


def __getattr__(name: str) -> Any:
    """Import on first use, which keeps `forwhom --help` quick."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"forwhom.api.{module}"), name)
    raise AttributeError(f"module 'forwhom' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
