"""A rebuild is a run: recorded before its first call, journaled, budgeted and resumable."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, cast

from forwhom.benchmarks.items import Item, item_columns, to_row
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.models import MAX_TOKENS, check_callable, model_spec
from forwhom.config.prompts import load_prompts
from forwhom.config.settings import Config, RunSettings, validated
from forwhom.core.clock import now
from forwhom.core.errors import UsageError
from forwhom.core.prompts import Prompts
from forwhom.engine.cluster import Spreader
from forwhom.engine.leases import Lease, Returned
from forwhom.engine.plan import Paced
from forwhom.engine.progress import Watch
from forwhom.engine.session import Calling
from forwhom.engine.usage import totals
from forwhom.lake import tables
from forwhom.lake.datasets import STARTER, Dataset, check_name
from forwhom.lake.draft import Draft, place_of, write_draft
from forwhom.lake.files import read_json, write_json, write_rows
from forwhom.lake.raw import batch_files
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.models.backends.call_counter import CallCounter, estimate_of
from forwhom.models.cache import CallCache
from forwhom.models.calls import Decoding
from forwhom.models.client import Client
from forwhom.models.journal import Journal, UnsavedJournal
from forwhom.sources.published import releases
from forwhom.synthesis.cluster_stages import LeaderShop, PartDone, StagePart, WorkerShop, gather_parts
from forwhom.synthesis.recipe import Construction, Made
from forwhom.synthesis.seeds import Shelf
from forwhom.synthesis.stages import Workshop

AsTask = Callable[[str, Callable[[], Awaitable[Any]]], Awaitable[Any]]
OnWorker = Callable[[Lease, StagePart], Awaitable[Returned]]


def _directly(name: str, work: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
    return work()


class RebuildPlan(Paced, frozen=True):
    kind: Literal["rebuild"] = "rebuild"
    benchmark: str
    name: str
    decoding: Decoding
    options: dict[str, Any]

    @property
    def construction(self) -> Construction:
        return construction_of(self.benchmark)

    def select(self, lake: Lake) -> Row:
        shelf = Shelf(lake, self.construction.options_type(**self.options), self.limit, self.seed)
        return {"seeds": self.construction.select(shelf), "funnel": shelf.funnel}

    def workshop(self, client: Client, prompts: Prompts, kind: type[Workshop] = Workshop, **parts: Any) -> Workshop:
        options = self.construction.options_type(**self.options)
        return kind(client, self.decoding, prompts, options, self.limit, self.seed, window=self.window, **parts)


def construction_of(benchmark: str) -> Construction:
    if not (address := get_benchmark(benchmark).construction):
        raise UsageError(f"{benchmark} has no recipe to rebuild it by. `forwhom build --from` takes files.")
    construction: Construction = resolve_name(address)()
    return construction


def plan_rebuild(
    benchmark: str, model: str, name: str, config: Config, lake: Lake, shared: RunSettings, own: RunSettings, base: Path
) -> tuple[RebuildPlan, dict[str, Prompts]]:
    """An evaluation's limit, options and cap on answers mean something else here, so those come from `own`.

    Paths among the options are relative to `base`.
    """
    protocol, construction = get_benchmark(benchmark), construction_of(benchmark)
    check_name(name)
    if name == STARTER or name in releases(benchmark):
        raise UsageError(f"{name!r} names a dataset that is not rebuilt. Give another --name.")
    options = validated(construction.options_type, own.options, "the options")
    if (kind := construction.raw_source(options)) and not batch_files(lake, kind, "rows.parquet"):
        raise UsageError(f"{benchmark} is rebuilt from raw_{kind}, which is empty. Run `forwhom ingest {kind}` first.")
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


class Rebuilding(Calling):
    def __init__(self, run: RunFolder, watch: Watch, lease: Lease | None = None) -> None:
        super().__init__(run, watch, RebuildPlan.model_validate(run.manifest()["plan"]), lease)
        self.plan = cast(RebuildPlan, self.pace)
        self.funnel: list[Row] = []
        self._seeds: Row = {}

    def select(self) -> None:
        path = self.run.path / "seeds.json"
        if not path.exists():
            write_json(path, self.plan.select(self.run.lake))
        stored = read_json(path)
        self._seeds, self.funnel = stored["seeds"], stored["funnel"]

    async def construct(self, as_task: AsTask, slots: int = 0, on_worker: OnWorker | None = None) -> Made:
        """With `slots` on a cluster, each stage's calls are made there."""

        async def spread(parts: Sequence[StagePart]) -> None:
            assert on_worker is not None
            by_journal = {part.journal: part for part in parts}
            await Spreader(self, slots).spread(
                list(by_journal), lambda lease: on_worker(lease, by_journal[lease.journal])
            )

        shop = self._shop(as_task, kind=LeaderShop, run=self.run, spread=spread) if slots else self._shop(as_task)
        gather_parts(self.run, shop)
        return await self.plan.construction.construct(self._seeds, shop)

    async def make_calls_of(self, part: StagePart) -> None:
        """As a cluster's worker."""
        self.select()
        with contextlib.suppress(PartDone):
            await self.plan.construction.construct(self._seeds, self._shop(_directly, kind=WorkerShop, part=part))

    def _shop(self, as_task: AsTask, **more: Any) -> Workshop:
        return self.plan.workshop(
            self.client("builder", self.plan.models[0], self.cache),
            Prompts(read_json(self.run.prompts)[self.plan.benchmark]),
            labels={"run_id": self.run.run_id, "benchmark": self.plan.benchmark},
            journal=self.journal,
            as_task=as_task,
            watch=self.watch,
            funnel=self.funnel,
            min_usable=self.plan.min_scored,
            **more,
        )

    def draft(self, made: Made, folder: Path) -> tuple[Draft, Dataset]:
        columns = item_columns(get_benchmark(self.plan.benchmark).item_type)
        draft = write_draft(folder, columns, (to_row(piece.value) for piece in made))
        dataset = place_of(draft, self.run.lake, self.plan.benchmark, self.plan.name)
        lineage = [
            dataset.key
            | {"item_id": piece.value.item_id, "run_id": self.run.run_id, "source": view, "source_id": row_id}
            for piece in made
            if isinstance(piece.value, Item)
            for view, row_id in dict.fromkeys(piece.origins)
        ]
        write_rows(folder / "lineage.parquet", tables.LINEAGE, lineage)
        return draft, dataset

    def provenance(self) -> Row:
        rows = [row for each in self._seeds.values() for row in each]
        drawn = Counter(filter(None, (row.get("source") or row.get("site") or row.get("subreddit") for row in rows)))
        return {
            "origin": "rebuilt",
            "run_id": self.run.run_id,
            "builder": self.plan.models[0].model,
            "code_version": self.run.manifest()["code_version"],
            "sources": [],
            "drawn_from": [f"{name}: {count:,} rows" for name, count in sorted(drawn.items())],
            "licences": sorted({row["licence"] for row in rows if row.get("licence")}),
            "funnel": self.funnel,
        }

    def finish(self, status: str, message: str | None = None, dataset: Dataset | None = None) -> None:
        key = {"run_id": self.run.run_id} | (dataset.key if dataset else {"benchmark": self.plan.benchmark})
        write_rows(self.run.path / "drops.parquet", tables.DROPS, [key | row for row in _drops(self.funnel)])
        made = dataset and dataset.key | {"items": dataset.manifest()["items"], "card": str(dataset.path / "card.md")}
        ending = {"status": status, "message": message, "finished_at": now(), "funnel": self.funnel, "dataset": made}
        self.run.update(**ending, **totals(self.run))


def _drops(funnel: list[Row]) -> Iterator[Row]:
    return ({"stage": each["stage"], "reason": why, "rows": n} for each in funnel for why, n in each["dropped"].items())


async def estimate(lake: Lake, plan: RebuildPlan, prompts: Prompts) -> Row:
    def unsaved(name: str) -> Journal:
        return UnsavedJournal()

    counter, cache = CallCounter("builder", plan.models[0]), CallCache(lake.call_cache, None, reuse=not plan.no_cache)
    shop = plan.workshop(counter.client(cache), prompts, labels={}, journal=unsaved, as_task=_directly)
    try:
        await plan.construction.construct(plan.select(lake)["seeds"], shop)
    finally:
        cache.close()
    note = "Assumes that every row passes every stage, with no retry. Calls that earlier rebuilds made are left out."
    return estimate_of([{"benchmark": plan.benchmark} | counter.usage()], [note])
