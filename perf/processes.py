"""Timing a command, and the memory of all its processes."""

import contextlib
import os
import sys
import tempfile
import time
from typing import NamedTuple

import psutil

FORWHOM = [sys.executable, "-m", "forwhom"]


class Measured(NamedTuple):
    started: float  # by time.monotonic
    seconds: float
    cpu: float
    peak: float  # megabytes, of the sum of resident memory
    peaks: dict  # of each process

    def __str__(self):
        each = ", ".join(f"{name} {size:.0f}" for name, size in self.peaks.items())
        return f"{self.seconds:.1f} s, {self.cpu:.1f} s of CPU, {self.peak:.0f} MB ({each})"


def measured(command, environment=None, code=0):
    started, cpu, peak, peaks = time.monotonic(), {}, 0, {}
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(command, env=os.environ | (environment or {}), stdout=log, stderr=log)
        family, seen = [process], 0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with contextlib.suppress(psutil.Error):
                if (seen := seen + 1) % 5 == 0:  # finding children reads all of /proc
                    family = [process, *process.children(recursive=True)]
                sizes = {each: each.memory_info().rss / 1e6 for each in family}
                cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
                peak = max(peak, sum(sizes.values()))
                peaks |= {(name := _role(each)): max(size, peaks.get(name, 0)) for each, size in sizes.items()}
            time.sleep(0.05)
        seconds = time.monotonic() - started
        log.seek(0)
        assert os.waitstatus_to_exitcode(ended[1]) == code, log.read().decode()[-2000:]
    return Measured(started, seconds, sum(cpu.values()), peak, peaks)


def _role(process):
    roles = {"private_server": "Prefect's server", "validator_start": "Great Expectations", "child_process": "a reader"}
    return next((role for word, role in roles.items() if word in " ".join(process.cmdline())), "the command")
