"""Reading the reply to an application's `actions` call."""

from forwhom.core.text import excerpt
from forwhom.models.applications.replies import Redact
from forwhom.models.calls import Reply
from forwhom.models.failures import Failure, Kind, lost
from forwhom.models.transcripts.blocks import UNNAMED, call_in
from forwhom.models.transcripts.events import Body
from forwhom.models.transcripts.stored_calls import calls_json

_ADVICE = (
    "Give the call a `reply` that leads to a list of tool calls, "
    "such as \"orders[].{name: 'place_order', arguments: @}\""
)


def read_actions(body: Body, path: str | None, redact: Redact) -> Reply | Failure:
    """Only a list in which each entry names its tool counts. Anything else could hide a call."""
    found = [event.at(path or "@") for event in body.events]
    listed = found if body.is_stream else found[0]
    if isinstance(listed, dict) and not path:
        lists = [value for value in listed.values() if isinstance(value, list)]
        listed = lists[0] if len(lists) == 1 else None
    calls = [*map(call_in, listed)] if isinstance(listed, list) else None
    if calls is None or any(call.name == UNNAMED or " " in call.name for call in calls):
        shown = excerpt(redact(" ".join(map(str, body.events[:3]))))
        return lost(f"its reply is no list of named tool calls: {shown or 'nothing'}. {_ADVICE}", Kind.UNUSABLE)
    return Reply("ok", tool_calls=calls_json(calls))
