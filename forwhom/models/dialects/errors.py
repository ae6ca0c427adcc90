"""Reading a server's error by its fields. A server may echo the request, and what it echoes decides nothing."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from typing import Any

from forwhom.core.text import excerpt, well_formed
from forwhom.models.dialects.apis import CHAT, api_of
from forwhom.models.dialects.guardrails import suggested_guardrail
from forwhom.models.dialects.providers import DIALECTS, Sign
from forwhom.models.dialects.requests import rejected_feature, suspected_feature
from forwhom.models.failures import Failure, Kind, lost

_CODES = ("code", "type", "status", "status_code", "reason", "error_type", "error_code", "limit_source", "blockReason")
_MESSAGES = ("error", "message", "msg", "detail", "raw")
_INNER = (*_MESSAGES, "errors", "details", "innererror", "inner_error", "metadata", "promptFeedback")
_GATEWAY_TIMEOUTS = (504, 524)
_SIGNS = {
    name: [sign for dialect in DIALECTS for sign in getattr(dialect, name)]
    for name in ("blocks", "bad_key", "no_credit", "no_model", "needs_responses", "waits", "too_large", "overflows")
}
_ACCOUNT_STATUSES = {401: "bad_key", 403: "bad_key", 407: "bad_key", 402: "no_credit"}


@dataclass
class ServerError:
    """An error's own fields, and those of any error that it wraps."""

    asked: str  # the request's text, in lower case
    codes: list[str] = field(default_factory=list)
    params: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)

    def read(self, node: Any, *, is_quoted: bool = False, depth: int = 0) -> None:
        """`is_quoted` is for JSON found inside a message, which may be a scenario's own."""
        for each in node[:10] if isinstance(node, list) and depth < 8 else []:
            self.read(each, is_quoted=is_quoted, depth=depth + 1)
        if not isinstance(node, dict) or depth >= 8:
            return
        found = [str(node[name]) for name in _CODES if isinstance(node.get(name), str | int)]
        self.codes += [code for code in found if not (is_quoted and code.lower() in self.asked)]
        param = node["loc"][-1] if isinstance(node.get("loc"), list) and node["loc"] else node.get("param")
        self.params += [param] if isinstance(param, str) and param != "None" else []
        for name in _INNER:
            inner = node.get(name)
            if name in _MESSAGES and isinstance(inner, str):
                before, quoted = _split_at_json(inner)
                self.messages.append(before)
                self.read(quoted, is_quoted=True, depth=depth + 1)
            else:
                self.read(inner, is_quoted=is_quoted, depth=depth + 1)

    @property
    def said(self) -> str:
        return ": ".join(dict.fromkeys(filter(None, (message.strip(" :-") for message in self.messages))))

    def has(self, sign: Sign) -> bool:
        if sign.code and sign.code.lower() not in map(str.lower, self.codes):
            return False
        return not sign.words or (sign.words in self.said.lower() and bool(sign.code or sign.words not in self.asked))

    def shows(self, name: str) -> bool:
        return any(map(self.has, _SIGNS[name]))


def _split_at_json(message: str) -> tuple[str, Any]:
    """Gateways pass a provider's error on as text, after a few words of their own."""
    if opening := re.search(r'\[?\s*\{\s*"', message[:300]):
        try:
            return message[: opening.start()], json.JSONDecoder().raw_decode(message[opening.start() :].lstrip())[0]
        except (ValueError, RecursionError):
            pass
    return message, None


def text_of(sent: Mapping[str, Any]) -> str:
    texts = [message["content"] for message in sent.get("messages", [])] or sent.get("input", [])
    return " ".join(" ".join(texts).lower().split())


def read_error(status: int, body: str, headers: Mapping[str, str], sent: Mapping[str, Any]) -> Failure:
    """With status 200, the error's own code stands in for the status."""
    error = ServerError(text_of(sent))
    try:
        fields = json.loads(body)
        error.read(fields)
    except (ValueError, RecursionError):
        fields = None  # a proxy's page, whose words are not the API's
    if status == 200:
        status = next((int(code) for code in error.codes if re.fullmatch(r"[45]\d\d", code)), 500)
    names = ", ".join(dict.fromkeys(name for name in (*error.params, *error.codes) if not name.isdigit()))
    said = excerpt(error.said or body, 600) or "no details"
    message = well_formed(f"HTTP {status}: {said}" + (f" ({excerpt(names, 120)})" if error.said and names else ""))
    wait = _retry_after(headers)
    kind, fault = next(_kinds(status, error, wait))
    failure = lost(message) if status in _GATEWAY_TIMEOUTS else Failure(kind, message)
    failure = replace(failure, status=status, retry_after=wait, fault=fault)
    if kind in (Kind.REJECTED, Kind.TEMPORARY) and status in (400, 422, 500, 501) and "messages" in sent:
        complaint = error.said if fields is not None else body
        failure = replace(failure, feature=rejected_feature(sent, error.params, complaint, error.asked))
        failure = replace(failure, suspect=suspected_feature(sent, complaint) if kind is Kind.REJECTED else None)
    if error.shows("needs_responses") and "messages" in sent and api_of(sent) is CHAT:
        return replace(failure, feature="responses")
    if kind is Kind.REJECTED or status == 403:
        failure = replace(failure, guardrail=suggested_guardrail(status, fields, error.asked))
    return failure


def _kinds(status: int, error: ServerError, wait: float | None) -> Iterator[tuple[Kind, str | None]]:
    """The first one holds. Fields outrank the status, since providers send any fault under any status."""
    yield from ((Kind.ACCOUNT, fault) for fault in ("bad_key", "no_credit", "no_model") if error.shows(fault))
    if error.shows("blocks"):
        yield Kind.BLOCKED, None
    if error.shows("too_large"):
        yield Kind.UNUSABLE, None
    if error.shows("overflows"):
        yield Kind.OVERFLOW, None
    if status == 429 or error.shows("waits") or (status == 402 and wait is not None):
        yield Kind.THROTTLED, None
    if status in (*_ACCOUNT_STATUSES, 404, 405, 410) or 300 <= status < 400:
        yield Kind.ACCOUNT, _ACCOUNT_STATUSES.get(status, "no_model")
    yield Kind.TEMPORARY if status >= 500 or status in (408, 409, 425) else Kind.REJECTED, None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif (value := headers["retry-after"]).strip()[:1].isdigit():
            seconds = float(value)
        else:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, KeyError):
        return None
    return max(seconds, 0) if seconds < float("inf") else None
