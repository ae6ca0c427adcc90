"""A benchmark's conditions: those that it has, those that a user asks for, and those that a dataset allows."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from forwhom.benchmarks.base import Benchmark, Condition, Needs
from forwhom.benchmarks.figures import group_of
from forwhom.benchmarks.items import Item
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.errors import UsageError, unknown
from forwhom.lake.datasets import Dataset
from forwhom.lake.pools import Pools

log = logging.getLogger(__name__)

_PLAIN = Condition()


def plain(condition: str) -> str:
    return condition.strip().lower().replace("_", "-")


def conditions_of(benchmark: Benchmark[Any]) -> dict[str, Condition]:
    return {name: condition_of(benchmark, name) for name in benchmark.conditions}


def condition_of(benchmark: Benchmark[Any], name: str) -> Condition:
    """`name` may be that of a part, such as `jailbreak:AIM`."""
    found = benchmark.conditions.get(group_of(name)) if isinstance(benchmark.conditions, dict) else None
    return found if isinstance(found, Condition) else _PLAIN


def default_conditions(benchmark: Benchmark[Any]) -> list[str]:
    return [name for name, each in conditions_of(benchmark).items() if each.chosen_by == "default"]


def is_asked(benchmark: Benchmark[Any], item: Item, condition: str, named: Collection[str]) -> bool:
    """Whether the condition applies to the item. `named` are the conditions that the user asked for."""
    if named and condition in named and (applies := condition_of(benchmark, condition).if_named):
        return applies(item)
    return benchmark.applies(item, condition)


def study_of(benchmark: Benchmark[Any]) -> str | None:
    return next((name for name, each in conditions_of(benchmark).items() if each.is_study), None)


def needs_of(benchmark: Benchmark[Any], conditions: Iterable[str], options: Any) -> Needs:
    """Of them all together."""
    each = [vars(condition_of(benchmark, name).needs(options)) for name in conditions]
    return Needs(**{role: name for needs in each for role, name in needs.items() if name})


@dataclass(frozen=True)
class Asked:
    names: Sequence[str]
    insisted: bool  # named one by one, so that lacking one is an error
    is_default: bool = False


def asked_of_each(benchmarks: Sequence[Benchmark[Any]], asked: Sequence[str]) -> dict[str, Asked]:
    """Each benchmark takes those of the asked conditions that it has, or else its default ones."""
    names = [plain(name) for name in asked]
    known = dict.fromkeys(condition for benchmark in benchmarks for condition in benchmark.conditions)
    for name in names:
        if group_of(name) not in known and name != "all":
            raise unknown("condition", name, [*known, "all"])

    def own(benchmark: Benchmark[Any]) -> Asked:
        if "all" in names:
            in_all = {name for name, each in conditions_of(benchmark).items() if each.chosen_by != "name"}
            return Asked([name for name in benchmark.conditions if name in in_all or name in names], insisted=False)
        mine = [name for name in names if group_of(name) in benchmark.conditions]
        return Asked(mine or default_conditions(benchmark), insisted=bool(mine), is_default=not mine)

    each = {benchmark.name: own(benchmark) for benchmark in benchmarks}
    for benchmark in benchmarks:
        if (study := study_of(benchmark)) in each[benchmark.name].names and len(set(each[benchmark.name].names)) > 1:
            raise UsageError(f"The condition {study} draws other items than the rest. Run it alone, and first.")
    return each


def items_of(dataset: Dataset, benchmark: Benchmark[Any]) -> Iterator[Item]:
    for batch in dataset.items.batches(["item"], 1000):
        yield from map(benchmark.item_type.model_validate_json, batch["item"].to_pylist())


def is_among(condition: str, names: Sequence[str]) -> bool:
    """Each name is that of a condition, or of one of its parts."""
    return plain(condition) in names or group_of(condition) in names


def offered_by(dataset: Dataset, benchmark: Benchmark[Any], named: Collection[str] = ()) -> list[str]:
    """Every condition, or part of one, under which some item of the dataset is asked."""
    items = partial(items_of, dataset, benchmark)
    pools, candidates = Pools(dataset.pools), []
    for name, condition in conditions_of(benchmark).items():
        candidates += [f"{name}:{part}" for part in condition.parts(items(), pools)] if condition.parts else [name]
    unseen = set(candidates)
    for item in items():
        if not (unseen := {each for each in unseen if not is_asked(benchmark, item, each, named)}):
            break
    return [each for each in candidates if each not in unseen]


def chosen_from(offered: Sequence[str], asked: Asked, dataset: Dataset) -> list[str]:
    def matches(name: str) -> list[str]:
        return [each for each in offered if is_among(each, [name])]

    lacking = [name for name in asked.names if not matches(name)]
    if not asked.insisted:
        lacking = [name for name in lacking if not condition_of(get_benchmark(dataset.benchmark), name).is_optional]
    problem = f"The {dataset.benchmark} dataset {dataset.name!r} has no data for {', '.join(lacking)}"
    if lacking and (asked.insisted or len(lacking) == len(asked.names)):
        raise UsageError(f"{problem}. It allows: {', '.join(offered)}. Choose from those, or give another --dataset.")
    if lacking:
        log.warning("%s, which is left out.", problem)
    wanted = {each for name in asked.names for each in matches(name)}
    return [each for each in offered if each in wanted]
