"""Copying a lake, unit by unit. Each file is read back, and a unit counts at its new place once it is whole."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from forwhom.core.errors import ForwhomError, UsageError
from forwhom.lake.buckets import each_of
from forwhom.lake.call_cache import forget_verdicts, mark_as_copy
from forwhom.lake.checksums import Checksum, Record, checksum_of, is_recorded, record_path
from forwhom.lake.files import write_json
from forwhom.lake.index import completion_marker
from forwhom.lake.nights import stored_drifts
from forwhom.lake.paths import as_stored_now, writing
from forwhom.lake.reindexing import reindex
from forwhom.lake.root import Lake
from forwhom.lake.units import Unit, units_of
from forwhom.lake.verifying import Problem, require_lake

Copied = TypedDict(
    "Copied",
    {
        "from": str,
        "to": str,
        "copied": int,  # files
        "bytes": int,
        "unchanged": int,  # files that were there already, and were read to make sure
        "kept": list[str],  # units that are newer at the destination
        "running": list[str],  # runs that were left out
        "problems": list[Problem],  # the source's files that were left out
    },
)


@dataclass
class _Outcome:
    copied: list[int] = field(default_factory=list)  # sizes
    unchanged: int = 0
    problems: list[Problem] = field(default_factory=list)
    is_kept: bool = False
    is_running: bool = False


def check_places(source: Lake, target: Lake) -> None:
    require_lake(source)
    first, second = (f"{path.resolve() if isinstance(path, Path) else path}/" for path in (source.path, target.path))
    if first.startswith(second) or second.startswith(first):
        raise UsageError(f"{source.path} and {target.path} are one place, or one holds the other. Choose another TO.")


def copy_lake(source: Lake, target: Lake) -> Copied:
    """Into a lake that exists. What only that one has stays."""
    there, drifts = units_of(target), stored_drifts(target)
    units = [unit for unit in units_of(source).values() if _is_published(unit)]
    completion_marker(target).unlink(missing_ok=True)  # so that readers look at every record, until all are linked
    outcomes: dict[str, _Outcome] = {}
    for turn in range(3):
        own = [unit for unit in units if _turn_of(unit) == turn]
        ended = each_of(lambda unit: _copy(unit, there.get(unit.name) or Unit(target, unit.name)), own)
        outcomes |= zip((unit.name for unit in own), ended, strict=True)
    if target.is_in_bucket:
        reindex(target)
    else:
        mark_as_copy(target)
    if stored_drifts(target) != drifts:
        forget_verdicts(target, ["judge-"])
    sizes = [size for outcome in outcomes.values() for size in outcome.copied]
    return {
        "from": str(source.path),
        "to": str(target.path),
        "copied": len(sizes),
        "bytes": sum(sizes),
        "unchanged": sum(outcome.unchanged for outcome in outcomes.values()),
        "kept": [name for name, outcome in outcomes.items() if outcome.is_kept],
        "running": [name.partition("/")[2] for name, outcome in outcomes.items() if outcome.is_running],
        "problems": [problem for outcome in outcomes.values() for problem in outcome.problems],
    }


def _is_published(unit: Unit) -> bool:
    """An upload that was never finished would count on a disk."""
    is_upload = unit.lake.is_in_bucket and unit.top in ("datasets", "raw") and not unit.record
    return unit.marker in unit.files or not is_upload


def _turn_of(unit: Unit) -> int:
    """What points to other units follows them."""
    return 2 if unit.top == "baselines" else int(unit.top == "nights" or unit.name.endswith("/current.json"))


def _copy(unit: Unit, there: Unit) -> _Outcome:
    if unit.is_running or (there.files and there.is_running):
        return _Outcome(is_running=True)
    inspected = {name: there.inspect(name) for name in {*there.files, *there.record}}
    present = {name: checksum for name, (checksum, _) in inspected.items() if checksum}
    outcome, wanted, stale = _Outcome(), Record(), list[str]()
    for name in sorted({*unit.files, *unit.record}, key=lambda each: (each == unit.marker, each)):
        if name in present and present[name] == (unit.record.get(name) or unit.inspect(name)[0]):
            wanted[name] = present[name]
            outcome.unchanged += 1
        else:
            stale.append(name)
    if stale and not any(fault for _, fault in inspected.values()) and _is_newer(there, unit, stale):
        return _Outcome(is_kept=True)

    record = record_path(there.lake.path, unit.name)
    if stale and there.recorded_at:
        record.unlink(missing_ok=True)
    for name in stale:
        checksum, fault = _transfer(unit, name, there.lake)
        if fault:
            outcome.problems.append({"file": name, "problem": fault})
        elif checksum:
            wanted[name] = checksum
            outcome.copied.append(checksum["size"])
    for name in present.keys() - unit.files.keys() - unit.record.keys():
        if stale and name.split("/")[2:3] not in (["calls"], ["journal"], ["batches"]):  # those are paid for
            (there.lake.path / name).unlink(missing_ok=True)
        elif not stale and there.record and name not in there.record:
            continue  # so that `verify` still names it
        else:
            wanted[name] = present[name]
    # A file that was left out stays in the record, so that the copy is known to lack it.
    listed = {name: checksum for name, checksum in (unit.record | wanted).items() if is_recorded(name)}
    is_complete = bool(unit.record) or not outcome.problems
    if listed and is_complete and (stale or not there.record) and not unit.name.endswith("/current.json"):
        write_json(record, listed)
    return outcome


def _is_newer(there: Unit, unit: Unit, stale: list[str]) -> bool:
    """An update that was cut short has no record and still its old marker, and so is never taken for newer."""
    has_other_marker = unit.marker in stale and unit.marker in there.files
    changed_at = there.recorded_at or (there.files[unit.marker].modified if has_other_marker else 0)
    return changed_at > max((stored.modified for stored in unit.files.values()), default=0)


def _transfer(unit: Unit, name: str, target: Lake) -> tuple[Checksum | None, str | None]:
    """Its checksum, or why it was left out."""
    if name not in unit.files:
        return None, "is missing"
    with as_stored_now(unit.lake.path / name) as file:
        if fault := unit.fault_in(name, file, checksum := checksum_of(file)):
            return None, fault
        with writing(target.path / name) as scratch:
            shutil.copyfile(file, scratch)
    with as_stored_now(target.path / name) as stored:
        if checksum_of(stored) != checksum:
            (target.path / name).unlink()
            raise ForwhomError(f"{target.path / name} did not read back as it was written. Run the copy again.")
    return checksum, None
