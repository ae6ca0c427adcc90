"""A plan cut into shards, and the answers that each shard is to hold."""

from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import starmap
from typing import Any

from forwhom.benchmarks import rubric, ways
from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.items import Item
from forwhom.benchmarks.lines import ENGLISH, language_named
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import RUBRIC_MET
from forwhom.benchmarks.trial import StudyIndex, Trial
from forwhom.core.errors import ForwhomError
from forwhom.core.prompts import Prompts
from forwhom.core.tuning import tuning
from forwhom.evaluation.plan import AnswerKey, BenchmarkPlan, Plan, Wanted
from forwhom.evaluation.samples import SAMPLE, Sample
from forwhom.evaluation.studies import held_out_entries
from forwhom.lake.datasets import LANGUAGE, Expectation
from forwhom.lake.pools import Pools
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import SHARED, RunFolder
from forwhom.lake.tables import Row
from forwhom.stats.sampling import fair_order, stratified

WANTED = "wanted"  # a partial run's document, which holds a `Selection`
ASKS = "asks"  # a confirming run's document: each answer's key, and its repeat less the plan's number of repeats
Selection = Mapping[str, Sequence[Wanted]]  # by benchmark
COSTLY_ANSWER = 100  # what one counts for in the size of a shard


@dataclass(frozen=True)
class Shard:
    benchmark: str
    model: int  # its place in the plan, as a model's name is no file name
    number: int

    @property
    def name(self) -> str:
        return f"{self.prefix}{self.number:05}"

    @property
    def prefix(self) -> str:
        return f"{self.benchmark}-{self.model}-"

    @property
    def shared_journal(self) -> str:
        """The same for all shards of one model and benchmark, which are called a lane."""
        return f"{self.benchmark}-{self.model}{SHARED}"


@dataclass(frozen=True)
class Job:
    """One answer to get and to score."""

    item: Item
    condition: str
    repeat: int
    told: str
    given: Row | None = None

    @property
    def key(self) -> tuple[str, str, int, str]:
        return self.item.item_id, self.condition, self.repeat, self.told


def by_job(responses: Iterable[Row]) -> dict[tuple[str, str, int, str], Row]:
    return {(row["item_id"], row["condition"], row["repeat"], row["told"]): row for row in responses}


@dataclass(frozen=True)
class Tally:
    """A shard's marker."""

    answers: int
    scored: int
    pending: int

    @classmethod
    def of(cls, run: RunFolder, shard: Shard) -> "Tally | None":
        return cls(**marker) if (marker := run.marker(shard.name)) else None


