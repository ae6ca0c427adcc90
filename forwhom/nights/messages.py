"""What others are told of a night. It holds no error's or model's text, and none of a team's own scenarios."""

import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import cast

from forwhom.analysis import wording
from forwhom.analysis.groups import wording as group_wording
from forwhom.core.errors import UsageError
from forwhom.core.text import printable
from forwhom.core.tuning import tuning
from forwhom.lake.comparisons import NO_GROUPS, Comparison
from forwhom.lake.nights import NightRecord

log = logging.getLogger(__name__)

ALARMS = ("regressed", "inconclusive", "failed", "skipped")
MOST_FIGURES = 6
MOST_REPEATED = 5
TIMEOUT_SECONDS = 10

MAX_CHARACTERS = 3500  # Slack splits longer messages

_TOLD: set[str] = set()


def headline(night: NightRecord) -> str:
    if night["verdict"] == "pinned":
        return f"Suite {night['suite']} had no baseline, so run {night['run_id']} is now its baseline."
    ending = {"failed": f"failed while {night['stage']}", "skipped": "was skipped, as its last night is still going"}
    verdict = "is inconclusive" if night["verdict"] == "inconclusive" else night["verdict"]
    return f"Suite {night['suite']} {ending.get(verdict, verdict)}."


def findings(night: NightRecord, comparison: Comparison | None = None) -> Iterator[str]:
    yield from group_wording.sentences(comparison["groups"] if comparison else [], group_wording.SHARED_NAMES)
    yield from (f"{breach}." for breach in night["breaches"])
    figures = wording.with_verdict(comparison, night["verdict"]) if comparison and night["verdict"] in ALARMS else []
    yield from (f"{wording.sentence(row)}." for row in figures[:MOST_FIGURES])
    if len(figures) > MOST_FIGURES:
        yield f"And {len(figures) - MOST_FIGURES} more."
    yield from night["notes"]


def verdict_lines(night: NightRecord, comparison: Comparison | None) -> list[str]:
    return [headline(night), *(f"- {line}" for line in findings(night, comparison))]


def as_comparison(night: NightRecord, comparison: Comparison | None) -> Comparison:
    """With the night's own verdict, so that no file passes when the night did not."""
    notes = list(dict.fromkeys([*night["notes"], *(comparison["notes"] if comparison else [])]))
    if comparison:
        notes.append("Run {new_run_id} against {base_run_id}, with a margin of {margin:.1%}.".format(**comparison))
    started, finished = (datetime.fromisoformat(time or "") for time in (night["started_at"], night["finished_at"]))
    empty = {"figures": [], "flips": [], "caveats": [], "compared_at": night["started_at"], **NO_GROUPS}
    return (comparison or cast(Comparison, empty)) | {
        "breaches": night["breaches"],
        "cases": night.get("cases", []),
        "verdict": night["verdict"],
        "exit_code": night["exit_code"],
        "seconds": (finished - started).total_seconds(),
        "title": headline(night),
        "notes": notes,
    }


def undelivered(earlier: Sequence[NightRecord]) -> list[NightRecord]:
    return [night for night in earlier if night["delivery"] == "undelivered"]


def message(night: NightRecord, comparison: Comparison | None, earlier: Sequence[NightRecord]) -> str | None:
    """None for a night that need wake nobody."""
    # A skipped night started after the one that it waited for, so it alone is no trouble to recover from.
    last = next((each for each in reversed(earlier) if each["verdict"] not in ("running", "skipped")), None)
    has_recovered = night["verdict"] == "passed" and last is not None and last["verdict"] in ALARMS
    missed = [f"Earlier, on {each['started_at'][:10]}: {headline(each)}" for each in undelivered(earlier)]
    if night["verdict"] not in ALARMS and not (has_recovered or missed or night["has_news"]):
        return None
    lines = [f"forwhom: {headline(night)}{' It has recovered.' if has_recovered else ''}"]
    lines += (f"- {line}" for line in (*findings(night, comparison), *missed[-MOST_REPEATED:]))
    if night["run_id"]:
        lines.append(f"Run {night['run_id']}. Report: {night['report'] or 'none'}")
    if night["verdict"] == "failed":
        lines.append(f"The cause is in the `nights` view, under night_id {night['night_id']}.")
    return "\n".join(lines)


def webhook_address(setting: str | None) -> str | None:
    """It is a secret, so it is never stored or logged."""
    variable = "FORWHOM_WEBHOOK" if os.environ.get("FORWHOM_WEBHOOK", "").strip() else None
    if not variable and not (setting or "").startswith("$"):
        return setting
    variable = variable or str(setting)[2:-1]
    address = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"https?://\S+", address):
        raise UsageError(f"The variable {variable} should hold the webhook's http(s) address. Export it.")
    return address


def tell(address: str, text: str, night: NightRecord) -> bool:
    """Once for each night, however many of the steps that end it fail."""
    if night["night_id"] in _TOLD:
        return False
    _TOLD.add(night["night_id"])
    return send(address, text, {name: night.get(name) for name in ("suite", "verdict", "night_id", "run_id")})


def send(address: str, text: str, fields: dict[str, object]) -> bool:
    """To a Slack-compatible webhook. Returns whether it was delivered, and never raises."""
    import httpx2

    logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs each address
    escaped = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = {"text": escaped.replace("@", "@\u200b")[:MAX_CHARACTERS], "mrkdwn": False, **fields}
    for wait in (tuning().webhook_retry_seconds, 4 * tuning().webhook_retry_seconds, None):
        try:
            status = httpx2.post(address, json=body, timeout=TIMEOUT_SECONDS).status_code
            if status < 300:
                return True
            problem, may_pass = f"HTTP {status}", status >= 500 or status == 429
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            problem, may_pass = type(error).__name__, True
        if wait is None or not may_pass:
            break
        time.sleep(wait)
    log.warning("The webhook did not take the message (%s). The next night repeats it, if this one is stored.", problem)
    return False
