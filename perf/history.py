"""A night on a disk with 3 nights before it, and with 365, in turn.

python -m perf.history
"""

import contextlib
import shutil
import statistics
import tempfile
from pathlib import Path

from perf.bucket import ROUNDS, configure
from perf.endpoint import waiting_endpoint
from perf.processes import FORWHOM, measured
from tests.buckets.aging import add_earlier_nights

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), waiting_endpoint(0) as address:
        configure(address)
        for command in ("build u-safebench --from items.csv --name ours", "nightly --pin", "nightly", "nightly"):
            measured([*FORWHOM, *command.split()])
        lakes = {3: "data/lake", 365: shutil.copytree("data/lake", "year")}
        add_earlier_nights(Path("year"), 362)
        # The first round indexes the nights that were added.
        _, *rounds = (
            {nights: measured([*FORWHOM, "nightly", "--lake", lake]).seconds for nights, lake in lakes.items()}
            for _ in range(ROUNDS + 1)
        )
    few, many = (statistics.median(each[nights] for each in rounds) for nights in lakes)
    print(f"{few:.1f} s with 3 nights, {many:.1f} s with 365, {many / few:.2f} times as long")
