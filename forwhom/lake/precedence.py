"""Which of two lakes has the later state of a record. Its content and its own history decide, never a file's time."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

from forwhom.core.errors import Damaged
from forwhom.lake.datasets import Dataset, stored_versions, versions_before
from forwhom.lake.files import read_json
from forwhom.lake.parquet import Table
from forwhom.lake.paths import LakePath, fetched
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.tables import RESPONSES
from forwhom.lake.units import Unit

Files = Mapping[str, LakePath]  # the sound ones of a unit, by name
_NEVER_REWRITTEN = ("baselines", "overrules", "labels")


class Later(Enum):
    SOURCE = auto()
    TARGET = auto()  # or neither is, and the target's is sound
    BOTH = auto()  # each has something that the other lacks


class _History(NamedTuple):
    work: frozenset[Any] = frozenset()  # which only ever grows
    answers: int = 0
    stamp: tuple[Any, ...] = ()  # for two states with the same work


def later_of(source: Unit, target: Unit, ours: Files, theirs: Files, *, is_target_whole: bool) -> Later:
    """Of two units of one name that differ."""
    if source.is_pointer and ours:
        return _later_pointer(source, target) if theirs else _mends_pointer(source, target)
    if source.top not in ("runs", "nights"):
        is_rewritten = source.top in _NEVER_REWRITTEN and source.marker in ours
        return Later.SOURCE if not is_target_whole else Later.BOTH if is_rewritten else Later.TARGET
    history = _of_run if source.top == "runs" else _of_night
    here, there = history(ours), history(theirs)
    has_more, lacks = bool(here.work - there.work), bool(there.work - here.work)
    if has_more and (lacks or here.answers < there.answers):
        return Later.BOTH
    if lacks or here.answers < there.answers:
        return Later.TARGET
    # A damaged target may have had work that can no longer be seen.
    if (has_more or here.answers > there.answers) and (is_target_whole or here.stamp >= there.stamp):
        return Later.SOURCE
    is_unfinished = not (is_target_whole and target.record)
    return Later.SOURCE if here.stamp > there.stamp or (here.stamp == there.stamp and is_unfinished) else Later.TARGET


def _of_run(files: Files) -> _History:
    calls, answers, stamp = set[str](), 0, tuple[Any, ...]()
    for name, path in files.items():
        kind = name.split("/")[2]
        if kind == "calls":
            calls.update(Table(path).column("call_id"))
        elif kind == "journal":
            calls.update(_call_ids(path))
        elif kind == "responses":
            answers += sum(map(bool, Table(path, RESPONSES).column("text")))
        elif kind == "manifest.json":
            manifest = read_json(path)
            stamp = (
                manifest.get("scored") or 0,
                RunStatus(manifest["status"]).is_done,
                manifest.get("finished_at") or "",
            )
    return _History(frozenset(calls), answers, stamp)


def _call_ids(journal: LakePath) -> Iterator[str]:
    for line in journal.read_bytes().splitlines():
        with suppress(ValueError):  # cut short by a kill
            yield json.loads(line)["call_id"]


def _of_night(files: Files) -> _History:
    for path in files.values():
        if path.suffix != ".json":
            return _History(frozenset(enumerate(path.read_bytes().splitlines())))  # a log, which is only added to
        night = read_json(path)
        runs = {*night.get("steps", {}).values(), *filter(None, [night["run_id"]])}
        return _History(frozenset(runs), stamp=(night["finished_at"] or "",))
    return _History()


def _later_pointer(source: Unit, target: Unit) -> Later:
    """A dataset's name moves on from the versions in its history."""
    ours, theirs = (versions_before(*unit.dataset) for unit in (source, target))
    if ours[-1] == theirs[-1] or theirs[: len(ours)] == ours:
        return Later.SOURCE if len(ours) > len(theirs) and ours[: len(theirs)] == theirs else Later.TARGET
    if ours[: len(theirs)] == theirs:
        return Later.SOURCE
    if ours[0] == theirs[0] and all("history" in read_json(unit.lake.path / unit.name) for unit in (source, target)):
        return Later.BOTH  # they have gone different ways from a state that they shared
    knows, is_known = theirs[-1] in ours, ours[-1] in theirs
    if knows and is_known:
        with suppress(FileNotFoundError, Damaged):
            made = [Dataset(*source.dataset, own[-1]).manifest()["created_at"] for own in (ours, theirs)]
            return Later.SOURCE if made[0] > made[1] else Later.TARGET
    return Later.BOTH if knows == is_known else Later.SOURCE if knows else Later.TARGET


