"""A damaged file hides no other, and a result that lacks it is never taken for a whole one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)
_left_out: ContextVar[list[str]] = ContextVar("left_out")


def leave_out(reason: object) -> None:
    log.warning("Left out: %s", reason)
    _left_out.get([]).append(str(reason))


@contextmanager
def noting_losses() -> Iterator[list[str]]:
    """Yields the reasons for what is left out within it."""
    reasons: list[str] = []
    token = _left_out.set(reasons)
    try:
        yield reasons
    finally:
        _left_out.reset(token)
