"""Which runs and dataset versions can go, and removing them."""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from forwhom.core.errors import UsageError, unknown
from forwhom.evaluation.studies import studied
from forwhom.lake.baselines import current_baselines, describe_baselines
from forwhom.lake.datasets import Dataset, describe_datasets
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder, run_ids
from forwhom.lake.tables import Row

_DAYS = {"h": 1 / 24, "d": 1, "": 1, "w": 7, "y": 365}


def parse_age(text: str) -> timedelta:
    found = re.fullmatch(
        r"(\d{1,4}) ?(?:(h)(?:ours?)?|(d)(?:ays?)?|(w)(?:eeks?)?|(y)(?:ears?)?|())", text.strip().lower()
    )
    if not found:
        raise UsageError(f"--older-than {text!r} is no age. Give hours, days, weeks or years, such as 90d or 12w.")
    return timedelta(days=int(found[1]) * _DAYS[found[found.lastindex or 0]])


@dataclass(frozen=True)
class Pruning:
    lake: Lake
    runs: list[Row]  # manifests, with `bytes`
    datasets: list[Row]
    spared: dict[str, str]  # why each run that is old enough stays

    @classmethod
    def chosen(cls, lake: Lake, older_than: timedelta | None, keep: int | None, suite: str | None) -> "Pruning":
        """With both limits, a run has to be past both. Runs are counted apart by suite and kind."""
        # A manifest that cannot be read is an error here, since its run may need any dataset.
        newest_first = sorted((RunFolder(lake, i).describe() for i in run_ids(lake)), key=lambda r: r["started_at"])[
            ::-1
        ]
        if suite is not None and suite not in (suites := {run["suite"] for run in newest_first if run.get("suite")}):
            raise unknown("suite in this lake:", suite, sorted(suites))
        seen: Counter[tuple[str | None, str]] = Counter()
        old = []
        for run in newest_first:
            group = (run.get("suite"), run["kind"])
            is_surplus = keep is None or seen[group] >= keep
            seen[group] += run["status"] == "completed"  # so that failed nights do not push out the good ones
            is_aged = older_than is None or datetime.now(UTC) - datetime.fromisoformat(run["started_at"]) > older_than
            if is_surplus and is_aged and suite in (None, run.get("suite")):
                old.append(run)
        spared = _pinned(lake) | {run["run_id"]: "it is running" for run in old if run["status"] == "running"}
        studies = {name: run["run_id"] for run in newest_first[::-1] for name in studied(run)}
        spared = dict.fromkeys(studies.values(), "it holds the newest searched paths") | spared
        going = {run["run_id"] for run in old} - spared.keys()
        needed = {key for run in newest_first if run["run_id"] not in going for key in _datasets_of(run)}
        freed = {key for run in old for key in _datasets_of(run)} - needed
        datasets = []
        for dataset in describe_datasets(lake):
            if not dataset["current"] and _key(dataset) in freed:
                datasets.append(dataset | {"bytes": lake.size_of(Dataset(lake, *_key(dataset)).path)})
            elif dataset.get("run_id"):
                spared[dataset["run_id"]] = "it holds the calls behind a dataset that stays"
        runs = [
            run | {"bytes": lake.size_of(RunFolder(lake, run["run_id"]).path)}
            for run in old
            if run["run_id"] not in spared
        ]
        return cls(
            lake, runs, datasets, {run["run_id"]: spared[run["run_id"]] for run in old if run["run_id"] in spared}
        )

    def within(self, shown: "Pruning") -> "Pruning":
        """Only what was also shown, as the lake may change while a person reads."""
        ids, keys = {run["run_id"] for run in shown.runs}, set(map(_key, shown.datasets))
        runs = [run for run in self.runs if run["run_id"] in ids]
        datasets = [each for each in self.datasets if _key(each) in keys and len(runs) == len(self.runs)]
        return Pruning(self.lake, runs, datasets, self.spared)

    def remove(self) -> None:
        for run in self.runs:
            folder = RunFolder(self.lake, run["run_id"])
            with folder.held():
                self.lake.remove(folder.path)
        for dataset in self.datasets:
            self.lake.remove(Dataset(self.lake, *_key(dataset)).path)


def _pinned(lake: Lake) -> dict[str, str]:
    current = current_baselines(lake)
    pins = [pin for pin in describe_baselines(lake) if pin["name"] in current and pin["run_id"]]
    former = {pin["run_id"]: f"it was the baseline {pin['name']}" for pin in pins}
    return former | {run_id: f"it is the baseline {name}" for name, run_id in current.items()}


def _key(dataset: Row) -> tuple[str, str, str]:
    return dataset["benchmark"], dataset["dataset"], dataset["version"]


def _datasets_of(run: Row) -> list[tuple[str, str, str]]:
    used = [(part["name"], part["dataset"], part["version"]) for part in run["plan"].get("benchmarks", [])]
    return [*used, *([_key(run["dataset"])] if run.get("dataset") else [])]
