"""Telling a Slack-compatible webhook. Its address is a secret, so it is never stored or logged."""

import logging
import os
import re
import time

from forwhom.core.errors import UsageError
from forwhom.core.text import printable
from forwhom.core.tuning import tuning

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
MAX_CHARACTERS = 3500  # Slack splits longer messages


def address_of(setting: str | None) -> str | None:
    variable = "FORWHOM_WEBHOOK" if os.environ.get("FORWHOM_WEBHOOK", "").strip() else None
    if not variable and not (setting or "").startswith("$"):
        return setting
    variable = variable or str(setting)[2:-1]
    address = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"https?://\S+", address):
        raise UsageError(f"The variable {variable} should hold the webhook's http(s) address. Export it.")
    return address


def send(address: str, text: str, fields: dict[str, object]) -> bool:
    """Whether it was delivered. Never raises."""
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
    log.warning(
        "The webhook did not take the message (%s). The result is stored, and the next night repeats it.", problem
    )
    return False
