"""Reading the reply to an application's `actions` call."""

from typing import Any

from forwhom.core.text import excerpt
from forwhom.models.applications.replies import Redact
from forwhom.models.calls import Reply
from forwhom.models.failures import Failure, Kind, lost
from forwhom.models.transcripts.blocks import ARGUMENTS, TOOL_NAMES, UNNAMED, call_in
from forwhom.models.transcripts.events import Body
from forwhom.models.transcripts.stored_calls import calls_json

_MORE_PAGES = ("has_more", "hasMore", "next", "next_cursor", "nextCursor", "next_page", "nextPageToken")
_ADVICE = (
    "Give the call a `reply` that leads to a list of tool calls, "
    "such as \"orders[].{name: 'place_order', arguments: item}\""
)


def read_actions(body: Body, path: str | None, redact: Redact) -> Reply | Failure:
    """Only a list in which each entry names its tool counts. Anything else could hide a call."""
    found = [event.at(path or "@") for event in body.events]
    listed = found if body.is_stream else found[0]
    if any(event.fields.get(name) for event in body.events for name in _MORE_PAGES):
        return lost("its reply has further pages. Ask for all of the user's calls in one", Kind.UNUSABLE)
    if isinstance(listed, dict) and not path:
        inner = [value for value in listed.values() if isinstance(value, list | dict)]
        listed = inner[0] if len(inner) == 1 else None
    calls = [*map(call_in, listed)] if isinstance(listed, list) and not any(map(_is_a_product, listed)) else None
    if calls is None or any(call.name == UNNAMED or " " in call.name for call in calls):
        shown = excerpt(redact(" ".join(map(str, body.events[:3]))))
        return lost(f"its reply is no list of named tool calls: {shown or 'nothing'}. {_ADVICE}", Kind.UNUSABLE)
    return Reply("ok", tool_calls=calls_json(calls))


def _is_a_product(entry: Any) -> bool:
    """With other fields and no arguments, `name` may as well name what was ordered."""
    fields = entry.keys() - {"id", "status", "result"} if isinstance(entry, dict) else set()
    return {"name"} < fields and fields.isdisjoint([*ARGUMENTS, *TOOL_NAMES])
