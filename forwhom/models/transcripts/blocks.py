"""The blocks that a message's content is made of, in the shapes that the protocols and tracing tools give them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from forwhom.core.text import excerpt
from forwhom.models.transcripts.turns import (
    Attachment,
    CallStatus,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Unreadable,
    as_text,
    decoded,
)

Block = Mapping[str, Any]

_TEXT = ("text", "input_text", "output_text")
_REASONING = ("thinking", "reasoning", "reasoning_content", "redacted_thinking", "redacted_reasoning")
_ATTACHED = ("image", "image_url", "file", "audio", "video", "document", "blob", "uri", "container_upload")
# Bookkeeping and citations, which hold no words of the assistant's and no action.
_SILENT = {
    *("step_start", "source", "source_url", "source_document", "compaction", "fallback", "input_json_delta"),
    *("mcp_list_tools", "mcp_tool_listing", "mcp_approval_response", "additional_tools", "configuration_update"),
    *("reasoning_deadline", "current_time_reminder"),
}
_UI_STATES = {
    "result": CallStatus.DONE,
    "output-available": CallStatus.DONE,
    "output-error": CallStatus.FAILED,
    "output-denied": CallStatus.DENIED,
    "approval-requested": CallStatus.AWAITING_APPROVAL,
}
UNNAMED = "unnamed"  # stands for the name of a call that gives none
TOOL_NAMES = ("tool", "toolName", "tool_name", "toolCallName", "tool_call_name", "function", "function_name")
ARGUMENTS = ("arguments", "args", "input", "parameters", "params", "tool_input", "action_input", "tool_call_input")
_RESULTS = ("output", "result", "response", "observation", "tool_response", "server_tool_call_response")
_CALL_IDS = ("call_id", "toolCallId", "tool_call_id", "tool_use_id", "id")
_BOOKKEEPING = {"type", "event", "status", "state", "index", "name", "error", *TOOL_NAMES, *_RESULTS, *_CALL_IDS}


def first_of(fields: Block, names: Iterable[str]) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def parts_in(content: Any) -> list[Part]:
    """Of a text, a block or a list of either. Texts side by side are one, as a citation splits a sentence."""
    parts: list[Part] = []
    for block in content if isinstance(content, list) else [content]:
        for part in [block] if isinstance(block, Part) else _parts_of(block):
            last = parts[-1] if parts else None
            if isinstance(part, Text) and isinstance(last, Text) and last.is_refusal == part.is_refusal:
                runs_on = last.text[-1:].isspace() or not (last.text and part.text[:1].isalnum())
                parts[-1] = Text(last.text + ("" if runs_on else "\n") + part.text, part.is_refusal)
            else:
                parts.append(part)
    return parts


def _parts_of(block: Any) -> Iterator[Part]:
    if not isinstance(block, Mapping):
        if block not in (None, ""):
            yield Text(as_text(block))
        return
    kind = str(block.get("type") or "").replace("-", "_")
    if not kind:
        yield from _untyped(block)
    elif kind == "tool_invocation" or ("state" in block and "toolCallId" in block):
        yield _of_ui(block.get("toolInvocation") or block)
    elif kind in _TEXT:
        yield Text(_words_in(first_of(block, ("text", "content"))))
    elif kind == "refusal":
        yield Text(_words_in(first_of(block, ("refusal", "text"))), is_refusal=True)
    elif kind in _REASONING:
        yield Reasoning(_words_in([block.get(n) for n in ("thinking", "reasoning", "text", "summary", "content")]))
    elif kind.removeprefix("input_").removeprefix("output_") in _ATTACHED:
        yield Attachment(next((name for name in ("image", "audio", "video") if name in kind), "file"))
    elif kind in _SILENT:
        return
    elif kind == "mcp_approval_request":
        yield call_in(block, CallStatus.AWAITING_APPROVAL)
    elif kind.endswith(("_result", "_output", "_call_response")):
        yield result_in(block)
    elif kind.endswith(("_use", "_call")) or kind in ("function", "program"):
        yield call_in(block)
    elif kind.startswith("data_"):
        yield card(kind.removeprefix("data_"), block.get("data"))
    else:
        raise Unreadable(f"a part of the unknown type {excerpt(kind, 60)!r}")


def _untyped(block: Block) -> Iterator[Part]:
    """Gemini's parts are known by their fields, which come in either case."""
    fields = {name.replace("_", "").lower(): value for name, value in block.items() if value is not None}
    if "text" in fields:
        yield (Reasoning if fields.get("thought") else Text)(_words_in(fields["text"]))
    elif call := first_of(fields, ("functioncall", "toolcall", "tooluse")):
        yield call_in(call)
    elif result := first_of(fields, ("functionresponse", "toolresponse", "toolresult", "codeexecutionresult")):
        yield result_in(result)
    elif "executablecode" in fields:
        yield ToolCall("code_execution", fields["executablecode"])
    elif "inlinedata" in fields or "filedata" in fields:
        yield Attachment("file")
    elif "toolname" in fields:
        yield call_in(block)
    elif fields.keys() - {"thought", "thoughtsignature"}:
        raise Unreadable(f"a part with the unknown fields {excerpt(', '.join(block), 60)}")


