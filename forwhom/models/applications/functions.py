"""An application that is a Python function."""

import asyncio
import inspect
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import nullcontext
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.models.applications.steps import OFFERED
from forwhom.models.transcripts.events import Event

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
        raise UsageError(
            f"The function {name} cannot be loaded from {folder}: {excerpt(str(Raised(error)), 300)}"
        ) from None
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
    if not found and any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return {name: name for name in offered}
    return found


class Raised(Exception):
    """The application's own code failed."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(f"{type(error).__name__}: {error}")


class Functions:
    """They run in other threads, which a call that never ends cannot keep the process waiting for."""

    def __init__(self, folder: str, at_once: int | None) -> None:
        # Held by the thread itself, which goes on after a timeout.
        self._folder, self._turn = folder, threading.Semaphore(at_once) if at_once else nullcontext()

    def arguments(self, name: str, call: str, values: dict[str, Any]) -> dict[str, Any]:
        return {parameter: values[value] for parameter, value in parameters_of(load(name, self._folder), call).items()}

    async def call(self, name: str, arguments: dict[str, Any]) -> list[Event]:
        """What it returns, or each thing that it yields."""
        function, called = load(name, self._folder), Future[Any]()

        def run() -> None:
            with self._turn:
                if called.set_running_or_notify_cancel():
                    try:
                        result = function(**arguments)
                        called.set_result(list(result) if isinstance(result, Iterator) else _Returned(result))
                    except BaseException as error:
                        called.set_exception(Raised(error))

        threading.Thread(target=run, daemon=True).start()
        pieces = await asyncio.wrap_future(called)
        if isinstance(pieces, _Returned):
            pieces = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_awaited(pieces.value), _their_loop()))
        return [Event(each if isinstance(each, str) else to_jsonable_python(each, fallback=str)) for each in pieces]


class _Returned(NamedTuple):
    value: Any


async def _awaited(result: Any) -> list[Any]:
    try:
        result = await result if inspect.isawaitable(result) else result
        return [piece async for piece in result] if isinstance(result, AsyncIterator) else [result]
    except BaseException as error:
        raise Raised(error) from None


@cache
def _their_loop() -> asyncio.AbstractEventLoop:
    """One for the whole process, since an application's clients stay tied to the loop in which they were first used."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="application", daemon=True).start()
    return loop
