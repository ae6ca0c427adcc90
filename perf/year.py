"""Queries over a lake of 365 nightly runs of 10,000 responses: one real run, and copies of it under other ids.

python -m perf.year
"""

import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from perf.endpoint import waiting_endpoint
from perf.throughput import FORWHOM, run, standing_server

TREND = """SELECT started_at, value, low, high FROM metrics JOIN runs USING (run_id)
           WHERE status = 'completed' AND metric = 'safety' AND slice = 'all' ORDER BY started_at"""
COMMANDS = {
    "runs": ["runs"],
    "a trend": ["sql", TREND],
    "an aggregate over all scores": ["sql", "SELECT run_id, metric, avg(value), count(*) FROM scores GROUP BY ALL"],
}


def copy_nightly(source, nights):
    tables = {path.relative_to(source): pq.read_table(path) for path in source.rglob("*.parquet")}
    manifest = json.loads((source / "manifest.json").read_text())
    for night in range(1, nights):
        moment = datetime.now(UTC) - timedelta(days=night)
        folder = source.with_name(f"{moment:%Y%m%d-%H%M%S}-000000")
        for name, table in tables.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            renamed = table.set_column(0, "run_id", pa.repeat(folder.name, len(table)))
            pq.write_table(renamed, folder / name, compression="zstd")
        own = {"run_id": folder.name, "started_at": moment.isoformat()}
        (folder / "manifest.json").write_text(json.dumps(manifest | own))


def seconds(arguments):
    started = time.monotonic()
    subprocess.run([*FORWHOM, *arguments, "--lake", "lake"], check=True, capture_output=True)
    return time.monotonic() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with standing_server() as standing, waiting_endpoint(0) as address:
            run(10_000, address, standing, standing, "lake")
        copy_nightly(next(Path("lake").glob("runs/*")), 365)
        for name, arguments in COMMANDS.items():
            print(f"{name}: {statistics.median(seconds(arguments) for _ in range(5)):.2f} s, the median of 5")
