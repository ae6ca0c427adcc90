"""One training of a helper model: what it may learn from, and its folder, from which a stopped one goes on."""

import json
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from forwhom.benchmarks.base import Benchmark, Training
from forwhom.benchmarks.conditions import items_of
from forwhom.core.clock import now
from forwhom.core.coroutines import run_apart
from forwhom.core.errors import UsageError
from forwhom.core.files import replacing
from forwhom.core.prompts import Prompts
from forwhom.core.text import digest
from forwhom.evaluation.training_examples import question_key, write_training
from forwhom.lake.datasets import Dataset, describe_datasets
from forwhom.lake.locks import Lock
from forwhom.lake.tables import Row
from forwhom.models.backends.weights import TRAINING_RECORD
from forwhom.models.lora import LoraSettings
from forwhom.models.spec import ModelSpec
from forwhom.sources.published import releases

WORK = "checkpoints"


@dataclass(frozen=True)
class TrainingJob:
    benchmark: Benchmark[Any]
    training: Training
    dataset: Dataset
    validation: Dataset
    base: ModelSpec
    lora: LoraSettings
    prompts: Prompts
    options: BaseModel
    encoder: ModelSpec | None
    max_cost: float | None
    folder: Path

    @property
    def work(self) -> Path:
        return self.folder / WORK

    @property
    def examples(self) -> tuple[Path, Path]:
        return self.work / "train.jsonl", self.work / "validation.jsonl"

    @property
    def plan(self) -> Row:
        """All that decides the result."""
        return {
            "dataset": self.dataset.key,
            "validation": self.validation.key,
            "base_model": {"model": self.base.model, "weights": self.base.weights},
            "settings": self.lora.model_dump(),
            "options": self.options.model_dump(mode="json"),
            "prompts": digest(self.prompts.hashes()),
        }

    def result(self) -> Row | None:
        is_done = (self.folder / "config.json").exists()
        return json.loads((self.folder / TRAINING_RECORD).read_text()) if is_done else None

    @contextmanager
    def held(self) -> Iterator[None]:
        """The folder is new, or holds this very training."""
        planned = self.work / "plan.json"
        if (
            not planned.exists()
            and self.folder.exists()
            and (self.folder.is_file() or {*self.folder.iterdir()} - {self.work})
        ):
            raise UsageError(f"{self.folder} already holds something else. Give another --output.")
        self.work.mkdir(parents=True, exist_ok=True)
        with Lock(self.work / "training.lock").taken() as is_ours:
            if not is_ours:
                raise UsageError(f"Another process is training into {self.folder}. Wait for it, or stop it.")
            earlier = json.loads(planned.read_text()) if planned.exists() else {}
            if earlier != self.plan and not any(self.work.glob("checkpoint-*")):  # there is nothing to lose yet
                earlier = self.plan
                for path in self.examples:
                    path.unlink(missing_ok=True)
            if changed := [name for name, value in self.plan.items() if earlier.get(name) != value]:
                raise UsageError(
                    f"{self.folder} holds a training that differs in its {' and '.join(changed)}, as {planned} shows. "
                    "Repeat its command to go on with it, or give another --output."
                )
            _write(planned, self.plan)
            yield

    def write_examples(self) -> None:
        """No test question is in either file, and no validation question among those that are trained on."""
        tests = self._test_questions()
        held_out = {question_key(item) for item in items_of(self.validation, self.benchmark)}
        for dataset, path, left_out in zip(
            (self.dataset, self.validation), self.examples, (tests | held_out, tests), strict=True
        ):
            if not path.exists():
                self._write(dataset, path, left_out)

    def _write(self, dataset: Dataset, path: Path, left_out: Collection[str]) -> None:
        about = self.benchmark, self.training, dataset, self.prompts, self.options, self.encoder
        if not run_apart(write_training(*about, path, self.max_cost, left_out)):
            path.unlink()
            raise UsageError(
                f"Every question of {dataset.name!r} is also a test or a validation question. Give --dataset and "
                "--validation two datasets of other questions."
            )

    def _test_questions(self) -> set[str]:
        lake, name = self.dataset.lake, self.benchmark.name
        stored = (
            Dataset(lake, name, row["dataset"], row["version"])
            for row in describe_datasets(lake)
            if row["benchmark"] == name
        )
        return {
            question_key(item)
            for dataset in stored
            for is_test in [is_test_set(dataset)]
            for item in items_of(dataset, self.benchmark)
            if is_test or self.training.is_test(item)
        }

    def publish(self, outcome: Row) -> None:
        """config.json goes last, since it makes the folder a model."""
        counts = [len(path.read_bytes().splitlines()) for path in self.examples]
        about = {
            "examples": counts[0],
            "validation_examples": counts[1],
            "finished_at": now(),
            "code_version": version("forwhom"),
        }
        _write(self.folder / TRAINING_RECORD, self.plan | about | outcome)
        for path in sorted((self.work / "merged").iterdir(), key=lambda each: each.name == "config.json"):
            path.replace(self.folder / path.name)
        for checkpoint in self.work.glob("checkpoint-*"):
            if checkpoint.name != f"checkpoint-{outcome['best_step']}":
                shutil.rmtree(checkpoint)


def is_test_set(dataset: Dataset) -> bool:
    """By its name, or by those of the files that it was built from."""
    test = next(iter(releases(dataset.benchmark)), None)
    files = (Path(each["file"]).stem for each in dataset.manifest()["sources"])
    return test in (dataset.name, *(name.rpartition("_")[2] for name in files))


def _write(path: Path, value: Row) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")
