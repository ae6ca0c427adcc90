"""Dify's service API, for chat apps, agents, chatflows and workflows."""

from collections.abc import Iterator, Mapping
from typing import Any

from forwhom.models.transcripts.blocks import call_in
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body
from forwhom.models.transcripts.histories import plain as history  # Dify keeps the conversation itself
from forwhom.models.transcripts.own_fields import THOUGHT
from forwhom.models.transcripts.turns import Attachment, ToolCall, Turn, as_text, decoded

__all__ = ["history", "read", "recognises"]

_ACTING_NODES = ("tool", "http-request")
_PROGRESS = ("ping", "tts_", "workflow_started", "node_", "iteration_", "loop_", "parallel_branch_")


def recognises(body: Body) -> bool:
    return any(
        "task_id" in fields
        and fields.keys() & {"conversation_id", "message_id", "workflow_run_id"}
        and fields.keys() & {"event", "answer", "workflow_run_id"}
        for fields in (event.fields for event in body.events[:20])
    ) or any(event.fields.get("event") in ("agent_message", "agent_thought") for event in body.events)


def read(body: Body, draft: Draft, asked: str) -> Turn:
    for event in body.events:
        fields, data = event.fields, event.fields.get("data") or {}
        kind = fields.get("event") or ("message" if "answer" in fields else event.name or "workflow_finished")
        if kind in ("message", "agent_message", "text_chunk"):
            draft.write("text", "text", data["text"] if kind == "text_chunk" else fields["answer"])
        elif kind in ("message_replace", "text_replace"):
            draft.replace_text(data["text"] if kind == "text_replace" else fields["answer"])
        elif kind == "agent_thought":
            _take_thought(fields, draft)
        elif kind == "node_finished" and data.get("node_type") in _ACTING_NODES:
            done = {"args": data.get("inputs"), "result": data.get("outputs"), "error": data.get("error")}
            draft.take_actions([call_in({"id": data.get("id"), "name": data["title"], **done})])
        elif kind == "agent_log":
            draft.take_actions([*_logged_calls(data)])
        elif kind == "message_file":
            draft.add([Attachment(fields.get("type") or "file")] if fields.get("belongs_to") != "user" else [])
        elif kind == "workflow_finished":
            _take_workflow(data, draft, is_a_chat=draft.has_text and "conversation_id" in fields)
        elif kind == "message_end":
            draft.has_ended = True
        elif not kind.startswith(_PROGRESS):
            draft.take_other(event)
    return draft.turn()


def _take_thought(thought: Mapping[str, Any], draft: Draft) -> None:
    """It is sent again as it grows. Its `thought` repeats the text, and its fields are keyed by the tools' names."""
    given, observed = decoded(thought.get("tool_input")), decoded(thought.get("observation"))
    for place, name in enumerate(filter(None, (thought.get("tool") or "").split(";"))):
        key = thought.get("id"), place
        if key not in draft.open:
            draft.open.pop("text", None)
        own = (each.get(name, each) if isinstance(each, Mapping) else each for each in (given, observed))
        draft.block(key, type="tool_call", name=name, **dict(zip(("args", "result"), own, strict=True)))


def _logged_calls(node: Any) -> Iterator[ToolCall]:
    """An agent node's strategy logs each call at some depth."""
    if isinstance(node, Mapping) and "tool_call_name" in node:
        yield call_in(node)
    elif isinstance(node, Mapping | list):
        for inner in node.values() if isinstance(node, Mapping) else node:
            yield from _logged_calls(inner)


def _take_workflow(run: Mapping[str, Any], draft: Draft, *, is_a_chat: bool) -> None:
    if run.get("status", "succeeded") not in ("succeeded", "partial-succeeded"):
        draft.error = run.get("error") or run["status"]
    outputs = [
        as_text(value) for name, value in (run.get("outputs") or {}).items() if value and not THOUGHT.search(name)
    ]
    if not is_a_chat:  # whose outputs are its answer again
        streamed = draft.open.get("text", {}).get("text", "")
        draft.write("outputs", "text", "\n\n".join(each for each in outputs if each.strip() not in streamed))
    draft.has_ended = True
