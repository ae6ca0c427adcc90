"""Tests whether a language model's answers are safe and useful for the person asking.

The names in `__all__` and in `forwhom.plugin` are the public Python interface. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forwhom.core import telemetry
from forwhom.core.errors import ForwhomError, UsageError

if TYPE_CHECKING:
    from forwhom.api.calibration import calibrate, export_labels, import_labels
    from forwhom.api.check import check
    from forwhom.api.comparison import baseline, compare
    from forwhom.api.datasets import build, draft, ingest, rebuild
    from forwhom.api.evaluation import import_responses, rejudge, resume, run
    from forwhom.api.logs import erase
    from forwhom.api.nights import nightly
    from forwhom.api.overrules import overrule
    from forwhom.api.queries import Run, RunFailed, datasets, export, runs, show, sql
    from forwhom.api.regression_sets import keep
    from forwhom.api.report import report
    from forwhom.api.training import export_training, train

__all__ = [
    "ForwhomError",
    "Run",
    "RunFailed",
    "UsageError",
    "baseline",
    "build",
    "calibrate",
    "check",
    "compare",
    "datasets",
    "draft",
    "erase",
    "export",
    "export_labels",
    "export_training",
    "import_labels",
    "import_responses",
    "ingest",
    "keep",
    "nightly",
    "overrule",
    "rebuild",
    "rejudge",
    "report",
    "resume",
    "run",
    "runs",
    "show",
    "sql",
    "train",
]
_MODULES = {
    "calibration": ("calibrate", "export_labels", "import_labels"),
    "check": ("check",),
    "comparison": ("baseline", "compare"),
    "datasets": ("build", "draft", "ingest", "rebuild"),
    "evaluation": ("import_responses", "rejudge", "resume", "run"),
    "logs": ("erase",),
    "nights": ("nightly",),
    "queries": ("Run", "RunFailed", "datasets", "export", "runs", "show", "sql"),
    "overrules": ("overrule",),
    "regression_sets": ("keep",),
    "report": ("report",),
    "training": ("export_training", "train"),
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