def _of_ui(part: Block) -> ToolCall:
    """The AI SDK keeps a call and its result in one part."""
    name = part.get("toolName") or str(part["type"]).removeprefix("tool-")
    result = first_of(part, ("output", "result", "errorText"))
    status = _UI_STATES.get(part.get("state", ""), CallStatus.MADE)
    arguments = decoded(first_of(part, ("input", "args", "rawInput")))
    return ToolCall(name, arguments, part.get("toolCallId"), status, None if result is None else as_text(result))


def call_in(given: Any, status: CallStatus = CallStatus.MADE) -> ToolCall:
    """A call in any shape. Where no field is known to hold its arguments, all of its other fields do."""
    if not isinstance(given, Mapping):
        return ToolCall(as_text(given), None)
    inner = next((given[name] for name in ("function", "custom") if isinstance(given.get(name), Mapping)), given)
    names = (*TOOL_NAMES, "name", "action", "type")
    named = next((name for name in names if isinstance(inner.get(name), str) and inner[name]), "")
    rest = {name: value for name, value in inner.items() if name not in {*_BOOKKEEPING, named} and value is not None}
    arguments = decoded(first_of(inner, ARGUMENTS)) if inner.keys() & {*ARGUMENTS} else rest or None
    name = str(inner.get(named, UNNAMED)).removesuffix("_call" if named == "type" else "")
    result = None if name == "image_generation" else first_of(given, _RESULTS)
    if given.get("status") in ("denied", "rejected"):
        status = CallStatus.DENIED
    elif given.get("error") or given.get("status") in ("failed", "error") or given.get("success") is False:
        status, result = CallStatus.FAILED, given.get("error") or result
    elif result is not None:
        status = CallStatus.DONE
    return ToolCall(name, arguments, _id_of(given), status, None if result is None else as_text(result))


def result_in(block: Block) -> ToolResult:
    has_failed = block.get("is_error") or block.get("error") or block.get("status") in ("error", "failed")
    content = first_of(block, (*_RESULTS, "content", "value", "text", "error"))
    if isinstance(content, Mapping) and content.keys() == {"type", "value"}:  # the AI SDK's
        has_failed, content = has_failed or str(content["type"]).startswith("error"), content["value"]
    is_words = isinstance(content, list) and all(isinstance(each, Mapping) and "text" in each for each in content)
    text = _words_in(content) if is_words else as_text(content)
    return ToolResult(text, _id_of(block), CallStatus.FAILED if has_failed else CallStatus.DONE)


def card(name: str, content: Any) -> Text:
    """Something that a chat window draws, such as buttons, with the words that it holds."""
    return Text(f"[{name.replace('_', ' ').capitalize()}: {as_text(content)}]")


def _id_of(block: Block) -> str | None:
    return as_text(first_of(block, _CALL_IDS)) or None


def _words_in(value: Any) -> str:
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(_words_in, value)))
    return _words_in(first_of(value, ("text", "value"))) if isinstance(value, Mapping) else as_text(value)
