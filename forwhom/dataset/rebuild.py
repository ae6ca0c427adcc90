"""A rebuild is a run: recorded before its first call, journaled, budgeted and resumable."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from forwhom.benchmarks.items import Item, item_columns, to_row
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.models import MAX_TOKENS, check_callable, model_spec
from forwhom.config.prompts import load_prompts
from forwhom.config.settings import Config, RunSettings, validated
from forwhom.core.errors import UsageError
from forwhom.core.prompts import Prompts
from forwhom.engine.cluster import spread
from forwhom.engine.leases import Lease, Returned
from forwhom.engine.plan import BasePlan
from forwhom.engine.record import record_end
from forwhom.engine.session import Session
from forwhom.lake.call_cache import CallCache
from forwhom.lake.datasets import STARTER, Dataset, FunnelStep, check_name
from forwhom.lake.draft import Draft, place_of, write_draft
from forwhom.lake.raw import raw_tables
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.tables import Row
from forwhom.models.backends.call_counter import CallCounter, estimate_of
from forwhom.models.calls import Decoding
from forwhom.models.client import Client
from forwhom.models.journal import Journal
from forwhom.sources.published import releases
from forwhom.synthesis.cluster_stages import LeaderStages, PartDone, StagePart, WorkerStages, gather_parts
from forwhom.synthesis.recipe import Made, Recipe
from forwhom.synthesis.seeds import SeedSelector
from forwhom.synthesis.stages import Piece, Stages

AsTask = Callable[[str, Callable[[], Awaitable[Any]]], Awaitable[Any]]
OnWorker = Callable[[Lease, StagePart], Awaitable[Returned]]


def _directly(name: str, work: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
    return work()


class RebuildPlan(BasePlan, frozen=True):
    kind: RunKind = RunKind.REBUILD
    benchmark: str
    name: str
    decoding: Decoding
    options: dict[str, Any]

    @property
    def recipe(self) -> Recipe:
        return recipe_of(self.benchmark)

    @property
    def has_a_sheet(self) -> bool:
        """Whether its cases are added to a table of the team's, from which the dataset is then built."""
        return "sheet" in self.options

    def select(self, lake: Lake) -> Row:
        selector = SeedSelector(lake, self.recipe.options_type(**self.options), self.limit, self.seed, self.name)
        return {"seeds": self.recipe.select(selector), "funnel": selector.funnel}

    def stages(self, client: Client, prompts: Prompts, kind: type[Stages] = Stages, **parts: Any) -> Stages:
        options = self.recipe.options_type(**self.options)
        return kind(client, self.decoding, prompts, options, self.limit, self.seed, window=self.window, **parts)


def recipe_of(benchmark: str) -> Recipe:
    if not (address := get_benchmark(benchmark).data_layout.recipe):
        raise UsageError(f"{benchmark} has no recipe to rebuild it by. `forwhom build --from` takes files.")
    recipe: Recipe = resolve_name(address)()
    return recipe


def plan_rebuild(
    benchmark: str, model: str, name: str, config: Config, lake: Lake, shared: RunSettings, own: RunSettings, base: Path
) -> tuple[RebuildPlan, dict[str, Prompts]]:
    """An evaluation's limit, options and cap on answers mean something else here, so those come from `own`.

    Paths among the options are relative to `base`.
    """
    protocol, recipe = get_benchmark(benchmark), recipe_of(benchmark)
    check_name(name)
    if name == STARTER or name in releases(benchmark):
        raise UsageError(f"{name!r} names a dataset that is not rebuilt. Give another --name.")
    options = validated(recipe.options_type, own.options, "the options")
    if (kind := recipe.raw_source(options)) and not raw_tables(lake, kind):
        raise UsageError(f"{benchmark} is rebuilt from raw_{kind}, which is empty. Run `forwhom ingest {kind}` first.")
    recipe.check(lake, name, options)
    prompts = load_prompts([protocol], shared.prompts, building=True)
    spec = model_spec(model, config, shared, shared.base_url, shared.api_key_env, "--base-url")
    check_callable([spec], shared.max_cost)
    decoding = Decoding(0.7, 0.95, MAX_TOKENS).overridden_by(spec.decoding)
    plan = RebuildPlan(
        benchmark=benchmark,
        name=name,
        models=[spec],
        decoding=decoding.overridden_by(Decoding(max_tokens=own.max_tokens)),
        options={
            key: str((base / v).absolute()) if isinstance(v, Path) else v for key, v in options.model_dump().items()
        },
        limit=own.limit,
        **shared.model_dump(include={"seed", "concurrency", "max_cost", "min_scored", "no_cache", "dask"}),
    )
    return plan, prompts


