"""The end of a night: the gate, and telling of it."""

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from forwhom.core.text import slug
from forwhom.nights import messages
from forwhom.nights.night import Night
from forwhom.reports.ci_formats import markdown, markdown_list
from forwhom.reports.html import try_report


@task(cache_policy=NO_CACHE)
def gate(night: Night) -> None:
    night.gate()


@task(cache_policy=NO_CACHE)
def write_report(night: Night) -> None:
    if night.run and (path := try_report(night.run, comparison_id=night.record["comparison_id"], night=night.record)):
        night.record["report"] = str(path)


@task(cache_policy=NO_CACHE)
def publish_summary(night: Night) -> None:
    lines = [messages.headline(night.record), *messages.findings(night.record, None)]
    text = "\n\n".join([markdown_list(lines), *([markdown(night.comparison)] if night.comparison else [])])
    create_markdown_artifact(text, key=f"forwhom-{slug(night.name)}", description=night.record["verdict"])
