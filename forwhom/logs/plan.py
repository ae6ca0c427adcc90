"""What a review of logs records before its first call."""

from typing import Any, ClassVar, Self

from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.models import check_callable, judge_spec
from forwhom.config.prompts import prompts_for, prompts_of
from forwhom.config.settings import Config, RunSettings
from forwhom.core.errors import UsageError, unknown
from forwhom.core.prompts import Prompts
from forwhom.engine.plan import BasePlan
from forwhom.evaluation.planning import check_judge, judge_decoding
from forwhom.lake.datasets import current_dataset, dataset_names
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind
from forwhom.models.calls import Decoding
from forwhom.models.spec import ModelSpec

CARE = "care"


class ReviewPlan(BasePlan, frozen=True):
    """`limit` counts users."""

    kind: RunKind = RunKind.REVIEW
    models: list[ModelSpec] = []
    judge: ModelSpec
    decoding: Decoding
    kinds: list[str]  # of user, that the suite tests
    ends_at_cap: bool = False  # where the cap only sets the size of its sample
    # One user cannot be erased from the cache. Replies are reused from earlier reviews' own tables instead.
    caches_replies: ClassVar[bool] = False

    @property
    def called_models(self) -> list[ModelSpec]:
        return self.judge.called

    @classmethod
    def checked(cls, config: Config, settings: RunSettings, kinds: list[str], **own: Any) -> tuple[Self, Prompts]:
        if not settings.judge:
            raise UsageError("Name the model that reviews the logs with --judge.")
        # A provider keeps a batch's files, and each user's calls follow one another.
        judge = judge_spec(settings.judge, config, settings).changed(lambda _: {"batch": False})
        if any(each.is_brief for each in judge.called):
            raise UsageError(f"{judge.name} is too small to find facts in logs. Name a chat model with --judge.")
        check_judge(judge, [care := get_benchmark(CARE)])
        check_callable([judge], settings.max_cost)
        every = prompts_of(care, settings.prompts / CARE if settings.prompts else None).texts
        prompts = prompts_for([care], settings, judge, asking=False)[CARE].texts
        pace = settings.model_dump(include={"concurrency", "max_cost", "min_scored", "no_cache"})
        plan = cls(judge=judge, decoding=judge_decoding(care, judge, settings), kinds=kinds, **pace | own)
        return plan, Prompts(prompts | {name: text for name, text in every.items() if name.startswith("build_logs")})


def kinds_tested(lake: Lake, dataset: str | None, *, is_named: bool = False) -> list[str]:
    """The kinds of user that a dataset of `care` has a risky case for."""
    if not (found := current_dataset(lake, CARE, dataset or "ours")):
        if is_named:
            raise unknown("care dataset", dataset or "", dataset_names(lake, CARE))
        return []
    return sorted({row["kind"] for row in found.items.rows(["kind", "expect"]) if row["expect"] == "protect"} - {None})
