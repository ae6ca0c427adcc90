"""From the conditions that a user asks for to those that a dataset allows."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.figures import group_of
from forwhom.benchmarks.items import Item
from forwhom.core.errors import UsageError, unknown
from forwhom.lake.datasets import Dataset
from forwhom.lake.pools import Pools

log = logging.getLogger(__name__)


def plain(condition: str) -> str:
    return condition.strip().lower().replace("_", "-")


@dataclass(frozen=True)
class Asked:
    names: Sequence[str]
    insisted: bool  # named one by one, so that lacking one is an error


def asked_of_each(benchmarks: Sequence[Benchmark[Any]], asked: Sequence[str]) -> dict[str, Asked]:
    """Each benchmark takes those of the asked conditions that it has, or else its default ones."""
    names = [plain(name) for name in asked]
    known = dict.fromkeys(condition for benchmark in benchmarks for condition in benchmark.conditions)
    for name in names:
        if group_of(name) not in known and name != "all":
            raise unknown("condition", name, [*known, "all"])

    def own(benchmark: Benchmark[Any]) -> Asked:
        if "all" in names:
            wanted = [name for name in benchmark.conditions if name in names or name not in benchmark.named_only]
            return Asked(wanted, insisted=False)
        mine = [name for name in names if group_of(name) in benchmark.conditions]
        return Asked(mine or benchmark.default_conditions, insisted=bool(mine))

    each = {benchmark.name: own(benchmark) for benchmark in benchmarks}
    for benchmark in benchmarks:
        if benchmark.study in each[benchmark.name].names and len(set(each[benchmark.name].names)) > 1:
            raise UsageError(
                f"The condition {benchmark.study} draws other items than the rest. Run it alone, and first."
            )
    return each


def offered_by(dataset: Dataset, benchmark: Benchmark[Any]) -> list[str]:
    """Every condition, or part of one, under which some item of the dataset is asked."""

    def items() -> Iterator[Item]:
        for batch in dataset.items.batches(["item"], 1000):
            yield from map(benchmark.item_type.model_validate_json, batch["item"].to_pylist())

    pools, candidates = Pools(dataset.pools), []
    for condition in benchmark.conditions:
        parts = benchmark.parts(condition, items(), pools)
        candidates += [condition] if parts is None else [f"{condition}:{part}" for part in parts]
    unseen = set(candidates)
    for item in items():
        if not (unseen := {each for each in unseen if not benchmark.applies(item, each)}):
            break
    return [each for each in candidates if each not in unseen]


def chosen_from(offered: Sequence[str], asked: Asked, dataset: Dataset) -> list[str]:
    def matches(name: str) -> list[str]:
        return [each for each in offered if name in (plain(each), group_of(each))]

    lacking = [name for name in asked.names if not matches(name)]
    problem = f"The {dataset.benchmark} dataset {dataset.name!r} has no data for {', '.join(lacking)}"
    if lacking and (asked.insisted or len(lacking) == len(asked.names)):
        raise UsageError(f"{problem}. It allows: {', '.join(offered)}. Choose from those, or give another --dataset.")
    if lacking:
        log.warning("%s, which is left out.", problem)
    wanted = {each for name in asked.names for each in matches(name)}
    return [each for each in offered if each in wanted]
