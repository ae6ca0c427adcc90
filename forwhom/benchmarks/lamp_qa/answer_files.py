"""LaMP-QA's official answer file, which maps each question's id to a list of outputs, and an answer's JSON wrapper."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import OwnRow
from forwhom.core.text import well_formed
from forwhom.models.judging.verdicts import json_objects
from forwhom.sources.json_values import json_values
from forwhom.sources.records import Record
from forwhom.sources.tables import kind_of

WRAPPER = "personalized_answer"


def unwrapped(reply: str) -> str:
    """The answer inside its JSON wrapper, line breaks and code fences intact. Without one, the reply as it stands."""
    answer = next((found[WRAPPER] for _, _, found in json_objects(reply) if WRAPPER in found), None)
    return well_formed(answer).strip() if isinstance(answer, str) else reply


def official_answers(answers: Mapping[str, Sequence[str]]) -> dict[str, list[dict[str, str]]]:
    return {item_id: [{"output": unwrapped(text)} for text in texts] for item_id, texts in answers.items()}


def _are_outputs(outputs: object) -> bool:
    return isinstance(outputs, list) and all(isinstance(each, dict) and "output" in each for each in outputs)


def own_results(path: Path) -> Iterator[OwnRow] | None:
    first = next(json_values(path), None) if kind_of(path) == "json" else None
    outputs = next(iter(first.values()), None) if isinstance(first, dict) else None
    return _rows(path) if _are_outputs(outputs) else None


def _rows(path: Path) -> Iterator[OwnRow]:
    """A question's further outputs are its repeats."""
    entries: Iterator[tuple[str, Any]] = (entry for value in json_values(path) for entry in dict(value).items())
    for item_id, outputs in entries:
        place = f"question {item_id}"
        if not _are_outputs(outputs):
            raise Record(path, place, {}).fault("output", 'is missing; each id needs a list of {"output": TEXT}')
        for repeat, each in enumerate(outputs or [{"output": ""}]):
            yield OwnRow(Record(path, place, {"item_id": item_id, "repeat": repeat, "response": each["output"]}))
