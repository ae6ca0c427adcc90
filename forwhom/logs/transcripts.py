"""Reviewed conversations, in full. They hold users' words, so they are for a terminal or the lake's own report."""

from collections.abc import Sequence

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.models.transcripts.stored_calls import calls_in, describing


def reviewed(run: RunFolder, conversation_ids: Sequence[str], *, all_there: bool = True) -> list[Row]:
    """Each one's row of `conversations` with that of `reviews`, and in each turn the `reply` with its tool calls."""
    found = {each: Row() for each in conversation_ids}
    for table in run.tables("conversations") if found else []:
        if not found.keys().isdisjoint(table.column("conversation_id")):
            for row in (*table.rows(), *run.table("reviews", table.name).rows()):
                found.get(row["conversation_id"], {}).update(row)
    for conversation_id, row in found.items():
        if not row and all_there:
            raise UsageError(f"Run {run.run_id} has no conversation {excerpt(conversation_id, 40)!r}.")
        for turn in row.get("turns", []):
            turn["reply"] = describing((call for _, call in calls_in(turn["tool_calls"])), turn["assistant"]).strip()
    return [*filter(None, found.values())]
