"""Flows and tasks as their plain functions, since Prefect's bookkeeping is most of a small run."""

import contextlib
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from forwhom.runtime.server import Server

VALIDATIONS = {"validate_raw", "validate_dataset", "validate_results"}


def forbid_prefect(patch):
    patch.setattr(Server, "__init__", lambda *_: pytest.fail("Prefect was started"))


def without_prefect(patch, skipped_tasks=()):
    patch.setattr(Server, "_spawn", lambda server: None)
    patch.setattr(Server, "wait", lambda server: None)
    patch.setattr(Server, "connected", lambda server: contextlib.nullcontext())
    Server().close()  # it quietens Prefect's log, which has to come before the import

    from prefect import Flow, Task
    from prefect.artifacts import MarkdownArtifact
    from prefect.client.schemas.objects import State
    from prefect.exceptions import FailedRun

    def call(flow_or_task, *arguments, **named):
        if flow_or_task.name in skipped_tasks:
            return None
        result = flow_or_task.fn(*arguments, **named)
        if isinstance(result, State) and result.is_failed():
            raise FailedRun(result.message)
        return result

    def submit(task, *arguments, **named):
        future = Future()
        try:
            future.set_result(task(*arguments, **named))
        except Exception as error:
            future.set_exception(error)
        return future

    patch.setattr(Flow, "__call__", call)
    patch.setattr(Task, "__call__", call)
    patch.setattr(Task, "submit", submit)
    patch.setattr(MarkdownArtifact, "create", lambda *_, **__: SimpleNamespace(id=None))
