"""An API of one's own: plain text, or the text at `reply`."""

from collections.abc import Mapping
from typing import Any

from forwhom.models.dialects.providers import ending_of
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body
from forwhom.models.transcripts.messages import finish_reason_in
from forwhom.models.transcripts.own_fields import places_with_words
from forwhom.models.transcripts.turns import Turn


def read(body: Body, draft: Draft) -> Turn:
    for event in body.events:
        draft.take_other(event, between="" if body.is_stream else "\n\n")
        if finish := _finish_reason(event.data):
            draft.finish_reason = finish
        if finish or event.ends_a_message:
            draft.has_ended = True
    if draft.own.reply:  # the user has said where the words are
        draft.unplaced.clear()
    unplaced = [event for events in draft.unplaced.values() for event in events]
    if not draft.has_text and places_with_words(unplaced):
        return Turn("assistant", [], error=draft.error)  # its actions alone would pass for the answer
    return draft.turn()


def _finish_reason(node: Any, depth: int = 0) -> str | None:
    """A model's, where the application passes one on."""
    if isinstance(node, Mapping) and ending_of(own := finish_reason_in(node)):
        return own
    inner = node.values() if isinstance(node, Mapping) else node[-1:] if isinstance(node, list) else []
    return next(filter(None, (_finish_reason(each, depth + 1) for each in inner if depth < 4)), None)
