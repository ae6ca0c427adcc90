"""Scores to metrics."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.engine.session import current_session
from forwhom.evaluation import metrics


@task(cache_policy=NO_CACHE)
def aggregate() -> str:
    session = current_session()
    return metrics.aggregate(session.run, session.stop.status, session.stop.reason)
