"""Checking every file of a lake against its record, and that what the files point to is there."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

from forwhom.core.errors import Damaged, UsageError
from forwhom.lake.baselines import describe_baselines
from forwhom.lake.buckets import each_of
from forwhom.lake.checksums import CHECKSUMS, is_recorded
from forwhom.lake.datasets import RETIRED, Dataset, has_lost_its_pointer
from forwhom.lake.files import read_json
from forwhom.lake.index import is_indexed
from forwhom.lake.paths import relative
from forwhom.lake.reindexing import missing_links
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder, datasets_of
from forwhom.lake.units import UNFINISHED_COPY, Unit, units_of


class Problem(TypedDict):
    file: str  # within the lake
    problem: str


class Verified(TypedDict):
    lake: str
    files: int
    unrecorded: int  # of those, the ones that have no record, and were only read to their end
    running: list[str]  # runs that were left out
    problems: list[Problem]


def require_lake(lake: Lake) -> None:
    if not lake.exists():
        raise UsageError(f"There is no lake at {lake.path}: it has no lake.json. Check the path.")


def verify_lake(lake: Lake) -> Verified:
    require_lake(lake)
    every = list(units_of(lake).values())
    running = [
        unit for unit, is_running in zip(every, each_of(lambda u: u.is_running, every), strict=True) if is_running
    ]
    units = [unit for unit in every if unit not in running]
    files = [(unit, name) for unit in units for name in sorted({*unit.files, *unit.record}) if is_recorded(name)]
    faults = each_of(lambda file: file[0].inspect(file[1])[1], files)
    found = dict(_broken_references(lake.frozen(), units))
    found |= {name: fault for (_, name), fault in zip(files, faults, strict=True) if fault}
    found |= {f"{CHECKSUMS}/{u.name}.json": "cannot be read" for u in units if u.recorded_at and not u.record}
    if lake.storage.is_shared and is_indexed(lake) and missing_links(lake):
        found["index/complete.json"] = "marks an index that has gaps. Delete it, and the next run fills them"
    return {
        "lake": str(lake.path),
        "files": len(files),
        "unrecorded": sum(not unit.record and not unit.is_pointer for unit, name in files),
        "running": [unit.id for unit in running],
        "problems": [{"file": name, "problem": problem} for name, problem in sorted(found.items())],
    }


def _broken_references(lake: Lake, units: list[Unit]) -> Iterator[tuple[str, str]]:
    """A file that cannot be read is named by its own check."""
    if (lake.path / UNFINISHED_COPY).exists():
        yield UNFINISHED_COPY, "says that a copy into this lake was cut short. Run it again"
    with suppress(Damaged):
        for pin in (each for each in describe_baselines(lake) if each.current):
            run, name = RunFolder(lake, pin.run_id or ""), f"runs/{pin.run_id}/manifest.json"
            if not run.exists():
                yield name, f"is missing, and the baseline {pin.name} pins its run"
            elif (scored := run.manifest().scored) is not None and scored < (had := pin.scored or 0):
                yield name, f"has {scored:,} scored answers, and had {had:,} when it became the baseline {pin.name}"
    for unit in units:
        with suppress(Damaged, FileNotFoundError, NotADirectoryError):
            needed, parts = list[Dataset](), unit.name.split("/")
            if unit.top == "runs":
                needed += datasets_of(lake, (run := RunFolder(lake, parts[-1])).manifest())
                lost = (path for path in run.lost_files() if not path.is_file())
                yield from ((relative(path, lake.path), "is missing") for path in lost)
            elif unit.is_pointer and (version := read_json(lake.path / unit.name)["version"]) != RETIRED:
                needed.append(Dataset(lake, parts[1], parts[2], version))
            elif unit.top == "datasets" and parts[3:] and has_lost_its_pointer(lake, parts[1], parts[2]):
                yield f"datasets/{parts[1]}/{parts[2]}/current.json", "is missing"
            for path in (path for dataset in needed for path in dataset.lost_files() if not path.is_file()):
                yield relative(path, lake.path), f"is missing, and {unit.name} needs it"
