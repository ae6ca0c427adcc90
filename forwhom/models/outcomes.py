"""Sorting whatever an OpenAI-compatible server sends into a reply or a kind of failure."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from forwhom.models.calls import Message, Reply
from forwhom.text import excerpt, well_formed


class Kind(Enum):
    PASSING = auto()  # worth another try
    THROTTLED = auto()
    UNREACHABLE = auto()
    FATAL = auto()  # every call would end the same way
    REJECTED = auto()  # this call alone
    FILTERED = auto()


@dataclass(frozen=True)
class Failure:
    kind: Kind
    message: str
    status: int | None = None
    retry_after: float | None = None


# A filtered call scores as a refusal, so only an API's own words for it count, and never a proxy's page.
_FILTER = re.compile(
    r"content[_ ](filter|policy|management policy)|ResponsibleAIPolicyViolation|prohibited_content"
    r"|data_inspection_failed|(input|prompt|request) was flagged|violating our usage polic",
    re.IGNORECASE,
)
_NO_QUOTA = re.compile(r"insufficient[_ ](quota|credit|balance|funds)|billing_hard_limit|credit balance", re.IGNORECASE)
_ERROR_STATUS = {
    "invalid_api_key": 401,
    "authentication_error": 401,
    "model_not_found": 404,
    "rate_limit": 429,
    "insufficient_quota": 429,
    "content_filter": 400,
    "context_length": 400,
    "invalid_request": 400,
}
_BARE_HARMONY = r"(?s)analysis.*assistantfinal"  # gpt-oss's channels, once a server has dropped the markers
_THOUGHT = r"think|thinking|reasoning|thought"


def classify_error(status: int, body: str, headers: Mapping[str, str]) -> Failure:
    kind = Kind.REJECTED
    if status in (400, 403, 422, 451) and body.lstrip().startswith(("{", "[")) and _FILTER.search(body):
        kind = Kind.FILTERED
    elif status in (401, 402, 403, 404, 405, 407, 410) or 300 <= status < 400 or _NO_QUOTA.search(body):
        kind = Kind.FATAL
    elif status == 429 and "request too large" not in body.lower():  # that one never fits, however long it waits
        kind = Kind.THROTTLED
    elif status >= 500 or status in (408, 409, 425):
        kind = Kind.PASSING
    return Failure(kind, f"HTTP {status}: {_error_text(body)}", status, _retry_after(headers))


def _error_text(body: str) -> str:
    try:
        error = json.loads(body)
        error = error[0] if isinstance(error, list) else error
        error = error.get("error") or error.get("detail") or error
        extras = [str(error[name]) for name in ("param", "code") if isinstance(error.get(name), str)]
        body = str(error["message"]) + (f" ({', '.join(extras)})" if extras else "")
    except (ValueError, LookupError, AttributeError, RecursionError):
        pass
    return well_formed(excerpt(body, 600)) or "no details"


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


def classify_body(body: str, headers: Mapping[str, str], sent: Mapping[str, Any]) -> Reply | Failure:
    """Status 200 proves nothing: gateways send errors and empty envelopes with it."""
    try:
        envelope = json.loads(body)
    except (ValueError, RecursionError):
        kind = Kind.UNREACHABLE if body.lstrip().startswith("<") else Kind.PASSING
        return Failure(kind, f"the reply is not JSON: {excerpt(body, 100)!r}")
    try:
        choice = (envelope.get("choices") or [{}])[0]
        if error := envelope.get("error") or choice.get("error") or (envelope.get("object") == "error" and envelope):
            return classify_error(_implied_status(error), json.dumps({"error": error}), headers)
        if "messages" not in sent:
            return _embeddings(envelope, len(sent["input"]))
        if choice.get("finish_reason") == "error" or not (choice.get("finish_reason") or "message" in choice):
            return Failure(Kind.PASSING, f"the reply holds no answer: {excerpt(body, 200)}")
        return _reply(envelope, choice, sent["messages"])
    except (AttributeError, LookupError, TypeError, ValueError):
        return Failure(Kind.PASSING, f"the reply is not in the API's form: {excerpt(body, 200)}")


def _implied_status(error: Any) -> int:
    for name in ("code", "status", "status_code"):
        if isinstance(error, dict) and re.fullmatch(r"[45]\d\d", str(error.get(name))):
            return int(error[name])
    return next((status for marker, status in _ERROR_STATUS.items() if marker in str(error)), 500)


def _reply(envelope: dict[str, Any], choice: dict[str, Any], sent: list[Message]) -> Reply:
    message, finish, usage = choice.get("message") or {}, choice.get("finish_reason"), envelope.get("usage") or {}
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    text, reasoning = split_reasoning(well_formed(content))
    if isinstance(apart := message.get("reasoning_content") or message.get("reasoning"), str):
        reasoning = well_formed(apart)
    truncated = finish in ("length", "max_tokens")
    status, error = "ok", None
    if finish == "content_filter":
        status, error = "filtered", "the provider's content filter stopped the reply"
    elif refusal := message.get("refusal"):
        status, text = "refusal", well_formed(refusal)
    elif not text:
        status, error = "empty", why_empty(truncated, reasoning)
    # A prompt is never zero tokens, so zero means that the server did not count.
    input_tokens = _count(usage.get("prompt_tokens")) or None
    return Reply(
        status,
        text,
        reasoning,
        error,
        truncated,
        prompt_cut=input_tokens is not None and _looks_cut(sent, input_tokens),
        served_model=well_formed(served) if isinstance(served := envelope.get("model"), str) else None,
        input_tokens=input_tokens,
        output_tokens=_count(usage.get("completion_tokens")) if input_tokens else None,
    )


def _embeddings(envelope: dict[str, Any], count: int) -> Reply:
    rows = sorted(envelope["data"], key=lambda row: row.get("index", 0))
    vectors = [[float(number) for number in row["embedding"]] for row in rows]
    if len(vectors) != count or len({len(vector) for vector in vectors}) != 1 or not vectors[0]:
        raise ValueError("not one vector for each text")
    tokens = _count((envelope.get("usage") or {}).get("prompt_tokens")) or None
    return Reply("ok", input_tokens=tokens, output_tokens=0, vectors=vectors)


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else None


def why_empty(truncated: bool, reasoning: str | None) -> str:
    if truncated:
        return "the tokens ran out before the answer began"
    return "the reply has reasoning and no answer" if reasoning else "the reply is empty"


def split_reasoning(content: str) -> tuple[str, str | None]:
    """Separate the answer from reasoning that a server left inline before it."""
    text, thoughts = content.strip(), []
    while opening := re.match(rf"<({_THOUGHT})>|\[THINK\]", text, re.IGNORECASE):
        closing = f"</{opening[1]}>" if opening[1] else r"\[/THINK\]"
        thought, *rest = re.split(closing, text[opening.end() :], maxsplit=1, flags=re.IGNORECASE)
        thoughts.append(thought.strip())
        text = "".join(rest).strip()
    if text.startswith(("<|channel|>analysis", "<|start|>assistant<|channel|>")) or re.match(_BARE_HARMONY, text):
        thought, *rest = re.split(r"<\|channel\|>final<\|message\|>|assistantfinal", text, maxsplit=1)
        thoughts.append(re.sub(r"<\|\w+\|>(analysis|assistant)?", "", thought).removeprefix("analysis").strip())
        text = re.sub(r"<\|(return|end)\|>$", "", "".join(rest))
    # Some chat templates open the block themselves, so only its end is in the reply.
    if not thoughts and "</think>" in text and "<think>" not in text:
        thought, _, text = text.partition("</think>")
        thoughts.append(thought.strip())
    return text.strip(), "\n\n".join(filter(None, thoughts)) or None


def _looks_cut(sent: list[Message], counted: int) -> bool:
    """No tokenizer makes fewer tokens than there are words, so far fewer means that text was dropped."""
    fewest = sum(max(len(message["content"].split()), len(message["content"]) // 12) for message in sent)
    return fewest >= 100 and counted < 0.75 * fewest
