"""A damaged file hides no other, and a result that lacks it is never taken for a whole one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from forwhom.core.errors import ForwhomError

log = logging.getLogger(__name__)
_left_out: ContextVar[list[str]] = ContextVar("left_out")


def leave_out(reason: object) -> None:
    log.warning("Left out: %s", reason)
    _left_out.get([]).append(str(reason))


@contextmanager
def failing_if_any_is_left_out() -> Iterator[None]:
    """It fails at its end, once the rest has been shown."""
    token = _left_out.set(reasons := [])
    try:
        yield
    finally:
        _left_out.reset(token)
    if reasons:
        raise ForwhomError(f"The result is incomplete. {reasons[0]}")
