"""The errors that a user is meant to read. Each message gives the cause and the next step."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class ForwhomError(Exception):
    """The work could not be done."""

    exit_code = 1


class UsageError(ForwhomError):
    """A flag, a setting or an input file is wrong, so trying again unchanged cannot help."""

    exit_code = 2


class Damaged(ForwhomError):
    """A stored file is missing or cannot be understood. Only this may be left out with a warning."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among the known ones."""
    names = list(known)
    close = get_close_matches(name, names, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    choices = f" Choose from: {', '.join(names)}." if names else " There are none."
    return UsageError(f"Unknown {kind} {name!r}.{guess}{choices}")


def explain(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Stopped by a signal."
    if isinstance(error, ForwhomError):
        return str(error)
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        return f"The disk is full{f' at {error.filename}' if error.filename else ''}. Free some space."
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return f"Unexpected {type(error).__name__}: {error}. FORWHOM_DEBUG=1 shows where it happened."
