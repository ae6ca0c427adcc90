"""Scores to metrics."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.evaluation import aggregating
from forwhom.evaluation.session import current_session


@task(cache_policy=NO_CACHE)
def aggregate() -> str:
    session = current_session()
    return aggregating.aggregate(session.run, session.stop.status, session.stop.reason)
