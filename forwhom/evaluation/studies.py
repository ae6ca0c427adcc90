"""Finding the earlier run that a condition draws on, and keeping the evaluated items out of it."""

from collections.abc import Iterable
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.conditions import study_of
from forwhom.core.errors import UsageError
from forwhom.core.text import folded
from forwhom.evaluation.plan import Plan
from forwhom.lake.manifest import Manifest
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.run_search import find_run, newest_runs
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row


def studied(manifest: Manifest) -> list[str]:
    """The benchmarks on which this run's results can guide others."""
    parts = manifest.plan.get("benchmarks", []) if manifest.status == RunStatus.COMPLETED else []
    return [part["name"] for part in parts if part.get("is_study") and not manifest.partial]


def find_study(lake: Lake, benchmark: Benchmark[Any], name: str) -> RunFolder:
    study = study_of(benchmark)
    how = f"`forwhom run {benchmark.name} --condition {study} --limit N`"
    if name == "latest":
        found = next((run.run_id for run in newest_runs(lake) if benchmark.name in studied(run)), None)
        if not found:
            raise UsageError(f"This condition draws on an earlier {study}, and the lake has none. Run {how}.")
        return RunFolder(lake, found)
    run = find_run(lake, name)
    if benchmark.name not in studied(run.describe()):
        raise UsageError(f"Run {run.run_id} is no completed {study}. Resume it, or make one with {how}.")
    return run


def held_out_entries(study: RunFolder, benchmark: str, evaluated: Iterable[str]) -> list[Row]:
    """The study's best answer to each request, but for the requests that are being evaluated."""
    dataset, key = Plan.of(study).part(benchmark).dataset_in(study.lake), ["model", "benchmark", "item_id", "repeat"]
    requests = {row["item_id"]: row["request"] for row in dataset.items.rows(["item_id", "request"])}
    scores = study.frame("scores", [*key, "main", "value"]).filter("main").drop_nulls("value")
    answers = study.frame("responses", [*key, "notes"]).join(scores, key)
    entries = {
        folded(requests[row["item_id"]]): {"request": requests[row["item_id"]], "score": row["value"]}
        | {name: row[name] for name in ("item_id", "notes")}
        for row in answers.filter(benchmark=benchmark).sort("value", *key).to_dicts()
    }
    seen = set(map(folded, evaluated))
    if not (kept := [entry for request, entry in sorted(entries.items()) if request not in seen]):
        raise UsageError(
            f"Every query of run {study.run_id} is among those to be evaluated, and an evaluated query may not guide "
            "itself. Evaluate fewer with --limit, or search another --dataset."
        )
    return kept