def _mends_pointer(source: Unit, target: Unit) -> Later:
    """Unless the lost one may have stood for a version that the source has never had."""
    ours, theirs = (
        {each["version"] for each in stored_versions(*unit.dataset) if each.get("has_pointer")}
        for unit in (source, target)
    )
    return Later.BOTH if theirs - ours - {*versions_before(*source.dataset)} else Later.SOURCE


class _Decision(NamedTuple):
    """A pin, an overrule or a label: one entry in the history of its subject."""

    at: str
    value: Any
    unit: str


Subjects = dict[str, list[_Decision]]
_ENTRIES: dict[str, Callable[[Any], tuple[str, str, Any]]] = {
    "baselines": lambda pin: (f"the baseline {pin['name']}", pin["pinned_at"], pin["run_id"]),
    "overrules": lambda each: (
        f"the overrule of item {each['item_id']} ({each['subject']})",
        each["overruled_at"],
        each["value"] if len(each["scores"] or {}) < 2 else each["scores"],
    ),
    "labels": lambda each: (
        f"the label of row {each['row_id']} for {each['field']} by {each['rater']}",
        each["imported_at"],
        each["value"],
    ),
}


def _is_a_decision(unit: Unit) -> bool:
    return unit.top in _ENTRIES and unit.name.count("/") == 1


def _decisions(units: Collection[Unit]) -> Subjects:
    found: Subjects = defaultdict(list)
    own = [unit for unit in units if _is_a_decision(unit) and unit.files]
    for unit, path in zip(own, fetched(unit.lake.path / unit.name for unit in own), strict=True):
        with suppress(Damaged):  # which is named when it is copied
            content = read_json(path)
            for subject, at, value in map(_ENTRIES[unit.top], content if isinstance(content, list) else [content]):
                found[subject].append(_Decision(at, value, unit.name))
    return found


class Clashes(NamedTuple):
    said: list[str]
    held_back: dict[str, int]  # the source's files that are in a clash, with how many of their entries are not


def clashing_decisions(source: Mapping[str, Unit], target: Mapping[str, Unit]) -> Clashes:
    """The subjects that each lake has decided anew, and differently."""
    ours, theirs, said, clashing = _decisions(source.values()), _decisions(target.values()), [], Counter[str]()
    for subject in ours.keys() & theirs.keys():
        new = [each.unit for each in ours[subject] if each.unit not in target]
        here, there = (max(side[subject], key=lambda each: each.at).value for side in (ours, theirs))
        if new and here != there and any(each.unit not in source for each in theirs[subject]):
            said.append(f"{subject} is {here} in FROM and {there} in TO")
            clashing.update(new)
    entries = Counter(each.unit for decisions in ours.values() for each in decisions)
    known = {each.unit for decisions in theirs.values() for each in decisions} | source.keys()
    for lost in (unit for name, unit in target.items() if _is_a_decision(unit) and name not in known):
        if new := [name for name in entries if name not in target and source[name].top == lost.top]:
            said.append(f"{lost.name} cannot be read in TO, and may be later than FROM's {lost.top}")
            clashing |= Counter({name: entries[name] for name in new})
    return Clashes(sorted(said), {name: entries[name] - count for name, count in clashing.items()})
