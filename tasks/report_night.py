"""A night to its report, and to its summary in Prefect's UI."""

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from forwhom.core.text import slug
from forwhom.gate.decision import Decision
from forwhom.lake.nights import NightRecord
from forwhom.lake.root import Lake
from forwhom.reports.ci_formats import markdown


@task(cache_policy=NO_CACHE)
def report_night(lake: Lake, night: NightRecord) -> str | None:
    from forwhom.reports.html import try_night_report

    return try_night_report(lake, night)


@task(cache_policy=NO_CACHE)
def publish_summary(suite: str, decision: Decision) -> None:
    create_markdown_artifact(markdown(decision), key=f"forwhom-{slug(suite)}", description=decision.verdict)
