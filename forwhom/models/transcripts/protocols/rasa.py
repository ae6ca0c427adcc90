"""Rasa's REST channel: a list of messages, or with `?stream=true` one on each line."""

from collections.abc import Iterator
from typing import Any

from forwhom.models.transcripts.blocks import card
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body
from forwhom.models.transcripts.histories import plain as history  # Rasa keeps the conversation itself
from forwhom.models.transcripts.turns import Attachment, Part, Text, Turn

__all__ = ["history", "read", "recognises"]

SHOWN = ("text", "buttons", "quick_replies", "image", "attachment", "custom", "elements")


def recognises(body: Body) -> bool:
    messages = _messages(body)
    are_addressed = all(isinstance(each, dict) and "recipient_id" in each for each in messages)
    return are_addressed and any(each.keys() & {*SHOWN} for each in messages)


def read(body: Body, draft: Draft, asked: str) -> Turn:
    """Its stream has no last event, so only HTTP tells that one was cut."""
    return Turn("assistant", [part for message in _messages(body) for part in _parts(message)])


def _messages(body: Body) -> list[Any]:
    return [each for event in body.events for each in (event.data if isinstance(event.data, list) else [event.data])]


def _parts(message: dict[str, Any]) -> Iterator[Part]:
    if not message.keys() & {"recipient_id", "text"}:
        raise LookupError("no message of Rasa's")
    for name, value in message.items():
        if not value or name in ("recipient_id", "metadata"):
            continue
        if name == "text":
            yield Text(str(value))
        elif name in ("buttons", "quick_replies"):
            yield card(name, " | ".join(str(button.get("title")) for button in value))
        elif name in ("image", "attachment") and isinstance(value, str):
            yield Attachment("image" if name == "image" else "file")
        else:
            yield card(name, value)
