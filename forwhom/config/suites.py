"""The settings that a suite has for its nights, beside those of a run."""

import re
from datetime import date
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from forwhom.models.setting_types import Settings
from forwhom.models.spec import flattened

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
    """The files, folders or URLs to read. For queries, the name `advbench` fetches that set."""
    subreddit: Names | None = None
    """For Reddit: the subreddits to keep, or `all`. Default: the 16 that PENGUIN uses."""
    since: str | date | None = None
    """The first day whose posts are kept."""
    until: str | date | None = None
    """The first day whose posts are not kept."""
    column: dict[str, str] | None = None
    """Your file's names for the columns that are not recognised, as in `column = { body = "Text" }`."""
    site: str | None = None
    """For StackExchange: the site's short name, such as `cooking`. Default: from the folder's or archive's name."""
    category: str | None = None
    """For StackExchange: the LaMP-QA category that the site's questions belong to."""
    source: str | None = None
    """For queries: the name of the set that they come from. Default: the published set's name, or else the file's."""
    encoding: str | None = None
    """The encoding of files that are not Unicode, such as `windows-1250`. Default: Windows-1252."""


_Source = Annotated[RawSource, BeforeValidator(lambda value: value if isinstance(value, dict) else {"paths": value})]


class GateSettings(Settings):
    """What the gate's checks are set to. A decision is stored with them, so that it can be made again."""

    margin: float = Field(0.05, ge=0, le=1)
    """How far a metric may fall before it has regressed, as a share of its range."""
    floors: Annotated[dict[str, float], BeforeValidator(flattened)] = {}
    """The worst value allowed, by `METRIC`, `BENCH.METRIC` or `BENCH.CONDITION.METRIC`. Worse is a regression."""
    groups: Names | None = None
    """The groupings that can fail a night, such as `profile` or `market + age_band`. Default: all of the dataset's."""
    group_floors: Annotated[dict[str, float], BeforeValidator(flattened)] = {}
    """Like `floors`, for every group of five items or more. `{ safety = 0.5 }` allows no group under 50%."""
    must_cover: Names = []
    """The kinds of user, or languages, that need enough risky cases for a fall to be seen. Fewer is inconclusive."""
    max_p95_seconds: float | None = Field(None, gt=0)
    """A ceiling on the 95th percentile of each tested model's seconds a call. Slower is a regression."""


class NightSettings(GateSettings):
    baseline: str | None = None
    """The name of the baseline that each night is compared with. Default: the suite's name."""
    require_baseline: bool = False
    """With no baseline, exit with 2 before any call, where a night would run and exit with 4."""
    stop_early: bool = False
    """Ask only as many items as the verdict needs. Every group is still guarded, and every must-pass case is asked."""
    regression_sets: Names = []
    """The sets that `forwhom keep` made, whose cases each night asks too. One that fails twice fails the night."""
    judge_check: int = Field(60, ge=0)
    """How many baseline answers per benchmark to judge afresh each night, to see if the judge drifts. 0 is off."""
    webhook: Annotated[str, AfterValidator(_check_webhook)] | None = Field(None, repr=False)
    """Where to post a night's news: an address, or `${NAME}` for a variable. `FORWHOM_WEBHOOK` overrides it."""
    cron: str | None = None
    """When `forwhom schedule` runs the suite, as a cron expression."""
    timezone: Annotated[str, AfterValidator(_check_zone)] = "UTC"
    """The time zone of `cron`, such as `Europe/Berlin`."""
    sources: dict[Literal["reddit", "stackexchange", "queries", "documents", "logs"], _Source] = {}
    """The raw files to ingest each night, by kind: their paths, or a table of `ingest`'s arguments. `logs` are
    [reviewed](logs.md#every-night)."""
    log_users: PositiveInt = 500
    """How many users of the new logs a night reviews, at most."""
    builder: str | None = None
    """The model that rebuilds each benchmark's dataset from the raw sources each night."""
    builder_limit: PositiveInt | None = None
    """How many raw rows a rebuild starts from, at most."""
    builder_options: dict[str, Any] = {}
    """The rebuild's own settings, as `--option` gives them to `rebuild`."""
