"""Copying a lake, unit by unit. All is compared first, each file is read back, and a unit counts once it is whole."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from forwhom.core.errors import Damaged, ForwhomError, UsageError
from forwhom.lake.baselines import current_baselines
from forwhom.lake.buckets import each_of
from forwhom.lake.call_cache import forget_verdicts, mark_as_copy
from forwhom.lake.checksums import Checksum, Checksums, checksum_of, is_recorded, record_path
from forwhom.lake.datasets import versions_before
from forwhom.lake.files import read_json, write_json
from forwhom.lake.index import completion_marker
from forwhom.lake.nights import stored_drifts
from forwhom.lake.paths import writing
from forwhom.lake.precedence import Later, clashing_decisions, later_of
from forwhom.lake.reindexing import reindex
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.lake.sharing import share_salts
from forwhom.lake.units import UNFINISHED_COPY, Unit, units_of
from forwhom.lake.verifying import Problem, require_lake

Copied = TypedDict(
    "Copied",
    {
        "from": str,
        "to": str,
        "copied": int,  # files
        "bytes": int,
        "unchanged": int,  # files that were there already, and were read to make sure
        "kept": list[str],  # units of which the destination has a later state
        "running": list[str],  # runs and nights that were left out
        "clashes": list[str],  # what both lakes have changed
        "baselines": dict[str, list[str | None]],  # those that have moved, with their runs before and after
        "problems": list[Problem],  # files that were left out, or that could not be mended
    },
)


@dataclass
class _Step:
    """What is to become of one unit, and then what did."""

    unit: Unit
    there: Unit
    later: Later | None = Later.SOURCE  # None for a unit that is running
    present: Checksums = field(default_factory=dict)
    stale: list[str] = field(default_factory=list)  # the files to transfer
    unchanged: int = 0
    copied: list[int] = field(default_factory=list)  # sizes
    problems: list[Problem] = field(default_factory=list)


class LakeCopy:
    """Comparing the two lakes writes nothing. What only the target has stays."""

    def __init__(self, source: Lake, target: Lake) -> None:
        require_lake(source)
        first, second = (
            f"{path.resolve() if isinstance(path, Path) else path}/" for path in (source.path, target.path)
        )
        if first.startswith(second) or second.startswith(first):
            raise UsageError(
                f"{source.path} and {target.path} are one place, or one holds the other. Choose another TO."
            )
        self._source, self._target = source, target
        ours, theirs = {n: unit for n, unit in units_of(source).items() if unit.is_published}, units_of(target)
        self._steps = each_of(
            lambda unit: _compared(unit, theirs.get(unit.name) or Unit(target, unit.name)), ours.values()
        )
        said, held_back = clashing_decisions(ours, theirs)
        self.clashes = [*(_clash_of(each) for each in self._steps if each.later is Later.BOTH), *said]
        self._steps = [each for each in self._steps if each.later is not Later.BOTH and each.unit.name not in held_back]
        self._left_out: list[Problem] = [
            {"file": name, "problem": f"was left out for a clash, and so were {others:,} more of its entries"}
            for name, others in held_back.items()
            if others
        ]
        self._baselines = _baselines_of(target)

    def prepare(self) -> None:
        """Make the target a lake, in which the source's ids can be looked up."""
        self._target.create()
        share_salts(self._source, self._target)

    def run(self) -> None:
        """It leaves out what clashes."""
        target, drifts = self._target, stored_drifts(self._target)
        completion_marker(target).unlink(missing_ok=True)  # so that readers look at every record, until all are linked
        write_json(unfinished := target.path / UNFINISHED_COPY, {"from": str(self._source.path)})
        for turn in range(3):
            each_of(self._take, [step for step in self._steps if _turn_of(step.unit) == turn])
        reindex(target)
        if not target.storage.is_shared:
            mark_as_copy(target)
        unfinished.unlink()
        if stored_drifts(target) != drifts:
            forget_verdicts(target, ["judge-"])

    def _take(self, step: _Step) -> None:
        if step.later is Later.TARGET:
            _transfer_all(step)
        elif step.later and not (step.stale and step.unit.top == "baselines" and self._waits_for_its_run(step)):
            _replace(step)

    def _waits_for_its_run(self, step: _Step) -> bool:
        """A pin of a run that was left out would take the target's baseline away."""
        if step.unit.inspect(step.unit.name)[1]:
            return False  # it is named as damaged
        pin = read_json(self._source.path / step.unit.name)
        here, there = (RunFolder(lake, pin["run_id"] or "-").exists() for lake in (self._source, self._target))
        if here and not there:
            step.problems.append({"file": step.unit.name, "problem": "pins a run that was left out"})
        return here and not there

    def outcome(self) -> Copied:
        sizes = [size for step in self._steps for size in step.copied]
        before, after = self._baselines, _baselines_of(self._target)
        return {
            "from": str(self._source.path),
            "to": str(self._target.path),
            "copied": len(sizes),
            "bytes": sum(sizes),
            "unchanged": sum(step.unchanged for step in self._steps),
            "kept": [step.unit.name for step in self._steps if step.later is Later.TARGET],
            "running": [step.unit.id for step in self._steps if step.later is None],
            "clashes": self.clashes,
            "baselines": {n: [before.get(n), after.get(n)] for n in before | after if before.get(n) != after.get(n)},
            "problems": [*self._left_out, *(problem for step in self._steps for problem in step.problems)],
        }


