"""An application that is a Python function."""

import asyncio
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.models.applications.replies import Event
from forwhom.models.applications.steps import OFFERED, Step

_given: dict[str, Callable[..., Any]] = {}  # in this process, where a lambda or a notebook's function has no module


def name_of(function: Callable[..., Any]) -> str:
    """The name by which a run records a function that was passed in Python."""
    named = function if hasattr(function, "__qualname__") else type(function)
    name = f"{named.__module__}:{named.__qualname__}"
    _given[name] = function
    return name


def load(name: str, folder: str) -> Callable[..., Any]:
    if name in _given:
        return _given[name]
    if name.startswith("__main__:") or "<" in name:
        raise UsageError(
            f"The function {name} exists only in the program that began the run. Finish the run from that program, "
            "or put the function in a module and start a new run."
        )
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        found: Callable[..., Any] = resolve_name(name)
        inspect.signature(found)
    except Exception as error:
        raise UsageError(f"The function {name} cannot be loaded from {folder}: {_described(error)}") from None
    return found


def parameters_of(function: Callable[..., Any], call: str) -> dict[str, str]:
    """For each of its parameters, the value that it gets. A first one of another name gets the call's main value."""
    offered, found = OFFERED[call], dict[str, str]()
    parameters = inspect.signature(function).parameters
    for place, (name, each) in enumerate(parameters.items()):
        if name in offered:
            found[name] = name
        elif each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            if place or offered[0] in parameters:
                label = getattr(function, "__name__", "function")
                raise UsageError(f"{label}() takes {name!r}, and forwhom can give it only: {', '.join(offered)}.")
            found[name] = offered[0]
    return found


def _described(error: BaseException) -> str:
    return excerpt(f"{type(error).__name__}: {error}", 300)


class Raised(Exception):
    """The application's own code failed."""


class Functions:
    def __init__(self, folder: str, at_once: int) -> None:
        self._folder = folder
        # Spare threads, since one whose call has timed out cannot be ended.
        self._threads = ThreadPoolExecutor(4 * at_once, thread_name_prefix="application")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def arguments(self, name: str, step: Step) -> dict[str, Any]:
        values, function = step.values(), load(name, self._folder)
        return {parameter: values[value] for parameter, value in parameters_of(function, step.name).items()}

    async def call(self, name: str, arguments: dict[str, Any]) -> list[Event]:
        """What it returns, or each thing that it yields."""
        in_thread = partial(asyncio.get_running_loop().run_in_executor, self._threads)
        try:
            result = await in_thread(partial(_called, load(name, self._folder), arguments))
            result = await result if inspect.isawaitable(result) else result
            if isinstance(result, AsyncIterator):
                pieces = [piece async for piece in result]
            else:
                pieces = await in_thread(list, result) if isinstance(result, Iterator) else [result]
        except (Exception, SystemExit) as error:
            raise Raised(f"it raised {_described(error)}") from None
        return [Event(each.model_dump(mode="json") if isinstance(each, BaseModel) else each) for each in pieces]


def _called(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        return function(**arguments)
    except StopIteration as error:  # a future cannot hold it, and the call would never end
        raise RuntimeError("StopIteration") from error
