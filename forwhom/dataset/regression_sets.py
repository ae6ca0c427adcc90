"""A regression set as one object: read from the lake or from a file, added to, and written to either."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.figures import group_of
from forwhom.benchmarks.items import Item, to_row
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.trial import WAYS
from forwhom.core.errors import UsageError, unknown
from forwhom.core.files import replacing
from forwhom.dataset.columns import MOST_RUBRIC_CHARACTERS
from forwhom.lake.datasets import MUST_PASS, RUBRIC, Dataset, Expectation, describe_datasets, regression_sets
from forwhom.lake.pools import Pools
from forwhom.lake.root import Lake
from forwhom.lake.tables import PROTOCOL, Row
from forwhom.sources.json_values import json_values
from forwhom.sources.records import clean

_MARK = "forwhom_regression_set"  # the first key of its file, with the version of the file's format


class Asking(BaseModel, frozen=True, extra="forbid"):
    condition: str
    told: str = PROTOCOL


class KeptCase(BaseModel, extra="forbid"):
    benchmark: str
    item: dict[str, Any]
    rubric: str | None = Field(None, max_length=MOST_RUBRIC_CHARACTERS)
    asked_in: list[Asking] = Field(min_length=1)
    metadata: dict[str, str] = {}

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        benchmark, item = get_benchmark(self.benchmark), self.read_item()
        if extra := sorted(self.item.keys() - type(item).model_fields.keys()):
            raise ValueError(unknown("field of an item:", extra[0], type(item).model_fields))
        allowed = [name for name in benchmark.conditions if not condition_of(benchmark, name).is_control]
        for each in self.asked_in:
            if group_of(each.condition) not in allowed:
                raise ValueError(unknown("condition", each.condition, allowed))
            if each.told not in WAYS:
                raise ValueError(unknown("way", each.told, WAYS))
            if not benchmark.applies(item, each.condition):
                raise ValueError(f"{item.item_id} cannot be asked under {each.condition}")
        return self

    def read_item(self) -> Item:
        item: Item = get_benchmark(self.benchmark).item_type.model_validate(self.item)
        return item

    @property
    def item_id(self) -> str:
        return str(self.item["item_id"])

    @property
    def content(self) -> str:
        return f"{self.benchmark} {to_row(self.read_item())[1]['content_hash']}"


class RegressionSet(BaseModel, extra="forbid"):
    cases: list[KeptCase] = []
    pools: dict[str, dict[str, dict[str, str]]] = {}  # the texts that its items draw on: by benchmark, pool and key

    @classmethod
    def in_lake(cls, lake: Lake, name: str) -> Self:
        """Empty if there is none."""
        return cls.of(regression_sets(lake, name))

    @classmethod
    def of(cls, datasets: Iterable[Dataset]) -> Self:
        found = cls()
        for dataset in datasets:
            found.add(dataset, {item_id: each.asked_in for item_id, each in dataset.expectations().items()})
        return found

    @classmethod
    def in_file(cls, path: Path) -> Self:
        values = list(json_values(path)) if path.is_file() else []
        if len(values) != 1 or not isinstance(values[0], dict) or values[0].pop(_MARK, None) != 1:
            raise UsageError(f"{path} is no file that `forwhom keep --output` wrote. For a table, use `forwhom build`.")
        try:
            return cls.model_validate_json(clean(json.dumps(values[0], ensure_ascii=False)))
        except ValidationError as error:
            first = error.errors()[0]
            place = " ".join(str(part + 1) if isinstance(part, int) else part for part in first["loc"])
            raise UsageError(f"{path}, {place}: {first['msg'].removeprefix('Value error, ').rstrip('.')}.") from None

    def write(self, path: Path) -> None:
        with replacing(path) as scratch:
            text = json.dumps({_MARK: 1, **self.model_dump(exclude_defaults=True)}, indent=2, ensure_ascii=False)
            scratch.write_text(text + "\n", encoding="utf-8")

    def add(
        self, source: Dataset, askings: Mapping[str, Iterable[tuple[str, str]]], rubric: str | None = None, **notes: str
    ) -> None:
        """`askings` are each item's conditions and ways. An item that is here already gains them."""
        item_type, expected = get_benchmark(source.benchmark).item_type, source.expectations()
        places = [place for place, item_id in enumerate(source.items.column("item_id")) if item_id in askings]
        metadata = {row["item_id"]: row["metadata"] for row in source.metadata.rows(["item_id", "metadata"])}
        known, pools = {case.content: case for case in self.cases}, Pools(source.pools)
        for item in map(item_type.model_validate_json, source.items.at("item", places)):
            own = {
                name: text for name, text in metadata.get(item.item_id, {}).items() if name not in (RUBRIC, MUST_PASS)
            }
            case = KeptCase(
                benchmark=source.benchmark,
                item=item.model_dump(mode="json", exclude_defaults=True),
                rubric=rubric or expected.get(item.item_id, Expectation()).rubric,
                asked_in=[Asking(condition=name, told=way) for name, way in sorted(askings[item.item_id])],
                metadata=own | notes,
            )
            if earlier := known.get(case.content):
                earlier.asked_in = sorted({*earlier.asked_in, *case.asked_in}, key=lambda a: (a.condition, a.told))
                earlier.rubric = rubric or earlier.rubric or case.rubric
                continue
            if any((each.benchmark, each.item_id) == (case.benchmark, case.item_id) for each in self.cases):
                case.item["item_id"] += f"-{case.content[-6:]}"  # as where two tables both number their rows
            self.cases.append(case)
            known[case.content] = case
            self._copy_pools(source.benchmark, pools, item)

    def _copy_pools(self, benchmark: str, pools: Pools, item: Item) -> None:
        for pool, keys in _needed(item, {name: pools.keys(name) for name in pools.names}).items():
            own = self.pools.setdefault(benchmark, {}).setdefault(pool, {})
            new = [key for key in keys if key not in own]
            own.update(zip(new, pools.texts(pool, new), strict=True))

    def drop(self, item_ids: Collection[str]) -> None:
        for item_id in set(item_ids) - {case.item_id for case in self.cases}:
            raise unknown("case in this set:", item_id, [case.item_id for case in self.cases][:50])
        self.cases = [case for case in self.cases if case.item_id not in item_ids]

    @property
    def benchmarks(self) -> list[str]:
        return sorted({case.benchmark for case in self.cases})

    def rows(self, benchmark: str) -> Iterator[tuple[str, Row]]:
        """For a draft of one benchmark's cases, with the texts that they still need."""
        pools, needed = self.pools.get(benchmark, {}), dict[tuple[str, str], None]()
        for case in (each for each in self.cases if each.benchmark == benchmark):
            item = case.read_item()
            yield to_row(item)
            asked_in = [each.model_dump() for each in case.asked_in]
            expected = {"rubric": (case.rubric or "").strip() or None, "must_pass": True, "asked_in": asked_in}
            yield "metadata", {"item_id": item.item_id, "metadata": case.metadata, "groups": {}, **expected}
            needed |= {(pool, key): None for pool, keys in _needed(item, pools).items() for key in keys}
        for pool, key in needed:
            if key not in pools.get(pool, {}):
                raise UsageError(f"A case of {benchmark} needs the text {key!r}, which the set's {pool} lack.")
            yield "pools", {"pool": pool, "key": key, "text": pools[pool][key]}


def check_output(lake: Lake, name: str, path: Path) -> None:
    """A file may be replaced only if the lake has all that it holds."""
    if not path.is_file() or not path.stat().st_size:
        return
    try:
        written = RegressionSet.in_file(path)
    except UsageError:
        raise UsageError(
            f"{path} holds something else, so nothing was done. Give another --output, or add --force."
        ) from None
    versions = [Dataset(lake, d["benchmark"], name, d["version"]) for d in describe_datasets(lake, name)]
    stored = [case for each in versions if not each.lost_files() for case in RegressionSet.of([each]).cases]
    if any(case not in stored for case in written.cases):
        raise UsageError(
            f"{path} has edits that the lake lacks, so nothing was done. `forwhom keep --name {name} --from {path}` "
            "takes them in, and --force overwrites them."
        )


def _needed(item: Item, pools: Mapping[str, Iterable[str]]) -> Mapping[str, Iterable[str]]:
    return pools if (own := item.pool_keys()) is None else {pool: keys for pool, keys in own.items() if keys}
