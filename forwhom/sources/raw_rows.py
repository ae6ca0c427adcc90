"""What the raw readers share: which rows are wanted, counting those left out, and reading dates."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from forwhom.core.errors import UsageError
from forwhom.lake.tables import Row


def unescaped(text: str) -> str:
    """HTML entities. Only those with their semicolon, or `&region=` in an address would lose its `reg`."""
    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text) if "&" in text else text


def moment(value: Any) -> datetime:
    """From seconds or milliseconds since 1970, as a number or as text, or from ISO 8601. Otherwise a ValueError."""
    try:
        try:
            seconds = float(value)
        except ValueError:
            parsed = datetime.fromisoformat(value.strip().removesuffix(" UTC").replace("/", "-"))
            return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
        if not (1e8 < seconds < 1e10 or 1e11 < seconds < 1e13):  # such as a day number, or 20230115103000
            raise ValueError
        return datetime.fromtimestamp(int(seconds / 1000 if seconds > 1e11 else seconds), UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        raise ValueError(f"the date {str(value)[:40]!r} is neither YYYY-MM-DD nor seconds since 1970") from None


@dataclass
class Ledger:
    """Every row of a file is either yielded by its reader or counted here."""

    path: Path
    drops: Counter[str] = field(default_factory=Counter)
    first_damage: str | None = None

    def drop(self, reason: str) -> None:
        self.drops[reason] += 1

    def drops_for(self, reasons: Mapping[str, object]) -> bool:
        """Count a row under the first reason that holds, if any does."""
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            self.drop(reason)
        return bool(reason)

    def damaged(self, problem: object) -> None:
        self.drops["damaged"] += 1
        self.first_damage = self.first_damage or str(problem)

    def add(self, other: "Ledger") -> None:
        self.drops.update(other.drops)
        self.first_damage = self.first_damage or other.first_damage

    def check(self, kept: int) -> None:
        read = kept + self.drops.total()
        if not read:
            raise UsageError(f"{self.path} holds no rows.")
        if self.drops["damaged"] > read / 2:
            raise UsageError(
                f"{self.path} is mostly damaged or of another kind: {self.drops['damaged']:,} of {read:,} rows "
                f"cannot be read, the first because {self.first_damage}. Check the file."
            )


# A piece of a file that can be read apart from the rest, even in another process. It yields rows as a reader does.
Part = Callable[[Ledger], Iterator[tuple[str, Row]]]


@dataclass(frozen=True)
class Selection:
    """Which rows to keep, and what a file does not say of itself."""

    subreddits: tuple[str, ...] = ()  # in lower case; none means all
    since: datetime | None = None
    until: datetime | None = None  # not included
    columns: tuple[tuple[str, str], ...] = ()  # our name, and the file's
    site: str | None = None
    category: str | None = None
    source: str | None = None
    encoding: str | None = field(default=None, repr=False)  # earlier ingests are known by the rest's `repr`

    def excludes(self, created_at: datetime | None) -> bool:
        if created_at is None:
            return bool(self.since or self.until)
        return bool((self.since and created_at < self.since) or (self.until and created_at >= self.until))
