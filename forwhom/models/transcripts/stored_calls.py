"""The column `tool_calls`, to and from the calls that it holds."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from forwhom.models.transcripts.blocks import call_in
from forwhom.models.transcripts.turns import CallStatus, ToolCall, decoded


def calls_json(calls: Sequence[ToolCall], turns: Sequence[int] = ()) -> str | None:
    """Ids are left out, so that the same actions give the same value. `turns` has each call's turn, from 1."""
    rows = [{"name": c.name, "arguments": c.arguments, "status": c.status, "result": c.result} for c in calls]
    for row, turn in zip(rows, turns, strict=False):
        row["turn"] = turn
    return json.dumps(rows, default=str) if rows else None


def calls_in(column: str | None) -> list[tuple[int | None, ToolCall]]:
    """Each with its turn, where the column holds a whole conversation's. An imported one may be in any shape."""
    stored, found = decoded(column), []
    for row in stored if isinstance(stored, list) else filter(None, [stored]):
        call, fields = call_in(row), row if isinstance(row, dict) else {}
        if fields.get("status") in list(CallStatus):
            call = replace(call, status=CallStatus(fields["status"]))
        found.append((fields["turn"] if isinstance(fields.get("turn"), int) else None, call))
    return found


def describing(calls: Iterable[ToolCall], text: str) -> str:
    """A turn's text, after a line for each of its calls that the text does not describe."""
    return "\n\n".join([*(call.described() for call in calls if call.described().rpartition(")")[0] not in text), text])
