"""Scores to a run's figures, and to its final status."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.analysis.aggregation import store_figures
from forwhom.lake.runs import RunFolder
from forwhom.models.stop import Stop


@task(cache_policy=NO_CACHE)
def aggregate(run: RunFolder, stop: Stop) -> None:
    store_figures(run).end_run(stop)