class Rebuild:
    def __init__(self, session: Session[RebuildPlan]) -> None:
        self.session, self.run, self.plan = session, session.run, session.plan
        self.recipe = self.plan.recipe
        self.funnel: list[FunnelStep] = []
        self._seeds: Row = {}

    def select(self) -> None:
        if not self.run.has("seeds"):
            self.run.write("seeds", self.plan.select(self.run.lake))
        stored = self.run.read("seeds")
        self._seeds, self.funnel = stored["seeds"], stored["funnel"]

    async def construct(self, as_task: AsTask, slots: int, on_worker: OnWorker) -> Made:
        """With `slots` on a cluster, each stage's calls are made there."""

        async def hand_out(parts: Sequence[StagePart]) -> None:
            named = {part.journal: part for part in parts}
            await spread(self.session, slots, list(named), lambda lease: on_worker(lease, named[lease.journal]))

        leading: Row = {"kind": LeaderStages, "folder": self.run, "spread": hand_out} if slots else {}
        stages = self._stages(as_task, **leading)
        gather_parts(self.run, stages)
        return await self.recipe.construct(self._seeds, stages)

    async def make_calls_of(self, part: StagePart) -> None:
        """As a cluster's worker."""
        self.select()
        with contextlib.suppress(PartDone):
            await self.recipe.construct(self._seeds, self._stages(_directly, kind=WorkerStages, part=part))

    def _stages(self, as_task: AsTask, **more: Any) -> Stages:
        return self.plan.stages(
            self.session.client("builder", self.plan.models[0]),
            self.session.prompts[self.plan.benchmark],
            labels={"run_id": self.run.run_id, "benchmark": self.plan.benchmark},
            journal=self.session.journal,
            as_task=as_task,
            watch=self.session.watch,
            funnel=self.funnel,
            min_usable=self.plan.min_scored,
            **more,
        )

    def draft(self, made: Made, folder: Path) -> tuple[Draft, Dataset]:
        columns = item_columns(get_benchmark(self.plan.benchmark).item_type)
        draft = write_draft(folder, columns, (to_row(piece.value) for piece in made))
        dataset = place_of(draft, self.run.lake, self.plan.benchmark, self.plan.name)
        items = (piece for piece in made if isinstance(piece.value, Item))
        draft.lineage.write(self.lineage(dataset, ((piece.value.item_id, piece) for piece in items)))
        return draft, dataset

    def lineage(self, dataset: Dataset, made: Iterable[tuple[str, Piece[Any]]]) -> list[Row]:
        return [
            dataset.key | {"item_id": item_id, "run_id": self.run.run_id, "source": view, "source_id": row_id}
            for item_id, piece in made
            for view, row_id in dict.fromkeys(piece.origins)
        ]

    def provenance(self) -> Row:
        rows = [row for each in self._seeds.values() for row in each]
        drawn = Counter(filter(None, (row.get("source") or row.get("site") or row.get("subreddit") for row in rows)))
        return {
            "origin": "rebuilt",
            "run_id": self.run.run_id,
            "builder": self.plan.models[0].model,
            "code_version": self.run.manifest().code_version,
            "sources": [],
            "drawn_from": [f"{name}: {count:,} rows" for name, count in sorted(drawn.items())],
            "licences": sorted({row["licence"] for row in rows if row.get("licence")}),
            "funnel": self.funnel,
        }

    def complete(self, dataset: Dataset) -> None:
        self.finish("completed", dataset=dataset)

    def finish(self, status: str, message: str | None = None, dataset: Dataset | None = None, **about: Any) -> None:
        key = {"run_id": self.run.run_id} | (dataset.key if dataset else {"benchmark": self.plan.benchmark})
        self.run.drops.write([key | row for row in _drops(self.funnel)])
        made = dataset and dataset.key | {"items": dataset.manifest()["items"], "card": dataset.card, **about}
        record_end(self.run, status, message, funnel=self.funnel, dataset=made)


def _drops(funnel: list[FunnelStep]) -> Iterator[Row]:
    return ({"stage": each["stage"], "reason": why, "rows": n} for each in funnel for why, n in each["dropped"].items())


async def estimate(lake: Lake, plan: RebuildPlan, prompts: Prompts) -> Row:
    counter, cache = CallCounter("builder", plan.models[0]), CallCache(lake, None, reuse=not plan.no_cache)
    stages = plan.stages(
        counter.client(cache), prompts, labels={}, journal=lambda name: Journal(), as_task=_directly, is_dry=True
    )
    try:
        await plan.recipe.construct(plan.select(lake)["seeds"], stages)
    finally:
        cache.close()
    note = "Assumes that every row passes every stage, with no retry. Calls that earlier rebuilds made are left out."
    return estimate_of([{"benchmark": plan.benchmark} | counter.usage()], [note])
