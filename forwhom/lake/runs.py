"""A run's folder: its manifest, its lock, and where its tables lie."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

from forwhom.core.clock import new_id
from forwhom.core.errors import ForwhomError
from forwhom.core.text import digest
from forwhom.lake import tables
from forwhom.lake.call_logs import BatchFolder, CallLog
from forwhom.lake.datasets import Dataset
from forwhom.lake.files import read_json, write_json
from forwhom.lake.findings import FINDINGS, NO_FINDINGS, UNSTABLE, Findings
from forwhom.lake.groups import GROUP_CASES, GROUP_METRICS, SERVED
from forwhom.lake.index import link
from forwhom.lake.locks import Lock
from forwhom.lake.logs import CONVERSATIONS, REVIEWS
from forwhom.lake.manifest import METRICS, REMEDIES, WAYS, Manifest, Metric
from forwhom.lake.parquet import Table, is_whole
from forwhom.lake.paths import LakePath, fetched, matching, on_this_machine
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.tables import Row, rows_as

if TYPE_CHECKING:
    import polars as pl

    from forwhom.core.prompts import Prompts


REVIEWS_OF_LOGS = "reviews"  # the index's subject for them
SHARED = "-shared"  # ends the name of a journal whose calls serve several shards

Sharded = Literal["calls", "responses", "scores", "given", "conversations", "reviews"]
_COLUMNS = {"calls": tables.CALLS, "responses": tables.RESPONSES, "scores": tables.SCORES, "given": tables.GIVEN}
_COLUMNS |= {"conversations": CONVERSATIONS, "reviews": REVIEWS}
ANSWERS: tuple[Sharded, ...] = ("responses", "scores")


@dataclass(frozen=True)
class RunFolder:
    lake: Lake
    run_id: str

    @classmethod
    def new(cls, lake: Lake, run_id: str | None = None) -> "RunFolder":
        """The run exists for readers only once its manifest is written."""
        lake.create()
        run = cls(lake, run_id or new_id())
        lake.local(run.path)
        return run

    @property
    def path(self) -> LakePath:
        return self.lake.folder("runs") / self.run_id

    def frozen(self) -> "RunFolder":
        """For reading many of its files."""
        return RunFolder(self.lake.frozen(runs=[f"{self.run_id}/"]), self.run_id)

    def exists(self) -> bool:
        return self.has("manifest")

    def has(self, document: str) -> bool:
        return (self.path / f"{document}.json").exists()

    def read(self, document: str) -> Any:
        return read_json(self.path / f"{document}.json")

    def write(self, document: str, value: Any) -> None:
        write_json(self.path / f"{document}.json", value)

    def prompts(self) -> "dict[str, Prompts]":
        """By benchmark, as they were when the run began."""
        from forwhom.core.prompts import Prompts

        return {benchmark: Prompts(texts) for benchmark, texts in self.read("prompts").items()}

    @property
    def metrics(self) -> Table:
        return Table(self.path / "metrics.parquet", METRICS)

    def metric_rows(self) -> list[Metric]:
        return rows_as(Metric, self.metrics.rows())

    @property
    def remedies(self) -> Table:
        return Table(self.path / "remedies.parquet", REMEDIES)

    @property
    def ways(self) -> Table:
        return Table(self.path / "ways.parquet", WAYS)

    @property
    def group_metrics(self) -> Table:
        return Table(self.path / "groups.parquet", GROUP_METRICS)

    @property
    def group_cases(self) -> Table:
        return Table(self.path / "group_cases.parquet", GROUP_CASES)

    @property
    def unstable(self) -> Table:
        return Table(self.path / "unstable.parquet", UNSTABLE)

    @property
    def overruled(self) -> Table:
        return Table(self.path / "overruled.parquet", tables.OVERRULED)

    @property
    def _beside_metrics(self) -> list[Table]:
        """Tables that are made with the metrics, where a run has rows for them."""
        return [self.remedies, self.ways, self.group_metrics, self.group_cases, self.unstable, self.overruled]

    def findings(self) -> Findings:
        return NO_FINDINGS | cast(Findings, self.read(FINDINGS)) if self.has(FINDINGS) else NO_FINDINGS

    @property
    def drops(self) -> Table:
        return Table(self.path / "drops.parquet", tables.DROPS)

    @property
    def report(self) -> LakePath:
        return self.path / "report.html"

    def table(self, kind: Sharded, shard: str) -> Table:
        return Table(self.path / kind / f"{shard}.parquet", _COLUMNS[kind])

    def tables(self, kind: Sharded) -> list[Table]:
        return [Table(path, _COLUMNS[kind]) for path in matching(self.path / kind, "*.parquet")]

    def frame(self, kind: Sharded, columns: Sequence[str], shards: Iterable[str] | None = None) -> "pl.DataFrame":
        """What these shards, or all, have written so far."""
        import polars as pl

        stored = self.tables(kind) if shards is None else [self.table(kind, shard) for shard in shards]
        fetched(table.path for table in stored)
        schema = pl.Schema(tables.arrow_schema({name: _COLUMNS[kind][name] for name in columns}))
        parts = [pl.DataFrame(table.arrow(columns)) for table in stored if table.exists()]
        return pl.concat([schema.to_frame(), *parts], how="diagonal_relaxed")

    def call_log(self, name: str) -> CallLog:
        return CallLog(self.path / "journal" / f"{name}.jsonl", self.table("calls", name))

    def call_logs(self) -> list[CallLog]:
        """Those that are not yet compacted."""
        parts = {*(folder := self.path / "journal").glob("*.jsonl*"), *on_this_machine(folder).glob("*.jsonl")}
        return [self.call_log(name) for name in sorted({part.name.rpartition(".jsonl")[0] for part in parts})]

    def batches(self, client: str = "") -> BatchFolder:
        return BatchFolder(self.path / "batches" / client)

    def lease(self, name: str) -> Lock:
        """Held by a cluster's leader, or by the worker that has a shard."""
        return self.lake.lock(self.path / "leases" / name)

    def marker(self, shard: str) -> Row | None:
        """What is left to do in a shard. None unless its tables are written."""
        written = self.has(f"shards/{shard}") and all(self.table(kind, shard).exists() for kind in ANSWERS)
        return dict(self.read(f"shards/{shard}")) if written else None

    def mark(self, shard: str, marker: Row | None) -> None:
        """None before a shard's tables are written, and the marker after."""
        if marker:
            self.write(f"shards/{shard}", marker)
        else:
            (self.path / "shards" / f"{shard}.json").unlink(missing_ok=True)

    def expected(self, kind: Sharded) -> list[LakePath]:
        """The files of `responses` or `scores` that the run has written, going by its other files."""
        shards = {path.stem for path in (self.path / "shards").glob("[!.]*.json")}
        if self.metrics.exists():  # so no shard is under way
            shards |= {table.name for table in self.tables("calls") if not table.name.endswith(SHARED)}
        return [self.table(kind, shard).path for shard in sorted(shards)]

    def lost_files(self) -> list[LakePath]:
        """Those that are missing or torn, of the files that can be made again from its calls."""
        return self.frozen()._lost_files()

    def _lost_files(self) -> list[LakePath]:
        manifest = self.manifest()
        answers = {path for kind in ANSWERS for path in (*self.expected(kind), *self.path.glob(f"{kind}/*.parquet"))}
        figures = [self.metrics.path] if manifest.coverage else []
        present = [
            *self.path.glob(f"{SERVED}.json"),
            *self.path.glob(f"{FINDINGS}.json"),
            *(each.path for each in self._beside_metrics if each.exists()),
            *self.path.glob("shards/[!.]*.json"),
        ]
        lost = [
            path for path in (*sorted(answers, key=lambda each: each.parts), *figures, *present) if not is_whole(path)
        ]
        return lost or ([self.path / "scores"] if manifest.scored and figures and not answers else [])

    def remove_lost_files(self) -> None:
        for path in self.lost_files():
            if path.is_file():
                path.unlink()

    def remove_figures(self) -> None:
        for path in (self.metrics.path, *(each.path for each in self._beside_metrics), self.report):
            path.unlink(missing_ok=True)

    def describe_loss(self, lost: Sequence[LakePath]) -> str:
        others = f", and {len(lost) - 1:,} more of the run's files" if lost[1:] else ""
        return (
            f"{lost[0]} is {'damaged' if lost[0].is_file() else 'missing'}{others}. "
            f"`forwhom resume {self.run_id}` makes {'them' if others else 'it'} again from the run's calls."
        )

    def require_whole(self) -> None:
        if lost := self.lost_files():
            raise ForwhomError(self.describe_loss(lost))

    def manifest(self) -> Manifest:
        return Manifest.read(self.path / "manifest.json")

    def update(self, **fields: Any) -> None:
        """Only the holder of the lock may call this."""
        manifest = self.manifest().changed(**fields) if (is_there := self.exists()) else Manifest(**fields)
        if not is_there:
            link(self.lake, "runs", self.run_id, subjects_of(manifest))
        self.write("manifest", manifest.as_json())

    def describe(self) -> Manifest:
        """The manifest, with a run whose process has died shown as interrupted."""
        manifest = self.manifest()
        if manifest.status == RunStatus.RUNNING and not self._lock.is_held:
            manifest = RunFolder(self.lake.live(), self.run_id).manifest()  # it may have finished in between
            if manifest.status == RunStatus.RUNNING:
                return manifest.changed(status=RunStatus.INTERRUPTED, message="Its process ended before the run did.")
        return manifest

    @property
    def _lock(self) -> Lock:
        return self.lake.lock(self.path / "run.lock")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other writers out."""
        with self._lock.taken() as is_ours:
            if not is_ours:
                raise ForwhomError(f"Run {self.run_id} is running in another process. Wait for it, or stop it.")
            shards = map(Lock, self.lake.lock(self.path / "leases").path.glob("*.shard"))
            for shard in (each for each in shards if each.is_held):  # a dead leader's workers take a moment to wind up
                with shard.taken(seconds=60) as is_free:
                    if not is_free:
                        raise ForwhomError(f"A Dask worker is still at work on run {self.run_id}. Stop it first.")
            for leftover in on_this_machine(self.path).rglob(".*.tmp"):
                leftover.unlink()
            with self.lake.recorded(self.path):
                yield

    def remove(self) -> None:
        with self.held():
            self.lake.remove(self.path)


def datasets_of(lake: Lake, run: Manifest) -> Iterator[Dataset]:
    """Those that it asks, or has made."""
    for part in run.plan.get("benchmarks", []):
        yield Dataset(lake, part["name"], part["dataset"], part["version"])
    if made := run.dataset:
        yield Dataset(lake, made["benchmark"], made["dataset"], made["version"])


def series_of(suite: str | None, model: str) -> str:
    """The index's subject for the runs that a trend may join."""
    return digest("series", suite, model)


def alike_runs_of(run: Manifest) -> str:
    """The index's subject for the runs that are likely to have made the same calls to a judge or a builder."""
    return digest("kin", run.kind == RunKind.REBUILD, run.judge, run.benchmarks, run.suite, bool(run.partial))


def subjects_of(run: Manifest) -> list[str]:
    # A baseline gets a judge check every night, and nobody looks for those.
    subjects = [run.source_run_id] if run.source_run_id and run.kind != RunKind.JUDGE_CHECK else []
    if run.kind == RunKind.REVIEW:
        return [REVIEWS_OF_LOGS]
    if run.kind.is_helping:
        return subjects
    has_figures = run.kind != RunKind.REBUILD and not run.partial
    return [*subjects, alike_runs_of(run), *(series_of(run.suite, model) for model in run.models if has_figures)]


def origin_of(run: RunFolder) -> str:
    """The run that first gave a rejudged run's answers."""
    manifest = run.manifest()
    return manifest.origin_run_id or manifest.source_run_id or run.run_id
