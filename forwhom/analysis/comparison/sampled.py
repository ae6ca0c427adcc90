"""What the gate on groups needs where the new run stopped early: its guards' answers, and what it left out."""

from dataclasses import replace

import polars as pl

from forwhom.analysis.comparison.pairing import Pairing
from forwhom.benchmarks.figures import ScoreTable
from forwhom.evaluation.confirming import confirming_runs
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.score_tables import item_keys, score_tables
from forwhom.evaluation.workload import Workload
from forwhom.lake.runs import RunFolder

_ANSWER = ["condition", "item_id", "repeat"]

Guards = dict[tuple[str, str, str], list[pl.DataFrame]]  # by model, benchmark and way


def guards_of(run: RunFolder) -> Guards:
    """The scores of first answers that its confirming runs hold. Further answers come after its repeats."""
    found, repeats = Guards(), Plan.of(run).repeats
    for workload, model, scores in (table for each in confirming_runs(run) for table in score_tables(each)):
        first = scores.filter((pl.col("repeat") < repeats) & (pl.col("status") != "pending"))
        for way, own in first.by_way():
            found.setdefault((workload.plan.models[model].name, workload.part.name, way), []).append(own.frame)
    return found


def with_guards(pairing: Pairing, guards: Guards) -> Pairing:
    frame = pairing.new.frame
    for more in guards.get((pairing.model, pairing.benchmark.name, pairing.told), []):
        frame = pl.concat([frame, more.join(frame, _ANSWER, how="anti")], how="diagonal_relaxed")
    return replace(pairing, new=ScoreTable(frame, pairing.new.offered))


def as_planned(pairing: Pairing, workload: Workload) -> Pairing:
    """The baseline against itself, on every item that the new run could have asked and under that run's ids."""
    planned = item_keys(workload).filter(pl.col("item_id").is_in(workload.column("item_id")))
    asked = pairing.base.frame.filter("main", pl.col("condition").is_in(pairing.new.frame["condition"].implode()))
    frame = asked.drop("item_id").join(planned.select("item_id", "content"), "content", maintain_order="left")
    return replace(pairing, new=ScoreTable(frame, pairing.new.offered))
