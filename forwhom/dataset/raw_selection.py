"""From `ingest`'s arguments to its files and its selection of rows."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path

from forwhom.benchmarks.penguin.items import domains
from forwhom.core.errors import UsageError, unknown
from forwhom.dataset.raw_kinds import KINDS
from forwhom.sources import published, tables
from forwhom.sources.raw_rows import Selection, moment
from forwhom.sources.read_options import checked_encoding
from forwhom.sources.records import plain_name

PINNED_QUERIES = ("advbench",)


def selection_for(
    kind: str,
    subreddit: str | Sequence[str] | None,
    since: str | date | None,
    until: str | date | None,
    column: Mapping[str, str] | Sequence[str] | None,
    site: str | None,
    category: str | None,
    source: str | None,
    encoding: str | None = None,
) -> Selection:
    given = dict(locals())
    if given.pop("kind") not in KINDS:
        raise unknown("kind of source", kind, KINDS)
    flags, fields = KINDS[kind].flags, KINDS[kind].fields
    for flag, value in given.items():
        if value and flag not in flags:
            takes = ", ".join(f"--{each}" for each in flags) or "none of these flags"
            raise UsageError(f"--{flag} does not apply to {kind}, which takes {takes}.")
    pairs = column.items() if isinstance(column, Mapping) else (each.partition("=")[::2] for each in column or ())
    columns = tuple(sorted(pairs))
    for ours, theirs in columns:
        if ours not in fields or not theirs:
            raise UsageError(f"--column takes FIELD=NAME, where FIELD is one of {', '.join(fields)}.")
    if site and not re.fullmatch(r"[a-z0-9.-]+", site):
        raise UsageError("--site takes the short name in the site's address, such as cooking.")
    asked = [subreddit] if isinstance(subreddit, str) else subreddit or []
    subreddits = _subreddits(asked) if "subreddit" in flags else ()
    category = category and plain_name(category.lower())
    days = _day("since", since), _day("until", until)
    return Selection(subreddits, *days, columns, site, category, source, checked_encoding(encoding))


def _subreddits(asked: Sequence[str]) -> tuple[str, ...]:
    default = [name for about in domains().values() for name in about["subreddits"]]
    names = {re.sub(r"^/?r/", "", name.strip().lower()) for each in asked or default for name in each.split(",")}
    return () if "all" in names else tuple(sorted(filter(None, names)))


def _day(flag: str, value: str | date | None) -> datetime | None:
    try:
        return moment(str(value)) if value else None
    except ValueError as problem:
        raise UsageError(f"In --{flag}, {problem}.") from None


def files_for(kind: str, named: Sequence[str | Path], mirror: str | None) -> list[Path]:
    files: list[Path] = []
    for each in named:
        if published.is_url(str(each)):
            files.append(published.fetch_url(str(each)))
        elif kind == "queries" and each in PINNED_QUERIES and not Path(each).exists():
            files += published.fetch(published.releases(str(each))["published"], mirror)
        elif (path := Path(each).expanduser()).is_dir():
            files += KINDS[kind].files_in(path)
        else:
            files += tables.files_in([path])
    if not files:
        raise UsageError("Name at least one file, folder or URL.")
    return list({file.resolve(): file.absolute() for file in files}.values())
