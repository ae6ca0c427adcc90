"""A run's folder: its manifest, its lock, and where its tables lie."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forwhom.core.clock import new_id
from forwhom.core.errors import ForwhomError, UsageError
from forwhom.lake.baselines import current_baselines
from forwhom.lake.files import is_whole, read_json, write_json
from forwhom.lake.locks import is_held, trying_lock
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row

log = logging.getLogger(__name__)

JUDGE_CHECK = "judge-check"  # the kind of run that tests a judge, and has no responses or figures
SHARED = "-shared"  # ends the name of a journal whose calls serve several shards


@dataclass(frozen=True)
class RunFolder:
    lake: Lake
    run_id: str

    @classmethod
    def new(cls, lake: Lake) -> "RunFolder":
        """The run exists for readers only once its manifest is written."""
        lake.create()
        run = cls(lake, new_id())
        run.path.mkdir(parents=True)
        return run

    @property
    def path(self) -> Path:
        return self.lake.runs / self.run_id

    @property
    def prompts(self) -> Path:
        return self.path / "prompts.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.parquet"

    @property
    def remedies(self) -> Path:
        return self.path / "remedies.parquet"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def leases(self) -> Path:
        return self.path / "leases"

    @property
    def batches(self) -> Path:
        return self.path / "batches"

    def guide(self, benchmark: str) -> Path:
        return self.path / "guides" / f"{benchmark}.json"

    def table(self, name: str, shard: str) -> Path:
        return self.path / name / f"{shard}.parquet"

    def tables(self, name: str) -> list[Path]:
        return sorted((self.path / name).glob("*.parquet"))

    def journal(self, shard: str) -> Path:
        return self.path / "journal" / f"{shard}.jsonl"

    def journals(self) -> list[Path]:
        return sorted((self.path / "journal").glob("*.jsonl"))

    def marker(self, shard: str) -> Path:
        """Written after a shard's tables, and says what is left to do in it."""
        return self.path / "shards" / f"{shard}.json"

    def expected(self, table: str) -> list[Path]:
        """The files of `responses` or `scores` that the run has written, going by its other files."""
        shards = {path.stem for path in (self.path / "shards").glob("[!.]*.json")}
        if self.metrics.exists():  # so no shard is under way
            shards |= {path.stem for path in self.tables("calls") if not path.stem.endswith(SHARED)}
        return [self.table(table, shard) for shard in sorted(shards)]

    def lost_files(self) -> list[Path]:
        """Those that are missing or torn, of the files that can be made again from its calls."""
        manifest = self.manifest()
        tables = {path for name in ("responses", "scores") for path in (*self.expected(name), *self.tables(name))}
        figures = [self.metrics] if manifest.get("coverage") else []
        present = [*self.path.glob("remedies.parquet"), *self.path.glob("shards/[!.]*.json")]
        lost = [path for path in (*sorted(tables), *figures, *present) if not is_whole(path)]
        return lost or ([self.path / "scores"] if manifest.get("scored") and figures and not tables else [])

    def told_of(self, lost: Sequence[Path]) -> str:
        others = f", and {len(lost) - 1:,} more of the run's files" if lost[1:] else ""
        return (
            f"{lost[0]} is {'damaged' if lost[0].is_file() else 'missing'}{others}. "
            f"`forwhom resume {self.run_id}` makes {'them' if others else 'it'} again from the run's calls."
        )

    def require_whole(self) -> None:
        if lost := self.lost_files():
            raise ForwhomError(self.told_of(lost))

    def manifest(self) -> Row:
        manifest: Row = read_json(self.path / "manifest.json")
        return manifest

    def update(self, **fields: Any) -> None:
        """Only the holder of the lock may call this."""
        path = self.path / "manifest.json"
        write_json(path, (read_json(path) if path.exists() else {}) | fields)

    def describe(self) -> Row:
        """The manifest, with a run whose process has died shown as interrupted."""
        manifest = self.manifest()
        if manifest["status"] == "running" and not is_held(self.path / "run.lock"):
            manifest = self.manifest()  # it may have finished in between
            if manifest["status"] == "running":
                manifest |= {"status": "interrupted", "message": "Its process ended before the run did."}
        return manifest

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other writers out."""
        with trying_lock(self.path / "run.lock") as is_ours:
            if not is_ours:
                raise ForwhomError(f"Run {self.run_id} is running in another process. Wait for it, or stop it.")
            for shard in self.leases.glob("*.shard"):  # a dead leader's workers take a moment to wind up
                with trying_lock(shard, seconds=60) as is_free:
                    if not is_free:
                        raise ForwhomError(f"A Dask worker is still at work on run {self.run_id}. Stop it first.")
            for leftover in self.path.rglob(".*.tmp"):
                leftover.unlink()
            yield


def origin_of(run: RunFolder) -> str:
    """The run that first gave a rejudged run's answers."""
    manifest = run.manifest()
    return str(manifest.get("origin_run_id") or manifest.get("source_run_id") or run.run_id)


def run_ids(lake: Lake) -> list[str]:
    return sorted(path.parent.name for path in lake.runs.glob("*/manifest.json"))


def describe_runs(lake: Lake) -> list[Row]:
    """Every readable run's manifest, oldest first."""
    manifests = []
    for run_id in run_ids(lake):
        try:
            manifests.append(RunFolder(lake, run_id).describe())
        except ForwhomError as error:
            log.warning("Left out: %s", error)
    return sorted(manifests, key=lambda manifest: manifest["started_at"])


def find_run(lake: Lake, name: str) -> RunFolder:
    """The run with this id or unique prefix, or that a baseline of this name pins, or the newest for `latest`."""
    if name == "latest":
        matches = [manifest["run_id"] for manifest in describe_runs(lake) if manifest["kind"] != JUDGE_CHECK][-1:]
    elif name[:1].isalpha() and (pinned := current_baselines(lake).get(name)):
        if pinned not in run_ids(lake):
            raise UsageError(f"The baseline {name!r} pins run {pinned}, which is gone. Restore it, or pin another.")
        matches = [pinned]
    else:
        matches = [run_id for run_id in run_ids(lake) if name and run_id.startswith(name)]
    if not matches:
        raise UsageError(
            f"No run {name!r} in the lake {lake.path}. `forwhom runs` and `forwhom baseline` list them; "
            "--lake picks a lake."
        )
    if len(matches) > 1:
        raise UsageError(f"{name!r} matches {len(matches)} runs, such as {', '.join(matches[-3:])}. Give more of it.")
    return RunFolder(lake, matches[0])
