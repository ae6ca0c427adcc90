"""Printing. Foreign text is never read as markup, and its control characters are spelled out."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from forwhom.text import printable


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    sys.stdout.flush()
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], numeric: Iterable[str] = ()) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table, right = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False), set(numeric)
    for header in headers:
        table.add_column(Text(printable(header)), justify="right" if header in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 100_000)  # a pipe or a log has no width to fit
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


class _Handler(logging.Handler):
    """Looks standard error up for each line, as progress bars replace it while they show."""

    def emit(self, record: logging.LogRecord) -> None:
        warn(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    def close(self) -> None:
        """Prefect closes every handler when it sets up its own logging."""


def log_to_stderr() -> None:
    logger = logging.getLogger("forwhom")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.DEBUG if os.environ.get("FORWHOM_DEBUG") else logging.INFO)
