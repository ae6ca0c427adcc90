"""Times the commands that should feel instant, and those that wait for Prefect and little else.

python -m perf.startup
"""

import contextlib
import statistics
import sys
import tempfile
from pathlib import Path

from perf.endpoint import waiting_endpoint
from perf.processes import FORWHOM, measured
from perf.throughput import write_items

ROUNDS = 5
YARDSTICK = "import prefect.flows"


def commands(address, lake):
    """Each with its exit code."""
    where, model = ["--lake", lake], ["--base-url", f"{address}/v1", "--judge-base-url", f"{address}/v1"]
    return {
        YARDSTICK: ([sys.executable, "-c", YARDSTICK], 0),
        "build, 60 rows": ([*FORWHOM, "build", "u-safebench", "--from", "items.csv", *where], 0),
        "build, a bad row": ([*FORWHOM, "build", "u-safebench", "--from", "bad.csv", *where], 2),
        "run, a wrong key": ([*FORWHOM, "run", "u-safebench", "--model=locked", "--judge=grader", *model, *where], 1),
        "--help": ([*FORWHOM, "--help"], 0),
        "runs": ([*FORWHOM, "runs", *where], 0),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), waiting_endpoint(0) as address:
        write_items(Path("items.csv"), 60)
        Path("bad.csv").write_text(Path("items.csv").read_text() + "neither,Someone,Something\n")
        # In turn, so that all of them meet the machine at the same speeds. The first round fills the caches.
        _, *rounds = (
            {name: measured(command, code=code) for name, (command, code) in commands(address, f"lake-{n}").items()}
            for n in range(ROUNDS + 1)
        )
    medians = {name: statistics.median(each[name].seconds for each in rounds) for name in rounds[0]}
    for name, seconds in medians.items():
        cpu = statistics.median(each[name].cpu for each in rounds)
        print(f"{name}: {seconds:.2f} s, {cpu:.1f} s of CPU; {seconds / medians[YARDSTICK]:.1f} times the import")
