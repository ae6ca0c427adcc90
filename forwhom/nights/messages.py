"""What others are told of a night. It holds no error's or model's text, and none of a team's own scenarios."""

import logging
import os
import re
import time
from collections.abc import Sequence

from forwhom.core.errors import UsageError
from forwhom.core.text import printable
from forwhom.core.tuning import tuning
from forwhom.gate.decision import EXIT_CODES, Decision
from forwhom.lake.decisions import GateVerdict
from forwhom.lake.nights import NightRecord
from forwhom.lake.sharing import CHANNEL

log = logging.getLogger(__name__)

MOST_REPEATED = 5
TIMEOUT_SECONDS = 10

MAX_CHARACTERS = 3500  # Slack splits longer messages

_TEAMS_WORKFLOW = re.compile(r"/workflows/[\w-]+/triggers/\w+/paths/invoke")
_GOOGLE_CHAT = re.compile(r"/v1/spaces/[\w-]+/messages")

_TOLD: set[str] = set()


def undelivered(earlier: Sequence[NightRecord]) -> list[NightRecord]:
    return [night for night in earlier if night.delivery == "undelivered"]


def message(decision: Decision, earlier: Sequence[NightRecord]) -> str | None:
    """The webhook's text, or None for a night that need wake nobody."""
    night = decision.night
    assert night is not None
    # A skipped night started after the one that it waited for, so it alone is no trouble to recover from.
    verdicts = (
        each.verdict for each in reversed(earlier) if each.verdict not in (GateVerdict.RUNNING, GateVerdict.SKIPPED)
    )
    last = night.told_verdict or next(verdicts, GateVerdict.PASSED)
    has_recovered = decision.verdict == GateVerdict.PASSED and EXIT_CODES[last] != 0
    missed = [f"Earlier, on {each.started_at[:10]}: {Decision.of(None, each).title}" for each in undelivered(earlier)]
    is_news = decision.exit_code or has_recovered or night.has_news
    if not missed and (not is_news or night.told_verdict == decision.verdict):
        return None
    lines = [f"forwhom: {decision.title}{' It has recovered.' if has_recovered else ''}"]
    lines += (f"- {line}" for line in (*decision.lines(CHANNEL), *night.notes, *missed[-MOST_REPEATED:]))
    if night.run_id:
        lines.append(f"Run {night.run_id}. Report: {night.report or 'none'}")
    if decision.verdict == GateVerdict.FAILED:
        lines.append(f"The cause is in the `nights` view, under night_id {night.night_id}.")
    return "\n".join(lines)


def webhook_address(setting: str | None) -> str | None:
    """The webhook's address. It is a secret, so it is never stored or logged."""
    variable = "FORWHOM_WEBHOOK" if os.environ.get("FORWHOM_WEBHOOK", "").strip() else None
    if not variable and not (setting or "").startswith("$"):
        return setting
    variable = variable or str(setting)[2:-1]
    address = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"https?://\S+", address):
        raise UsageError(f"The variable {variable} should hold the webhook's http(s) address. Export it.")
    return address


def tell(address: str, text: str, night: NightRecord) -> bool:
    """Post the message, once for each night, however many of the steps that end it fail."""
    if night.night_id in _TOLD:
        return False
    _TOLD.add(night.night_id)
    return send(address, text, {name: getattr(night, name) for name in ("suite", "verdict", "night_id", "run_id")})


def may_tell_again(night: NightRecord) -> None:
    """Let a night that is resumed post another message."""
    _TOLD.discard(night.night_id)


def _body_for(address: str, text: str, fields: dict[str, object]) -> dict[str, object]:
    """In the shape that the address's service takes, and with no text that it would read as markup or a mention."""
    if _TEAMS_WORKFLOW.search(address):
        lines = [{"type": "TextRun", "text": line} for line in text[:MAX_CHARACTERS].splitlines()]
        card = {
            "type": "AdaptiveCard",
            "version": "1.4",
            "body": [{"type": "RichTextBlock", "inlines": [line]} for line in lines],
        }
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
        return {"type": "message", "attachments": [attachment]}
    if _GOOGLE_CHAT.search(address):
        return {"text": text.replace("<", "<\u200b")[:MAX_CHARACTERS]}
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return {"text": escaped[:MAX_CHARACTERS], "mrkdwn": False, **fields}


def send(address: str, text: str, fields: dict[str, object]) -> bool:
    """Returns whether it was delivered, and never raises."""
    import httpx2

    logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs each address
    body = _body_for(address, printable(text).replace("@", "@\u200b"), fields)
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
