"""Finding a row's fields under the names that logs give them, in any case or punctuation."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from forwhom.models.transcripts.exports import unwrapped
from forwhom.sources.records import clean

Fields = dict[str, Any]  # by squeezed name, without the empty ones

USER = ("userid", "enduserid", "langfuseuserid", "genaiuserid", "customerid", "distinctid", "user", "useremail")
SESSION = ("sessionid", "conversationid", "genaiconversationid", "langfusesessionid", "threadid", "chatid", "session")
TIME = ("starttime", "starttimeunixnano", "timestamp", "startedat", "createdat", "created", "time", "ts", "date")
INPUT = (
    *("messages", "conversations", "conversation", "input", "inputs", "request", "contents"),
    *("prompt", "question", "query", "usermessage"),
)
OUTPUT = ("output", "outputs", "response", "choices", "completion", "answer", "reply", "assistantmessage")
_KNOWN = {*USER, *SESSION, *TIME, *INPUT, *OUTPUT, "id", "traceid", "spanid", "role", "content", "attributes"}
_HOLDERS = ("metadata", "meta", "context", "extra", "properties", "request")
_OWNERS = ("user", "session", "conversation", "thread")
_PREFIXES = re.compile(r"^(?:(?:span_?)?attributes|metadata|context|traceloop\.association\.properties)\.", re.I)


@lru_cache(maxsize=4096)
def squeezed(name: str) -> str:
    """`user_id`, `User ID` and `metadata.userId` are one name."""
    return re.sub(r"[\W_]+", "", _PREFIXES.sub("", name).lower())


def fields_of(row: Mapping[Any, Any]) -> Fields:
    return {squeezed(str(name)): value for name, value in row.items() if value not in (None, "", "null", [], {})}


def known_columns(names: Iterable[str]) -> int:
    return len(_KNOWN.intersection(map(squeezed, names)))


def with_nested(fields: Fields, depth: int = 2) -> Fields:
    """With those of its metadata and the like, where ids and times are often kept. The outer ones win."""
    nested: Fields = {}
    for name in (*_HOLDERS, *_OWNERS) if depth else ():
        if name in fields and isinstance(inner := unwrapped(fields[name]), Mapping):
            found = fields_of(inner)
            nested = ({f"{name}id": found.get("id")} if name in _OWNERS else with_nested(found, depth - 1)) | nested
    return nested | fields


def id_in(fields: Fields, names: Iterable[str]) -> str | None:
    values = (fields[name] for name in names if name in fields)
    return next(filter(None, (clean(value) for value in values if not isinstance(value, dict | list))), None)


def moment(value: Any) -> datetime | None:
    """From ISO 8601, taken as UTC if it has no zone, or from a count since 1970 in seconds down to nanoseconds."""
    try:
        if re.fullmatch(r"\d{9,}(\.\d+)?|\d\.\d+e\+\d+", text := str(value).strip()):
            seconds = float(text)
            return datetime.fromtimestamp(next(s for n in range(4) if (s := seconds / 1000**n) < 1e11), UTC)
        found = datetime.fromisoformat(text.strip('"').removesuffix(" UTC").replace("/", "-"))
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except (ValueError, OverflowError, StopIteration):
        return None
