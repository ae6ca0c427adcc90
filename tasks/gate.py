"""The end of a night: the gate, and telling of it."""

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from forwhom.comparison.formats import markdown, markdown_list
from forwhom.nights import messages
from forwhom.nights.night import Night
from forwhom.text import slug


@task(cache_policy=NO_CACHE)
def gate(night: Night) -> None:
    night.gate()


@task(cache_policy=NO_CACHE)
def publish_summary(night: Night) -> None:
    lines = [messages.headline(night.record), *messages.findings(night.record, None)]
    text = "\n\n".join([markdown_list(lines), *([markdown(night.comparison)] if night.comparison else [])])
    create_markdown_artifact(text, key=f"forwhom-{slug(night.name)}", description=night.record["verdict"])