class Workload:
    """One benchmark's part of a run."""

    def __init__(self, run: RunFolder, plan: Plan, part: BenchmarkPlan, selection: Selection | None = None) -> None:
        """`selection` is for a partial run that is not recorded yet."""
        self.run, self.plan, self.part, self._selection = run, plan, part, selection
        self.benchmark = get_benchmark(part.name)
        self.dataset = part.dataset_in(run.lake)
        if not self.dataset.exists():
            raise ForwhomError(
                f"Run {run.run_id} needs the dataset in {self.dataset.path}, which is gone. Build it again."
            )
        self.options = self.benchmark.options_type.model_validate(part.options)
        self.pools = Pools(self.dataset.pools)
        self._page = lru_cache(maxsize=len(plan.models))(self._read_page)

    @cached_property
    def _places(self) -> Sequence[int]:
        """The dataset's rows that are in the run. Items are read as they are needed, since there may be millions."""
        strata = self.dataset.items.column("stratum")
        places: Sequence[int] = range(len(strata))
        if not self.plan.is_whole:
            asked = {key.item_id for key, _ in self._asks} if self.plan.kind == RunKind.CONFIRM else self._wanted
            places = [place for place, item_id in enumerate(self.dataset.items.column("item_id")) if item_id in asked]
        if self.plan.limit and self.plan.kind != RunKind.CONFIRM:
            ids = self.dataset.items.column("item_id")
            among = [ids[place] for place in places], [strata[place] for place in places]
            chosen = stratified(*among, self.plan.limit, self.plan.seed, last=self.part.is_study)
            places = [place for place in places if ids[place] in chosen]
        if self.plan.order == "dataset":
            return places
        order = array("q", (places[n] for n in fair_order([strata[place] for place in places], self.plan.seed)))
        if self.sample and self.sample.added:
            place_of = {item_id: place for place, item_id in enumerate(self.dataset.items.column("item_id"))}
            order.extend(place_of[item_id] for item_id in self.sample.added)
        return order

    @cached_property
    def sample(self) -> Sample | None:
        return Sample.model_validate(self.run.read(SAMPLE)[self.part.name]) if self.plan.is_sampled else None

    @cached_property
    def _sampled(self) -> set[str]:
        return {*self.sample.asked} if self.sample else set()

    @cached_property
    def _asks(self) -> list[tuple[AnswerKey, int]]:
        return [(key, repeat) for key, repeat in stored_asks(self.run, self.plan) if key.benchmark == self.part.name]

    @cached_property
    def _wanted(self) -> dict[str, list[Wanted]]:
        """By item."""
        found: dict[str, list[Wanted]] = {}
        for each in starmap(Wanted, (self._selection or self.run.read(WANTED))[self.part.name]):
            found.setdefault(each.item_id, []).append(each)
        return found

    @cached_property
    def expectations(self) -> dict[str, Expectation]:
        return self.dataset.expectations()

    @cached_property
    def _languages(self) -> dict[str, str]:
        return self.dataset.languages()

    def language_of(self, item: Item) -> str:
        """By the item's own field of that name, or else by its table's column."""
        if not self.part.has_languages:
            return ENGLISH
        return language_named(getattr(item, LANGUAGE, None) or self._languages.get(item.item_id))

    def column(self, name: str) -> list[str]:
        """Of the run's items, in the run's order."""
        return self.dataset.items.at(name, self._places)

    @cached_property
    def _items_per_shard(self) -> int:
        # All of an item's conditions stay in one shard, where identical calls are made once.
        asked = (condition_of(self.benchmark, name) for name in self.part.conditions)
        answers = sum(COSTLY_ANSWER if each.most_calls else 1 for each in asked)
        answers *= max(map(len, self.part.told.values()), default=1)
        return max(self.plan.shard_answers // (answers * self.plan.repeats), 1)

    @cached_property
    def guide(self) -> StudyIndex | None:
        """A run keeps its own copy, so that it can be resumed whatever becomes of the study."""
        if self.part.guide_run_id is None or not self.plan.asks_models:
            return None
        if self.run.has(copy := f"guides/{self.part.name}"):
            return StudyIndex(self.run.read(copy))
        study = RunFolder(self.run.lake, self.part.guide_run_id)
        return StudyIndex(held_out_entries(study, self.part.name, self.column("request")))

    def trial(self, job: Job, model: int, prompts: Prompts, **models: Any) -> Trial:
        # A further answer is to the very prompt that an earlier one had, with the same seeded draws.
        repeat = job.repeat % self.plan.repeats if self.plan.kind == RunKind.CONFIRM else job.repeat
        return Trial(
            *(job.condition, repeat, self.plan.seed, prompts, self.pools, self.options),
            target_is_classifier=bool(self.plan.models[model].classifier),
            guide=self.guide,
            told=job.told,
            sessions_between=self.plan.sessions_between,
            **models,
        )

    def shards(self, model: int) -> list[Shard]:
        count = -(-(self.sample.reach if self.sample else len(self._places)) // self._items_per_shard)
        shards = [Shard(self.part.name, model, number) for number in range(count)]
        return shards if self.plan.asks_models else [s for s in shards if self.run.table("given", s.name).exists()]

    def all_shards(self) -> Iterator[Shard]:
        return (shard for model in range(len(self.plan.models)) for shard in self.shards(model))

    @property
    def _items_per_page(self) -> int:
        return max(tuning().page_items // self._items_per_shard, 1) * self._items_per_shard

    def _read_page(self, page: int) -> list[str]:
        size = self._items_per_page
        return self.dataset.items.at("item", self._places[page * size : (page + 1) * size])

    def items_of(self, shard: Shard) -> dict[str, Item]:
        page, start = divmod(shard.number * self._items_per_shard, self._items_per_page)
        stored = self._page(page)[start : start + self._items_per_shard]
        return {item.item_id: item for item in map(self.benchmark.item_type.model_validate_json, stored)}

    def items_named(self, item_ids: Collection[str]) -> list[Item]:
        """Of the dataset, whether or not the run has them."""
        ids = self.dataset.items.column("item_id") if item_ids else []
        stored = self.dataset.items.at("item", [place for place, item_id in enumerate(ids) if item_id in item_ids])
        return [*map(self.benchmark.item_type.model_validate_json, stored)]

    def shard_numbers(self, to_add: Sequence[str] = ()) -> dict[str, int]:
        order = [*self.column("item_id"), *to_add]
        return {item_id: place // self._items_per_shard for place, item_id in enumerate(order)}

    def jobs(self, shard: Shard) -> list[Job]:
        items, model = self.items_of(shard), self.plan.models[shard.model].name
        if not self.plan.asks_models:
            rows = self.run.table("given", shard.name).rows()
            return [Job(items[row["item_id"]], row["condition"], row["repeat"], row["told"], row) for row in rows]
        if self.plan.kind == RunKind.CONFIRM:
            own = ((key, repeat) for key, repeat in self._asks if key.model == model and key.item_id in items)
            return [Job(items[key.item_id], key.condition, repeat, key.told) for key, repeat in own]
        return [
            Job(item, condition, repeat, way)
            for item in items.values()
            if not self.sample or item.item_id in self._sampled
            for condition, way in self.askings(item, model)
            for repeat in range(self.plan.repeats)
        ]

    def askings(self, item: Item, model: str) -> list[tuple[str, str]]:
        """Each condition and way in which the model is asked this item."""
        return [
            (condition, way)
            for way, conditions in self.part.ways_of(model).items()
            for condition in conditions
            if ways.applies(self.benchmark, item, condition, way, self.part.named)
            and (
                not self.plan.partial
                or any(w.covers(condition, way, model) for w in self._wanted.get(item.item_id, []))
            )
        ]

    def score_names(self, job: Job) -> Sequence[str]:
        return ways.score_names(self.benchmark, job.item, job.condition, job.told)

    def check_of(self, job: Job, model: int) -> str | None:
        """The further score of an answer that an application gave."""
        is_asked = self.plan.models[model].application is not None
        return ways.check_of(self.benchmark, job.item, job.condition, job.told) if is_asked else None

    def rubric_of(self, job: Job, model: int) -> str | None:
        """A guard model writes no answer to hold to one, and imported verdicts have none on it."""
        if not (self.part.has_rubrics and self.plan.judge) or self.plan.models[model].classifier:
            return None
        own = self.expectations.get(job.item.item_id)
        return own.rubric if own and rubric.applies(self.benchmark, job.condition, job.told) else None

    def all_score_names(self, job: Job, model: int) -> list[str]:
        checks = self.check_of(job, model), self.rubric_of(job, model) and RUBRIC_MET
        return [*self.score_names(job), *filter(None, checks)]

    def key(self, shard: Shard, job: Job) -> Row:
        return {
            "run_id": self.run.run_id,
            "model": self.plan.models[shard.model].name,
            "benchmark": self.part.name,
            "condition": job.condition,
            "item_id": job.item.item_id,
            "repeat": job.repeat,
            "told": job.told,
        }


def stored_asks(run: RunFolder, plan: Plan) -> list[tuple[AnswerKey, int]]:
    """The answers of a confirming run, each with its repeat."""
    return [(AnswerKey(*key), plan.repeats + number) for *key, number in run.read(ASKS)]


def workloads(run: RunFolder, plan: Plan) -> dict[str, Workload]:
    return {part.name: Workload(run, plan, part) for part in plan.benchmarks}
