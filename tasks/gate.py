"""A night's run and its baseline to a verdict."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.nights.night import Night


@task(cache_policy=NO_CACHE)
def gate(night: Night) -> None:
    night.gate()
