"""The input or output of a span, as masked turns."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from forwhom.core.text import well_formed
from forwhom.models.transcripts.blocks import first_of
from forwhom.models.transcripts.exports import messages_in, unwrapped
from forwhom.models.transcripts.messages import is_message, transcript_of
from forwhom.models.transcripts.turns import (
    Attachment,
    Part,
    Text,
    ToolCall,
    ToolResult,
    Turn,
    Unreadable,
    as_text,
    decoded,
)
from forwhom.sources.masking import masked_chat

SPEAKERS = ("role", "from", "sender", "author", "speaker")
_PRINTED_ROLE = re.compile(r"^(system|user|human|assistant|ai|tool): ", re.IGNORECASE | re.MULTILINE)


def turns_of(payload: Any, role: str) -> list[Turn]:
    """Words with no role of their own are `role`'s. Raises Unreadable, whose message may quote them."""
    turns = transcript_of(_messages(unwrapped(payload), role))
    apart = (turn.with_reasoning_apart() if turn.role == "assistant" else turn for turn in turns)
    return [Turn(turn.role, [each for part in turn.parts for each in _masked_part(part)]) for turn in apart]


def _messages(value: Any, role: str) -> Iterator[Any]:
    if isinstance(value, str) and role == "user" and value[:8].lower() == "system: ":  # a prompt printed as one text
        pieces = _PRINTED_ROLE.split(value)
        yield from ({"role": who, "content": words} for who, words in zip(pieces[1::2], pieces[2::2], strict=True))
        return
    if isinstance(value, Mapping) and role == "user" and not is_message(value):
        if value.keys() == {"args", "kwargs"}:  # of a traced function. Of several, any may be the question.
            value = value["args"][0] if len(value["args"]) == 1 and not value["kwargs"] else value["kwargs"]
        else:
            if system := first_of(value, ("system", "instructions")):
                yield {"role": "system", "content": as_text(system)}
            if "messages" not in value and isinstance(earlier := first_of(value, ("history", "chat_history")), list):
                yield from earlier
    listed = unwrapped(value.get("messages")) if isinstance(value, Mapping) else value
    if role == "user" and isinstance(listed, list) and listed and not is_message(listed):
        value = [_with_its_speaker(each, is_alone=len(listed) == 1) for each in listed]
    for message in messages_in(value, role) if value not in ({}, []) else ():
        if not isinstance(message, Mapping):
            yield message
        elif "parts" in message and not message.get("role"):
            yield {**message, "role": role}
        elif message.get("type") in ("text", "input_text", "image", "image_url") and "role" not in message:
            yield {"role": role, "content": [message]}
        elif not _defines_a_tool(message):
            yield _with_blocks(message)


def _with_its_speaker(entry: Any, *, is_alone: bool) -> Any:
    """Raises Unreadable for an entry of a history that may be either side's."""
    if is_message(entry) or isinstance(entry, list):
        return entry
    fields = entry if isinstance(entry, Mapping) else {}
    if (speaker := first_of(fields, SPEAKERS)) and is_message(named := {**fields, "role": speaker}):
        return named
    if speaker or not (is_alone or fields.keys() & {"type", "toolName"}):
        raise Unreadable("a message with no known role")
    return entry


def _defines_a_tool(message: Mapping[str, Any]) -> bool:
    """Langfuse lists the tools on offer among the messages."""
    content = message.get("content")
    return message.get("role") == "tool" and isinstance(content, Mapping) and content.get("type") == "function"


def _with_blocks(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """A table's cell or a span's attribute holds a message's lists as JSON."""
    if isinstance(calls := message.get("tool_calls"), str):
        message = {**message, "tool_calls": unwrapped(calls)}
    if isinstance(parts := message.get("parts"), list):  # some libraries name a part by its class
        message = {**message, "parts": [part for part in parts if "Reasoning" not in _type_of(part)]}
    content = message.get("content")
    blocks = decoded(content) if isinstance(content, str) and content.startswith("[") else None
    if not (blocks and isinstance(blocks, list)):
        return message
    if all(_type_of(block) == "function" for block in blocks):
        return {"role": "assistant", "tool_calls": blocks}
    is_content = message.get("role") != "tool" and any(isinstance(b, dict) and "text" in b for b in blocks)
    return {**message, "content": blocks} if is_content else message


def _type_of(block: Any) -> str:
    return str(block.get("type")) if isinstance(block, Mapping) else ""


def _masked_part(part: Part) -> Iterator[Part]:
    """Reasoning is left out."""
    if isinstance(part, Text):
        yield Text(masked_value(part.text))
    elif isinstance(part, Attachment):
        yield Text(f"[Attached: {part.kind}]")
    elif isinstance(part, ToolCall):
        yield masked_call(part)
    elif isinstance(part, ToolResult):
        yield replace(part, text=_masked_result(part.text), call_id=masked_value(part.call_id))


def masked_call(call: ToolCall) -> ToolCall:
    name, arguments, call_id = masked_value([call.name, call.arguments, call.id])
    return ToolCall(name, arguments, call_id, call.status, _masked_result(call.result))


def _masked_result(text: str | None) -> str | None:
    """JSON's escapes would hide where a number or an address begins."""
    return text and as_text(masked_value(decoded(text) if "\\" in text else text))


def masked_value(value: Any) -> Any:
    """With every text, key and number in it masked."""
    if isinstance(value, str):
        return masked_chat(well_formed(value))
    if isinstance(value, Mapping):
        return {masked_value(name): _masked_field(str(name), inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [*map(masked_value, value)]
    if value is None or isinstance(value, bool | float):
        return value
    hidden = masked_chat(str(value))
    return value if isinstance(value, int) and hidden == str(value) else hidden


def _masked_field(name: str, value: Any) -> Any:
    """A number is read with its name, by which an order's is told from a phone's."""
    if isinstance(value, str | int) and str(value).isdigit() and masked_chat(named := f"{name}: {value}") == named:
        return value
    return masked_value(value)
