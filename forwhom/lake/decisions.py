"""What one of the gate's checks found, as comparisons and nights store it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from enum import StrEnum
from typing import Any, Self

from forwhom.lake.groups import LABEL
from forwhom.lake.tables import TEXT, TIME, Columns, Row, columns_of

EVERYONE = "users as a whole"  # the subject of a finding on all cases


class GateVerdict(StrEnum):
    """Of a comparison or a night."""

    PASSED = "passed"
    REGRESSED = "regressed"
    INCONCLUSIVE = "inconclusive"
    FAILED = "failed"
    # These are only a night's.
    RUNNING = "running"
    PINNED = "pinned"
    SKIPPED = "skipped"


class Status(StrEnum):
    """From the worst to the best."""

    REGRESSED = "regressed"
    UNSETTLED = "unsettled"
    IMPROVED = "improved"
    PASSED = "passed"

    @property
    def passes(self) -> bool:
        return self in (Status.IMPROVED, Status.PASSED)


@dataclass(frozen=True)
class Finding:
    """Only `subject` may hold a team's own text. Where that may not be shown, `subject_id` stands in for it."""

    check: str
    subject: str  # whom or what it is about
    status: Status
    text: str  # what was found, as it follows "Regressed for SUBJECT: "
    advice: str | None = None  # what to do next
    subject_kind: str = LABEL
    subject_id: str | None = None
    model: str | None = None
    benchmark: str | None = None
    condition: str | None = None
    told: str | None = None
    metric: str | None = None
    slice: str | None = None
    group_id: str | None = None
    item_id: str | None = None
    base: float | None = None
    new: float | None = None
    low: float | None = None  # this and `high` are of the change
    high: float | None = None
    p_value: float | None = None
    threshold: float | None = None  # the margin, floor or ceiling
    items: int | None = None
    answers: int | None = None
    failure: str | None = None  # the commonest named failure behind it

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        own = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        own["status"] = Status(own["status"])
        return cls(**own)

    def row(self) -> Row:
        return asdict(self) | {"status": self.status.value}


FINDING_COLUMNS: Columns = {
    **dict.fromkeys(["night_id", "comparison_id", "suite", "run_id", "baseline_run_id"], TEXT),
    "decided_at": TIME,
    **columns_of(Finding),
}
