"""What every kind of run records before its first call."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder
from forwhom.models.spec import ModelSpec

PACE = ("concurrency", "max_cost", "min_scored", "dask")  # the settings that alter no answer
ROUND_ANSWERS = 50_000  # under way at once with the Batch API, each taking memory


class BasePlan(BaseModel, frozen=True):
    """What every kind of run records: whom it calls, and how much."""

    kind: RunKind
    models: list[ModelSpec]
    judge: ModelSpec | None = None
    limit: int | None = None
    seed: int = 0
    sampling_offset: int = 0  # added to the seed of a local model, where a run must not repeat another's samples
    concurrency: int = 16
    max_cost: float | None = None
    min_scored: float = 0.95
    no_cache: bool = False
    dask: str | None = None
    caches_replies: ClassVar[bool] = True

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        return cls.model_validate(run.manifest().plan)

    @property
    def is_smoke_test(self) -> bool:
        return False

    def with_pace(self, changes: dict[str, Any]) -> Self:
        """With new limits on speed, patience and money, none of which alters an answer."""
        patience = {name: value for name, value in changes.items() if name in ("timeout", "retries")}
        own = {name: value for name, value in changes.items() if name not in patience}
        return self._with_models(lambda _: patience).model_copy(update=own)

    def moved_to(self, config: Path | None) -> Self:
        """On another machine, an application's code and a model's headers are looked for by this config file."""

        def found(spec: ModelSpec) -> dict[str, Any]:
            changes: dict[str, Any] = {}
            if config and spec.headers_file and not Path(spec.headers_file).is_file():
                changes["headers_file"] = str(config)
            if config and spec.application and not Path(spec.application.folder).is_dir():
                changes["application"] = spec.application.model_copy(update={"folder": str(config.parent)})
            return changes

        return self._with_models(found)

    def divided(self, lanes: int) -> Self:
        """With the part of each limit that falls to one of `lanes` shards."""

        def share(spec: ModelSpec) -> dict[str, Any]:
            rates = {name: getattr(spec, name) for name in ("requests_per_minute", "tokens_per_minute")}
            return {n: r and r / lanes for n, r in rates.items()} | {
                "concurrency": spec.concurrency and spec.concurrency // lanes
            }

        return self._with_models(share).model_copy(update={"concurrency": self.concurrency // lanes})

    def _with_models(self, change: Callable[[ModelSpec], dict[str, Any]]) -> Self:
        models = [spec.changed(change) for spec in self.models]
        return self.model_copy(update={"models": models, "judge": self.judge and self.judge.changed(change)})

    @property
    def called_models(self) -> list[ModelSpec]:
        return self.models

    @property
    def cluster(self) -> str | None:
        """A round of batched calls is gathered in one process."""
        return None if any(spec.batch for spec in self.called_models) else self.dask

    @property
    def window(self) -> int:
        """Enough answers under way to keep every slot busy and every batch full, and no more."""
        rounds = (ROUND_ANSWERS for spec in self.called_models if spec.batch)
        batches = (4 * spec.batch_size for spec in self.called_models if spec.is_local)
        return max([3 * self.concurrency, *rounds, *batches])
