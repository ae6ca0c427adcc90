"""Which runs and dataset versions can go, and removing them."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from forwhom.core.errors import UsageError, unknown
from forwhom.evaluation.studies import studied
from forwhom.lake.baselines import current_baselines, describe_baselines
from forwhom.lake.buckets import each_of
from forwhom.lake.datasets import REGRESSION_SET, Dataset, describe_datasets, has_lost_its_pointer
from forwhom.lake.decisions import GateVerdict
from forwhom.lake.logs import note_erasure
from forwhom.lake.manifest import Manifest
from forwhom.lake.nights import NightRecord, stored_nights, suite_lock
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.run_search import run_ids
from forwhom.lake.runs import RunFolder, datasets_of

_AGE = re.compile(r"(\d{1,4}) ?(h|hours?|d|days?|w|weeks?|y|years?|)")
_DAYS = {"h": 1 / 24, "d": 1, "": 1, "w": 7, "y": 365}


def parse_age(text: str) -> timedelta:
    found = _AGE.fullmatch(text.strip().lower())
    if not found:
        raise UsageError(f"--older-than {text!r} is no age. Give hours, days, weeks or years, such as 90d or 12w.")
    return timedelta(days=int(found[1]) * _DAYS[found[2][:1]])


@dataclass(frozen=True)
class PrunePlan:
    lake: Lake
    runs: list[Manifest]
    datasets: list[Dataset]
    spared: dict[str, str]  # why each run that is old enough stays

    def within(self, shown: "PrunePlan") -> "PrunePlan":
        """The part of this plan that a person was shown, as the lake may change while they read."""
        ids = {run.run_id for run in shown.runs}
        runs = [run for run in self.runs if run.run_id in ids]
        datasets = [each for each in self.datasets if each in shown.datasets and len(runs) == len(self.runs)]
        return PrunePlan(self.lake, runs, datasets, self.spared)

    def remove(self) -> None:
        if reviews := [run.started_at for run in self.runs if run.kind == RunKind.REVIEW and run.night_id]:
            note_erasure(self.lake, None, max(reviews))
        for run in self.runs:
            RunFolder(self.lake, run.run_id).remove()
        for dataset in self.datasets:
            with self.lake.recorded(dataset.path):
                self.lake.remove(dataset.path)


def plan_pruning(
    lake: Lake, older_than: timedelta | None, keep: int | None, suite: str | None, only_logs: bool = False
) -> PrunePlan:
    # A manifest that cannot be read is an error here, since its run may need any dataset.
    seen = lake.frozen()
    described = each_of(lambda run_id: RunFolder(seen, run_id).describe(), run_ids(seen))
    runs = sorted(described, key=lambda run: run.started_at)
    if suite is not None and suite not in (suites := {run.suite for run in runs if run.suite}):
        raise unknown("suite in this lake:", suite, sorted(suites))
    nights = stored_nights(lake)
    nightly = {night.run_id for night in nights}
    old = {run.run_id: run for run in _old(runs, nightly, older_than, keep) if suite in (None, run.suite)}
    old = {run_id: run for run_id, run in old.items() if run.kind == RunKind.REVIEW or not only_logs}
    reasons = _reasons_to_stay(lake, runs, nights)
    staying = {run.run_id for run in runs} - (old.keys() - reasons.keys())
    # A confirming run stays or goes with the run that it confirms.
    for run in (each for each in runs if each.kind == RunKind.CONFIRM):
        if run.source_run_id in staying:
            old.pop(run.run_id, None)
        elif run.source_run_id in old:
            old[run.run_id] = run
    going = old.keys() - reasons.keys()
    needed = {each for run in runs if run.run_id not in going for each in datasets_of(lake, run)}
    freed = {each for run in old.values() for each in datasets_of(lake, run)} - needed
    datasets = []
    for row in describe_datasets(lake):
        dataset = Dataset(lake, row["benchmark"], row["dataset"], row["version"])
        if not row["current"] and dataset in freed and not has_lost_its_pointer(lake, dataset.benchmark, dataset.name):
            datasets += [dataset] if row["origin"] != REGRESSION_SET else []  # whose versions are its history
        elif row.get("run_id"):
            reasons[row["run_id"]] = "it holds the calls behind a dataset that stays"
    spared = {run_id: reasons[run_id] for run_id in old if run_id in reasons}
    return PrunePlan(lake, [run for run_id, run in old.items() if run_id not in spared], datasets, spared)


def _old(
    runs: list[Manifest], nightly: Collection[str | None], older_than: timedelta | None, keep: int | None
) -> Iterator[Manifest]:
    """Newest first. With both limits, a run has to be past both. No kind of run pushes out another."""
    seen: Counter[tuple[object, ...]] = Counter()
    for run in reversed(runs):
        group = run.suite, run.kind, bool(run.partial), run.run_id in nightly
        age = datetime.now(UTC) - datetime.fromisoformat(run.started_at)
        if (keep is None or seen[group] >= keep) and (older_than is None or age > older_than):
            yield run
        seen[group] += run.status == RunStatus.COMPLETED  # so that failed nights do not push out the good ones


def _reasons_to_stay(lake: Lake, runs: list[Manifest], nights: list[NightRecord]) -> dict[str, str]:
    """A later reason replaces an earlier one."""
    studies = {name: run.run_id for run in runs for name in studied(run)}
    pinned = {pin.run_id: f"it was the baseline {pin.name}" for pin in describe_baselines(lake) if pin.run_id}
    pinned |= {run_id: f"it is the baseline {name}" for name, run_id in current_baselines(lake).items()}
    origins = (run.origin_run_id or run.source_run_id for run in runs if run.run_id in pinned)
    return {
        **dict.fromkeys(studies.values(), "it holds the newest searched paths"),
        **dict.fromkeys(filter(None, origins), "a baseline's answers came from it"),
        **dict.fromkeys(_of_unfinished_nights(lake, runs, nights), "its night is going, or can be resumed"),
        **pinned,
        **{run.run_id: "it is running" for run in runs if run.status == RunStatus.RUNNING},
    }


def _of_unfinished_nights(lake: Lake, runs: list[Manifest], nights: list[NightRecord]) -> Iterator[str]:
    """Of each suite's last night that did anything. Between its steps, none of a night's runs is running."""
    working = (night for night in nights if night.verdict == GateVerdict.RUNNING or night.steps)
    last = {night.suite: night for night in working}.values()
    resumable = [
        each for each in last if each.verdict in (GateVerdict.RUNNING, GateVerdict.FAILED) or each.lacks_answers
    ]
    # An older night may have been resumed.
    going = [each for each in nights if each.verdict == GateVerdict.RUNNING and suite_lock(lake, each.suite).is_held]
    for night in (*resumable, *going):
        yield from night.steps.values()
        yield from (run.run_id for run in runs if run.night_id == night.night_id)