def _baselines_of(lake: Lake) -> dict[str, str]:
    with suppress(Damaged):  # which is named when it is copied or verified
        return current_baselines(lake)
    return {}


def _clash_of(step: _Step) -> str:
    if not step.unit.is_pointer:
        return f"{step.unit.name} has changed in both"
    _, benchmark, name = step.unit.dataset
    here, there = (["unknown", *versions_before(*each.dataset)][-1] for each in (step.unit, step.there))
    return f"the dataset {name} of {benchmark} is at version {here} in FROM and {there} in TO"


def _turn_of(unit: Unit) -> int:
    """What points to other units follows them."""
    return 2 if unit.top == "baselines" else int(unit.top == "nights" or unit.is_pointer)


def _compared(unit: Unit, there: Unit) -> _Step:
    if unit.is_running or (there.files and there.is_running):
        return _Step(unit, there, later=None)
    inspected = {name: there.inspect(name) for name in {*there.files, *there.record}}
    present = {name: checksum for name, (checksum, _) in inspected.items() if checksum}
    names = sorted({*unit.files, *unit.record}, key=lambda each: (each == unit.marker, each))
    stale = [n for n in names if n not in present or present[n] != (unit.record.get(n) or unit.inspect(n)[0])]
    step = _Step(unit, there, Later.SOURCE, present, stale, unchanged=len(names) - len(stale))
    if not (stale and (inspected or unit.is_pointer)) or (unit.record and unit.record == there.record):
        return step
    own = {name: unit.inspect(name) for name in unit.files}
    faulty = {name for name, (_, fault) in inspected.items() if fault and (name in there.record or not there.record)}
    mending = [name for name in faulty if name in there.record and own.get(name) == (there.record[name], None)]
    ours = {name: unit.lake.path / name for name, (_, fault) in own.items() if not fault}
    theirs = {name: there.lake.path / name for name, (_, fault) in inspected.items() if not fault}
    theirs |= {name: ours[name] for name in mending}
    lost = sorted(faulty - {*mending})
    step.later = later_of(unit, there, ours, theirs, is_target_whole=not lost and there.marker in theirs)
    if step.later is Later.SOURCE and there.marker in theirs and len(ours) < len(names):
        step.later = Later.TARGET  # a damaged state never replaces a sound one
        step.problems += [
            {"file": n, "problem": own.get(n, (None, "is missing"))[1] or ""} for n in names if n not in ours
        ]
    if step.later is Later.TARGET:
        step.stale = mending
        step.problems += [{"file": name, "problem": "is damaged in TO, and FROM has no copy of it"} for name in lost]
    return step


def _transfer_all(step: _Step) -> Checksums:
    transferred = Checksums()
    for name in step.stale:
        checksum, fault = _transfer(step.unit, name, step.there.lake)
        if fault:
            step.problems.append({"file": name, "problem": fault})
        elif checksum:
            transferred[name] = checksum
            step.copied.append(checksum["size"])
    return transferred


def _replace(step: _Step) -> None:
    unit, there, stale = step.unit, step.there, step.stale
    record, extra = (
        record_path(there.lake.path, unit.name),
        step.present.keys() - unit.files.keys() - unit.record.keys(),
    )
    if stale and there.recorded_at:
        record.unlink(missing_ok=True)
    wanted = {name: each for name, each in step.present.items() if name not in {*stale, *extra}} | _transfer_all(step)
    for name in extra:
        if stale and name.split("/")[2:3] not in (["calls"], ["journal"], ["batches"]):  # those are paid for
            (there.lake.path / name).unlink(missing_ok=True)
        elif stale or not there.record or name in there.record:  # else `verify` is still to name it
            wanted[name] = step.present[name]
    # A file that was left out stays in the record, so that the copy is known to lack it.
    listed = {name: checksum for name, checksum in (unit.record | wanted).items() if is_recorded(name)}
    if listed and (unit.record or not step.problems) and (stale or not there.record) and not unit.is_pointer:
        write_json(record, listed)


def _transfer(unit: Unit, name: str, target: Lake) -> tuple[Checksum | None, str | None]:
    """Its checksum, or why it was left out."""
    if name not in unit.files:
        return None, "is missing"
    with unit.lake.storage.as_stored_now(unit.lake.path / name) as file:
        if fault := unit.fault_in(name, file, checksum := checksum_of(file)):
            return None, fault
        with writing(target.path / name) as scratch:
            shutil.copyfile(file, scratch)
    with target.storage.as_stored_now(target.path / name) as stored:
        if checksum_of(stored) != checksum:
            (target.path / name).unlink()
            raise ForwhomError(f"{target.path / name} did not read back as it was written. Run the copy again.")
    return checksum, None
