"""A lake as far as it concerns a few runs, so that reading about them does not grow with the lake."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from forwhom.core.errors import Damaged
from forwhom.lake.datasets import Dataset
from forwhom.lake.index import Kind, candidates, is_indexed, linked
from forwhom.lake.manifest import Manifest
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder, datasets_of, series_of
from forwhom.lake.validations import version_subject


def narrowed(lake: Lake, run_ids: Collection[str], datasets: Iterable[Dataset] = (), *, history: int = 0) -> Lake:
    """With their datasets, nights, comparisons and validations, and so many earlier runs of each suite and model."""
    if not is_indexed(lake):
        return lake
    runs = [run.manifest() for run_id in run_ids if (run := RunFolder(lake, run_id)).exists()]
    versions = {*datasets, *(dataset for run in runs for dataset in datasets_of(lake, run))}
    rebuilds = {*_rebuilds_behind(versions)}
    compared = {*run_ids, *(earlier for run in runs for earlier in _before(lake, run, history))}
    return lake.frozen(
        runs=[f"{run_id}/" for run_id in compared | rebuilds],
        datasets=["/".join(dataset.key.values()) + "/" for dataset in versions],
        raw=[""] if rebuilds else [],
        nights=_linked_when_needed(lake, "nights", compared),
        comparisons=_linked_when_needed(lake, "comparisons", compared),
        validations=_linked_when_needed(
            lake, "validations", {*run_ids, *(version_subject(each.key) for each in versions)}
        ),
    )


def _rebuilds_behind(versions: Iterable[Dataset]) -> Iterator[str]:
    for dataset in versions:
        with suppress(FileNotFoundError, Damaged):
            yield from filter(None, [dataset.manifest().get("run_id")])


def _before(lake: Lake, run: Manifest, count: int) -> Iterator[str]:
    second = run.run_id.rpartition("-")[0]
    for model in run.models if count else []:
        series = candidates(lake, "runs", series_of(run.suite, model), are_many=True)
        yield from islice((each for each in series if each[: len(second)] <= second), count)


def _linked_when_needed(lake: Lake, kind: Kind, subjects: Iterable[str]) -> Iterator[str]:
    yield from linked(lake, kind, subjects)
