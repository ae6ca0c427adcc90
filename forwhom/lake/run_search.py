"""Finding runs: all of them, the newest, those made from one, or the one that a user names."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, takewhile

from forwhom.core.errors import Damaged, UsageError
from forwhom.lake.baselines import current_baselines
from forwhom.lake.index import candidates, newest_records
from forwhom.lake.losses import leave_out
from forwhom.lake.manifest import Manifest
from forwhom.lake.paths import fetched
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import REVIEWS_OF_LOGS, RunFolder


def run_ids(lake: Lake, start: str = "") -> list[str]:
    return sorted(path.parent.name for path in lake.matching(f"runs/{start}*/manifest.json"))


def _described(lake: Lake, run_id: str) -> Manifest | None:
    try:
        return RunFolder(lake, run_id).describe()
    except (FileNotFoundError, NotADirectoryError):  # it is being made, or has been pruned
        return None
    except Damaged as error:
        leave_out(error)
        return None


def describe_runs(lake: Lake) -> list[Manifest]:
    """Every readable run's manifest, oldest first."""
    lake = lake.frozen()
    found = (_described(lake, path.parent.name) for path in fetched(lake.matching("runs/*/manifest.json")))
    return sorted(filter(None, found), key=lambda manifest: manifest.started_at)


def newest_runs(lake: Lake, subject: str | None = None) -> Iterator[Manifest]:
    """Newest first, and read only as they are taken. With a subject, at least those that the index has under it."""
    return _read(lake, candidates(lake, "runs", subject, are_many=True))


def _read(lake: Lake, ids: Iterable[str]) -> Iterator[Manifest]:
    return newest_records(ids, partial(_described, lake), lambda run: run.started_at)


def made_from(source: RunFolder, kind: str) -> list[Manifest]:
    """Its rejudged copies, or its confirming runs, oldest first."""
    started = source.run_id.rpartition("-")[0]  # ids sort by time, so older runs need not be read
    later = _read(source.lake, takewhile(lambda each: each >= started, candidates(source.lake, "runs", source.run_id)))
    return [run for run in later if (run.kind, run.source_run_id) == (kind, source.run_id)][::-1]


def find_run(lake: Lake, name: str) -> RunFolder:
    """The run with this id or unique prefix, or that a baseline of this name pins, or the newest for `latest`."""
    if name == "latest":
        matches = list(islice((run.run_id for run in newest_runs(lake) if not run.is_helping), 1))
    elif name[:1].isalpha() and (pinned := current_baselines(lake).get(name)):
        if not RunFolder(lake, pinned).exists():
            raise UsageError(f"The baseline {name!r} pins run {pinned}, which is gone. Restore it, or pin another.")
        matches = [pinned]
    else:
        matches = run_ids(lake, name) if re.fullmatch(r"[\w-]+", name) else []
    if not matches:
        raise UsageError(
            f"No run {name!r} in the lake {lake.path}. `forwhom runs` and `forwhom baseline` list them; "
            "--lake picks a lake."
        )
    if len(matches) > 1:
        raise UsageError(f"{name!r} matches {len(matches)} runs, such as {', '.join(matches[-3:])}. Give more of it.")
    return RunFolder(lake, matches[0])


def reviews_of_logs(lake: Lake) -> list[Manifest]:
    """Newest first."""
    return [run for run in newest_runs(lake, REVIEWS_OF_LOGS) if run.kind == RunKind.REVIEW]
