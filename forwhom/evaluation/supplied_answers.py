"""Giving a new run its responses: another run's, or imported ones."""

from collections import defaultdict
from collections.abc import Iterable

from forwhom.evaluation.plan import Plan
from forwhom.evaluation.samples import SAMPLE
from forwhom.evaluation.workload import ASKS, WANTED, Shard, Workload, by_job, workloads
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import DEFAULTS, Row

BLANK: Row = {"text": "", "truncated": False, "prompt_cut": False, "messages": [], "notes": {}, **DEFAULTS}


def copy_responses(source: RunFolder, run: RunFolder) -> None:
    """An answer that the source never got is kept as missing, so that it still counts as unscored."""
    missing = BLANK | {"status": "missing", "error": "the original run stopped before this answer"}
    for document in filter(source.has, (WANTED, SAMPLE, ASKS)):
        run.write(document, source.read(document))
    for workload in workloads(source, Plan.of(source)).values():
        for shard in workload.all_shards():
            found = by_job(source.table("responses", shard.name).rows())
            rows = [
                (found.get(job.key) or job.given or missing) | workload.key(shard, job) | {"run_id": run.run_id}
                for job in workload.jobs(shard)
            ]
            run.table("given", shard.name).write(rows)


def store_responses(plan: Plan, responses: Iterable[Row], run: RunFolder) -> None:
    workload = Workload(run, plan, plan.benchmarks[0])
    numbers = workload.shard_numbers()
    by_shard: defaultdict[int, list[Row]] = defaultdict(list)
    for response in responses:
        by_shard[numbers[response["item_id"]]].append(response)
    for number, rows in by_shard.items():
        run.table("given", Shard(workload.part.name, 0, number).name).write(rows)
