"""Scores to metrics, remedies' gains, the ways side by side and groups' figures, and to the run's final status."""

import polars as pl
from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.analysis.groups.served import group_scores, with_guards
from forwhom.analysis.groups.worst import served
from forwhom.analysis.remedies import remedy_gains
from forwhom.analysis.ways import way_results
from forwhom.evaluation.metrics import Totals
from forwhom.evaluation.score_tables import score_tables
from forwhom.lake.groups import SERVED
from forwhom.lake.manifest import RemedyGain, WayResult
from forwhom.lake.runs import CONFIRM, RunFolder
from forwhom.models.stop import Stop


@task(cache_policy=NO_CACHE)
def aggregate(run: RunFolder, stop: Stop) -> None:
    totals, gains, ways, groups = Totals(run), list[RemedyGain](), list[WayResult](), list[pl.DataFrame]()
    for workload, model, scores in score_tables(run):
        totals.add(workload, model, scores)
        if workload.plan.kind != CONFIRM:
            gains += (gain for _, own in scores.by_way() for gain in remedy_gains(workload, model, own))
            ways += way_results(workload, model, scores)
            groups += group_scores(workload, model, scores)
    if gains:
        run.remedies.write(gains)
    if ways:
        run.ways.write(ways)
    run.group_metrics.write(every := with_guards(groups))
    run.write(SERVED, served(every))
    totals.store(stop)
