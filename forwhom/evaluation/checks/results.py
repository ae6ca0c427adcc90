"""What a check finds."""

from typing import Any, TypedDict


class Tried(TypedDict):
    """One call. It has either what was `read` from the reply, or a `problem`."""

    purpose: str
    request: dict[str, Any]  # without secrets
    read: str | None
    problem: str | None
    seconds: float


class Finding(TypedDict):
    text: str
    ok: bool


class Checked(TypedDict):
    name: str
    role: str  # model, application, judge or encoder
    ok: bool
    calls: list[Tried]
    findings: list[Finding]


class SetupCheck(TypedDict):
    checks: list[Checked]
    exit_code: int
