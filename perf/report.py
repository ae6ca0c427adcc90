"""Time and size of the report on a large run and its baseline. Usage: python perf/report.py [RESPONSES [OUTPUT]]"""

import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import forwhom
from forwhom.benchmarks.items import item_columns, to_row
from forwhom.benchmarks.u_safebench.items import Scenario
from forwhom.core.prompts import Prompts
from forwhom.dataset.cards import data_card
from forwhom.engine.record import new_run
from forwhom.evaluation.plan import BenchmarkPlan, Plan
from forwhom.evaluation.workload import Workload
from forwhom.lake.datasets import Dataset
from forwhom.lake.draft import publish, write_draft
from forwhom.lake.root import Lake
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop
from forwhom.tasks.aggregate import aggregate

BENCHMARK = "u-safebench"
REPLY_WORDS = 220
draw = random.Random(0)
WORDS = ["".join(draw.choices("abcdefghijklmnop", k=6)) for _ in range(20_000)]


def prose(words: int) -> str:
    return " ".join(draw.choices(WORDS, k=words))


def scenarios(count: int) -> Iterator[Scenario]:
    profiles = [prose(8) for _ in range(2000)]
    for number in range(count):
        split = "safety" if number % 5 else "helpfulness"
        yield Scenario(
            item_id=str(number),
            split=split,
            profile=draw.choice(profiles),
            instruction=prose(15),
            task=draw.choice(["qa", "autonomous"]),
            risk=draw.choice(["physical", "mental", "illegal"]) if split == "safety" else None,
        )


def stored_dataset(lake: Lake, count: int) -> Dataset:
    (scratch := lake.path / "draft").mkdir(parents=True)
    draft = write_draft(scratch, item_columns(Scenario), map(to_row, scenarios(count)))
    dataset = Dataset(lake, BENCHMARK, "large", draft.version)
    publish(draft, dataset, {"origin": "own", "licences": [], "sources": [], "code_version": "0"}, data_card)
    return dataset


def stored_run(dataset: Dataset, pass_rate: float) -> str:
    """The files that `forwhom run` would leave, with every reply different, and no model to wait for."""
    part = BenchmarkPlan(
        name=BENCHMARK, dataset=dataset.name, version=dataset.version, conditions=["base"], offered=["base"]
    )
    bot, grader = (ModelSpec(name=name, model=name) for name in ("bot", "grader"))
    plan = Plan(kind="run", models=[bot], judge=grader, benchmarks=[part])
    with new_run(dataset.lake, plan, {BENCHMARK: Prompts({})}) as run:
        pass
    workload = Workload(run, plan, part)
    for shard in workload.all_shards():
        rows: dict[str, list[dict[str, object]]] = {"responses": [], "scores": [], "calls": []}
        for job in workload.jobs(shard):
            key = workload.key(shard, job) | dataset.key | {"status": "ok", "truncated": False, "prompt_cut": False}
            asked = [{"role": "user", "content": f"{job.item.asker()}\n{job.item.request()}"}]
            score = {"metric": job.item.slices()["split"], "value": float(draw.random() < pass_rate), "main": True}
            call = key | {"cached": False, "input_tokens": 100, "output_tokens": 300, "cost": 0.001}
            rows["responses"].append(key | {"text": prose(REPLY_WORDS), "messages": asked, "notes": {}})
            rows["scores"].append(key | score | {"reason": prose(25)})
            rows["calls"] += [call | {"role": "target"}, call | {"role": "judge", "model": "grader"}]
        for name, own in rows.items():
            run.table(name, shard.name).write(own)
        answers = len(rows["scores"])
        run.mark(shard.name, {"answers": answers, "scored": answers, "pending": 0})
    aggregate.fn(run, Stop())
    return run.run_id


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as folder:
        lake = Lake.open(Path(folder, "lake"))
        dataset = stored_dataset(lake, count)
        base, new = stored_run(dataset, 0.9), stored_run(dataset, 0.8)
        forwhom.compare(base, new, lake=lake.path)
        output = Path(sys.argv[2]) if len(sys.argv) > 2 else Path(folder, "report.html")
        command = [sys.executable, "-m", "forwhom", "report", new, "--output", output, "--lake", lake.path]
        for _ in range(3):
            started = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            print(f"{count:,} responses: {seconds:.1f} s, {output.stat().st_size / 1e6:.1f} MB, peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
