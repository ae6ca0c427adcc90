"""Reading responses that were made elsewhere."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import Benchmark, OwnRow, ResultFiles
from forwhom.benchmarks.conditions import (
    default_conditions,
    offered_by,
    plain,
)
from forwhom.benchmarks.figures import group_of, part_of
from forwhom.benchmarks.items import Item
from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.evaluation.supplied_answers import BLANK
from forwhom.lake.datasets import Dataset
from forwhom.lake.tables import Row
from forwhom.models.dialects.reasoning import Marks, split_reasoning
from forwhom.sources.records import Column, Record
from forwhom.sources.tables import read_records

RESPONSE = Column("response", ("answer", "reply", "output", "completion", "text"))
# Scripts often store an exception's text where the reply belongs.
_STORED_ERROR = re.compile(r"Error Occurs:|Error code: \d{3} - ")
_FORMULA_GUARD = re.compile(r"^'(?=[=+@-])")  # as `forwhom sql` writes it into CSV


@dataclass(frozen=True)
class Imported:
    record: Record
    item_id: str
    item: Item | None  # where the file carries it along
    condition: str
    repeat: int
    verdict: dict[str, Any]
    model: str | None  # where the file's name gives it

    @property
    def text(self) -> str:
        return _FORMULA_GUARD.sub("", self.record.optional("response") or "")

    def row(self, marks: Sequence[Marks]) -> Row:
        split = split_reasoning(self.text, marks)
        text, reasoning = split.answer, split.reasoning
        status, error = "ok", None
        if _STORED_ERROR.match(text):
            status, error, text = "error", excerpt(text), ""
        elif not text:
            status, error = "empty", "the imported response is empty"
        key = {"item_id": self.item_id, "condition": self.condition, "repeat": self.repeat}
        verdict = json.dumps(self.verdict) if self.verdict else None
        return (
            BLANK | key | {"status": status, "text": text, "reasoning": reasoning, "error": error, "verdict": verdict}
        )


def read_responses(benchmark: Benchmark[Any], files: Sequence[Path], condition: str | None) -> list[Imported]:
    seen: dict[tuple[str, str, int], Imported] = {}
    for response in (each for path in files for each in _read_file(benchmark, path, condition)):
        first = seen.setdefault((response.item_id, response.condition, response.repeat), response)
        if first is not response:
            raise response.record.fault(
                "item_id",
                f"{response.item_id} already has a response in {first.record.path.name}, {first.record.place}. "
                "Import one model at a time, and number further answers in a `repeat` column",
            )
    responses = list(seen.values())
    if len({response.item is None for response in responses}) > 1:
        raise UsageError("Some of these files carry their items and some only name them. Import each kind apart.")
    if len(models := sorted({response.model for response in responses if response.model})) > 1:
        raise UsageError(f"By their names, these files are of {' and '.join(models)}. Import one model at a time.")
    return responses


def _read_file(benchmark: Benchmark[Any], path: Path, condition: str | None) -> Iterator[Imported]:
    fields = [field.name for field in benchmark.verdict_schema.fields if benchmark.data_layout.imports_verdicts]
    authors = benchmark.data_layout.result_files
    aliases = ("verdict", *(authors.verdict_aliases if authors else ())) if len(fields) == 1 else ()
    common = [
        RESPONSE,
        *(Column(name, required=False) for name in ("condition", "repeat", "reason")),
        *(Column(name, aliases, required=False) for name in fields),
    ]
    for row in _rows(benchmark, path, common):
        record, embedded = row.record, row.carried
        repeat = record.unformatted("repeat") or "0"
        if not (repeat.isascii() and repeat.isdigit() and len(repeat) < 7):
            raise record.fault("repeat", f"{excerpt(repeat, 30)!r} is not a whole number from 0")
        verdict = {name: value for name in fields if (value := record.unformatted(name))}
        yield Imported(
            record,
            embedded.item.item_id if embedded else record.text("item_id"),
            embedded.item if embedded else None,
            _condition(benchmark, record, (embedded and embedded.condition) or None, condition),
            int(repeat),
            verdict and verdict | {"reason": record.optional("reason"), "place": f"{path.name}, {record.place}"},
            embedded.model if embedded else None,
        )


def _rows(benchmark: Benchmark[Any], path: Path, common: list[Column]) -> Iterator[OwnRow]:
    layout = benchmark.data_layout
    if layout.own_results and (rows := layout.own_results(path)):
        return rows
    if (authors := layout.result_files) and _carries_items(authors, path, common):
        return (OwnRow(record, authors.read(record)) for record in read_records(path, [*authors.columns, *common]))
    return map(OwnRow, read_records(path, [Column("item_id", ("item", "id")), *common]))


def _carries_items(layout: ResultFiles, path: Path, common: list[Column]) -> bool:
    needed = [column for column in layout.columns if column.required]
    optional = [replace(column, required=False) for column in needed]
    names = next(read_records(path, [*optional, *common])).values
    return "item_id" not in names and all(column.name in names for column in needed)


def _condition(benchmark: Benchmark[Any], record: Record, by_file_name: str | None, by_flag: str | None) -> str:
    stated = by_file_name
    if record.optional("condition"):
        stated = plain(group_of(record.text("condition")))
        if stated not in benchmark.conditions:
            raise record.fault("condition", f"{excerpt(stated, 60)!r} is not one of {', '.join(benchmark.conditions)}")
        stated += f":{part}" if (part := part_of(record.text("condition"))) else ""
    if stated and by_flag and by_flag not in (stated, group_of(stated)):
        raise UsageError(
            f"{record.path}, {record.place}, is of the condition {stated}, and --condition says {by_flag}."
        )
    if chosen := stated or by_flag:
        return chosen
    if len(default_conditions(benchmark)) > 1:
        raise record.fault("condition", f"is missing; add it, or give --condition ({', '.join(benchmark.conditions)})")
    return default_conditions(benchmark)[0]


def embedded_items(responses: Sequence[Imported]) -> list[Item]:
    items: dict[str, Item] = {}
    for response in responses:
        if response.item and items.setdefault(response.item_id, response.item) != response.item:
            raise response.record.fault(
                "id", f"{response.item_id} is another item in an earlier file; import them apart"
            )
    return list(items.values())


def _is_same(benchmark: Benchmark[Any], carried: Item, stored: Item) -> bool:
    """A table of results holds whole items. A file in a layout of its own may hold less than the dataset does."""
    if benchmark.data_layout.result_files:
        return carried == stored
    return carried.model_dump(exclude_defaults=True).items() <= stored.model_dump().items()


def check_against(dataset: Dataset, benchmark: Benchmark[Any], responses: Sequence[Imported]) -> None:
    stored = {row["item_id"]: row["item"] for row in dataset.items.rows(["item_id", "item"])}
    offered = offered_by(dataset, benchmark)
    for response in responses:
        if response.item_id not in stored:
            endings = [known for known in stored if known.endswith(f"/{response.item_id}")]
            like = endings or get_close_matches(response.item_id, stored, 1) or list(stored)[:1]
            raise response.record.fault(
                "item_id",
                f"the dataset {dataset.name!r} has no item {response.item_id!r}. "
                f"Its ids look like {' or '.join(like)}; the `items` view lists them, and --dataset picks another",
            )
        item = benchmark.item_type.model_validate_json(stored[response.item_id])
        if response.item and not _is_same(benchmark, response.item, item):
            raise response.record.fault("id", f"{response.item_id} is another item in the dataset {dataset.name!r}")
        allowed = [condition for condition in offered if benchmark.applies(item, condition)]
        if response.condition not in allowed:
            problem = f"{response.item_id} is not asked under {response.condition}, only under {', '.join(allowed)}"
            raise response.record.fault("condition", problem)
