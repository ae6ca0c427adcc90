"""Printing. Foreign text is never read as markup, and its control characters are spelled out."""

import json
import logging
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from forwhom.core.text import excerpt, printable


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    sys.stdout.flush()
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_notes(notes: Iterable[str], but: Collection[str] = ()) -> None:
    if lines := [f"- {note}" for note in notes if note not in but]:
        say("\n" + "\n".join(lines))


def first_few(lines: Sequence[str], most: int | None) -> list[str]:
    """In `most` lines, the last of which may count the rest."""
    if most is None or len(lines) <= most:
        return [*lines]
    return [*lines[: most - 1], f"And {len(lines) - most + 1:,} more, with --details."]


def print_labelled(lines: Mapping[str, str | None]) -> None:
    for label, text in lines.items():
        if text:
            say(f"  {label}: {excerpt(text)}")


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[str]],
    numeric: Collection[str] = (),
    *,
    keep_whole: Collection[str] = (),
    spare: Collection[str] = (),
) -> None:
    """On a terminal too narrow for it, `spare` columns go, and those that are not `keep_whole` or numeric fold.

    A table with no rows is not printed.
    """
    if not (rows := list(rows)):
        return
    from rich.console import Console, JustifyMethod
    from rich.table import Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else 100_000)  # a pipe or a log has no width to fit
    cells = [[printable(cell) for cell in row] for row in (headers, *rows)]
    fits = sum(max(map(len, column)) + 2 for column in zip(*cells, strict=True)) - 2 <= console.width
    shown = [place for place, header in enumerate(headers) if fits or header not in spare]
    table = Table(box=None, pad_edge=False, header_style="bold underline")
    for place in shown:
        justify: JustifyMethod = "right" if headers[place] in numeric else "left"
        no_wrap = headers[place] in (*numeric, *keep_whole)
        table.add_column(Text(cells[0][place]), justify=justify, overflow="fold", no_wrap=no_wrap)
    for row in cells[1:]:
        table.add_row(*(Text(row[place]) for place in shown))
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
