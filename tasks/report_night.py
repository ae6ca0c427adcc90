"""A night to its report, and to its summary in Prefect's UI."""

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from forwhom.core.text import slug
from forwhom.nights import messages
from forwhom.nights.night import Night
from forwhom.reports.ci_formats import markdown


@task(cache_policy=NO_CACHE)
def report_night(night: Night) -> None:
    from forwhom.reports.html import try_report

    if night.run and (path := try_report(night.run, night.record)):
        night.record["report"] = str(path)


@task(cache_policy=NO_CACHE)
def publish_summary(night: Night) -> None:
    text = markdown(messages.as_comparison(night.record, night.comparison))
    create_markdown_artifact(text, key=f"forwhom-{slug(night.name)}", description=night.record["verdict"])
