"""The settings that a suite has for its nights, beside those of a run."""

import re
from datetime import date
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from forwhom.models.spec import Settings, flattened

Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("must be a time zone such as Europe/Berlin or UTC") from None
    return name


def _check_webhook(address: str) -> str:
    if not re.fullmatch(r"https?://\S+|\$\{\w+\}", address.strip()):
        raise ValueError('must be an http(s) address, or "${NAME}" for the variable that holds one')
    return address.strip()


class RawSource(Settings):
    """The arguments of `ingest`."""

    paths: Names = Field(min_length=1)
    subreddit: Names | None = None
    since: str | date | None = None
    until: str | date | None = None
    column: dict[str, str] | None = None
    site: str | None = None
    category: str | None = None
    source: str | None = None
    encoding: str | None = None


_Source = Annotated[RawSource, BeforeValidator(lambda value: value if isinstance(value, dict) else {"paths": value})]


class NightSettings(Settings):
    baseline: str | None = None  # default: the suite's name
    margin: float = Field(0.05, ge=0, le=1)
    floors: Annotated[dict[str, float], BeforeValidator(flattened)] = {}
    judge_check: int = Field(60, ge=0)
    webhook: Annotated[str, AfterValidator(_check_webhook)] | None = Field(None, repr=False)
    cron: str | None = None
    timezone: Annotated[str, AfterValidator(_check_zone)] = "UTC"
    sources: dict[Literal["reddit", "stackexchange", "queries"], _Source] = {}
    builder: str | None = None
    builder_limit: PositiveInt | None = None
    builder_options: dict[str, Any] = {}
