"""Request features that some servers reject, and what to send in their place."""

import re
from collections.abc import Collection
from typing import Any

from forwhom.models.calls import without_system_role

CHANGES = {
    "max_tokens": "sends max_completion_tokens in place of max_tokens",
    "temperature": "leaves out temperature",
    "top_p": "leaves out top_p",
    "presence_penalty": "leaves out presence_penalty",
    "response_format": "leaves out response_format, and asks for the format in the prompt alone",
    "system_role": "puts the system message in the first user turn",
}

_UNSUPPORTED = re.compile(
    r"unsupported|not support|n't support|unknown|unrecogni[sz]ed|not (permitted|allowed|enabled|available)"
    r"|only (the default|1)|unexpected|extra|deprecated|cannot both|max_completion_tokens' instead",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(r"context|too (long|large)|maximum .* length", re.IGNORECASE)
_FORMAT = re.compile(r"response.format|json.schema|structured output|guided|grammar", re.IGNORECASE)
_SYSTEM = re.compile(
    r"system'? (role|message|prompt|instruction)|role\W.*system|system.*\Wrole"
    r"|roles must alternate|developer instruction",
    re.IGNORECASE,
)


def adapted(body: dict[str, Any], changes: Collection[str]) -> dict[str, Any]:
    result = {name: value for name, value in body.items() if name not in changes}
    if "max_tokens" in changes and "max_tokens" in body:
        result["max_completion_tokens"] = body["max_tokens"]
    if "system_role" in changes:
        result["messages"] = without_system_role(body["messages"])
    return result


def rejected_feature(sent: dict[str, Any], complaint: str) -> str | None:
    """The feature of the request that the server's complaint is about, if there is a way round it."""
    if _TOO_LONG.search(complaint):
        return None
    if "response_format" in sent and _FORMAT.search(complaint):
        return "response_format"
    if sent["messages"][0]["role"] == "system" and _SYSTEM.search(complaint):
        return "system_role"
    if "max_tokens" in sent and "max_tokens" in complaint:
        is_about_the_name = _UNSUPPORTED.search(complaint) or "max_completion_tokens" in complaint
        return "max_tokens" if is_about_the_name else None
    return next(
        (name for name in ("presence_penalty", "top_p", "temperature") if name in sent and name in complaint), None
    )
