"""A lake with a long past: its last night, with its runs and comparison, copied to earlier dates."""

import json
import re
import shutil
from datetime import datetime, timedelta

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00")


def add_earlier_nights(lake, nights, days_apart=1):
    last = max(lake.glob("nights/*.json"), key=lambda path: json.loads(path.read_text())["started_at"])
    night = json.loads(last.read_text())
    since = night["night_id"].rpartition("-")[0]
    runs = [
        path.parent
        for path in lake.glob("runs/*/manifest.json")
        if json.loads(path.read_text())["started_at"] > night["started_at"]
    ]
    checks = [p for p in lake.glob("validations/*") if pl.read_parquet(p)["run_id"][0] in [run.name for run in runs]]
    units = [last, *runs, lake / "comparisons" / night["comparison_id"], *checks]
    ids = [unit.stem for unit in units if unit not in checks]
    assert min(ids) >= since
    for number in range(1, nights + 1):
        back = timedelta(days=number * days_apart)
        renamed = {each: f"{datetime.fromisoformat(each[:8]) - back:%Y%m%d}{each[8:]}" for each in ids}
        renamed |= {path.stem: f"{number:04}{path.stem[4:]}" for path in checks}
        for source in (path for unit in units for path in [unit, *unit.rglob("*")] if path.is_file()):
            (target := lake / _renamed(str(source.relative_to(lake)), renamed)).parent.mkdir(
                parents=True, exist_ok=True
            )
            _copy(source, target, renamed, back)


def _renamed(text, renamed):
    return re.sub("|".join(renamed), lambda found: renamed[found[0]], text)


def _copy(source, target, renamed, back):
    if source.suffix == ".json":
        text = _renamed(source.read_text(), renamed)
        target.write_text(_TIME.sub(lambda found: (datetime.fromisoformat(found[0]) - back).isoformat(), text))
    elif source.suffix == ".parquet":
        table = pq.read_table(source)
        for place, name in enumerate(table.column_names):
            if name in ("run_id", "new_run_id", "comparison_id") and len(table) and table[name][0].as_py() in renamed:
                table = table.set_column(place, name, pa.repeat(renamed[table[name][0].as_py()], len(table)))
        pq.write_table(table, target, compression="zstd")
    elif source.suffix != ".html":
        shutil.copy(source, target)
