"""Progress on standard error: bars on a terminal, and plain lines anywhere else."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from forwhom.engine.progress import Stage, Watch

FIRST_LINE_SECONDS, MOST_LINE_SECONDS = 10, 300  # the wait doubles, so that a long run leaves a short log
RATE_WINDOW_SECONDS = 30


class _Meter:
    """The recent rate, since a resumed run replays its first answers at once."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._samples = deque([(time.monotonic(), stage.earlier)])

    def describe(self) -> str:
        stage, moment = self.stage, time.monotonic()
        self._samples.append((moment, stage.done))
        while len(self._samples) > 2 and moment - self._samples[1][0] > RATE_WINDOW_SECONDS:
            self._samples.popleft()
        since, done_then = self._samples[0]
        rate = (stage.done - done_then) / max(moment - since, 0.1)
        left = timedelta(seconds=round((stage.total - stage.done) / rate)) if rate else "?"
        return f"{stage.done:,}/{stage.total:,}  {rate:.1f}/s  {stage.errors:,} errors  {left} left"


@contextmanager
def showing_progress(watch: Watch) -> Iterator[Callable[[], None]]:
    """Yields a function to call often."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.description:8}"), BarColumn(), TextColumn("{task.fields[figures]}"))
    bars = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False)
    meters: dict[str, _Meter] = {}
    tasks: dict[str, TaskID] = {}
    on_terminal = sys.stderr.isatty() and console.is_interactive
    printed_at, wait = time.monotonic(), FIRST_LINE_SECONDS

    def refresh(*, last: bool = False) -> None:
        nonlocal printed_at, wait
        is_due, line = last or time.monotonic() - printed_at > wait, []
        for name, stage in list(watch.stages.items()):
            if name not in meters or meters[name].stage is not stage:  # a night's runs have stages of one name
                meters[name] = _Meter(stage)
            if on_terminal:
                if name not in tasks:
                    bars.start()
                    tasks[name] = bars.add_task(name, figures="")
                figures = meters[name].describe()
                bars.update(tasks[name], total=stage.total, completed=stage.done, figures=figures, refresh=True)
            elif is_due and (last or stage.done < stage.total):
                line.append(f"{name}: {meters[name].describe()}")
        if line:
            print("; ".join(line), file=sys.stderr, flush=True)
            printed_at, wait = time.monotonic(), min(2 * wait, MOST_LINE_SECONDS)

    try:
        yield refresh
        refresh(last=True)
    finally:
        if tasks:
            bars.stop()
