"""A run to its report."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.engine.progress import Watch
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder


@task(cache_policy=NO_CACHE)
def report(run: RunFolder, watch: Watch) -> None:
    from forwhom.reports.html import try_report

    if run.manifest().status not in (RunStatus.RUNNING, RunStatus.INTERRUPTED):
        with watch.storing():
            try_report(run)
