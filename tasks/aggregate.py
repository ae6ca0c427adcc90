"""Scores to metrics, and to the run's final status."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.analysis.groups.served import group_metrics
from forwhom.analysis.groups.worst import served
from forwhom.analysis.remedies import store_remedy_gains
from forwhom.engine.session import Session
from forwhom.evaluation import metrics
from forwhom.evaluation.plan import Plan
from forwhom.lake.groups import SERVED
from forwhom.lake.runs import CONFIRM


@task(cache_policy=NO_CACHE)
def aggregate(session: Session[Plan]) -> None:
    if session.plan.kind != CONFIRM:
        store_remedy_gains(session.run)
        session.run.group_metrics.write(groups := group_metrics(session.run))
        session.run.write(SERVED, served(groups))
    metrics.aggregate(session.run, session.stop)
