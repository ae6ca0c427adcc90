"""The process in which Great Expectations runs, so that it takes its seconds to start while a command gets on."""

from collections.abc import Callable
from typing import Any, TypeVar

from forwhom.core.child_process import ChildProcess
from forwhom.core.tuning import tuning

T = TypeVar("T")

_process = ChildProcess(
    "forwhom.dataset.validator_start",
    if_killed="The process that validates data was killed. Memory may have run out.",
)

# These are functions, since Dask pickles whatever a task's code names, and cannot pickle a process.


def start_validator() -> None:
    if tuning().starts_validator_early:
        _process.start()


def stop_validator() -> None:
    _process.close()


def in_validator(function: Callable[..., T], *arguments: Any) -> T:
    return _process.call(function, *arguments)
