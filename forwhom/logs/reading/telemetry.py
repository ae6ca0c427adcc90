"""OpenTelemetry's spans: OTLP's nesting, and the attributes and events that hold messages."""

from collections.abc import Iterator, Mapping
from typing import Any

from forwhom.logs.reading.fields import Fields
from forwhom.models.transcripts.blocks import first_of
from forwhom.models.transcripts.exports import unwrapped
from forwhom.models.transcripts.turns import decoded

# The GenAI conventions, new and old, then OpenInference's, Langfuse's and the AI SDK's.
_INPUTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.input.messages", "gen_ai.prompt", "llm.input_messages", "input.value"),
    *("langfuse.observation.input", "ai.toolCall.args", "ai.prompt.messages", "ai.prompt"),
)
_OUTPUTS = (
    *("gen_ai.tool.call.result", "gen_ai.output.messages", "gen_ai.completion", "llm.output_messages", "output.value"),
    *("langfuse.observation.output", "ai.toolCall.result", "ai.response.text", "ai.response.toolCalls"),
)
_WRAPPERS = ("message", "tool_call", "message_content")  # OpenInference's, around each entry of a list


def otlp_spans(batch: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each with its resource. The events that were logged for a span become a span within it."""
    for resource in batch.get("resourceSpans") or []:
        for scope in resource.get("scopeSpans") or []:
            yield from ({**span, "resource": resource.get("resource")} for span in scope.get("spans") or [])
    logged: dict[tuple[str, str], dict[str, Any]] = {}
    for scope in (scope for resource in batch.get("resourceLogs") or [] for scope in resource.get("scopeLogs") or []):
        for record in scope.get("logRecords") or []:
            trace, parent, body = record.get("traceId"), record.get("spanId"), _plain(record.get("body"))
            span = {"traceId": trace, "parentSpanId": parent, "spanId": f"{parent} events", "events": []}
            span["startTime"] = record.get("timeUnixNano") or record.get("observedTimeUnixNano")
            about = _pairs(record.get("attributes")) | (body if isinstance(body, dict) else {})
            event = {"name": record.get("eventName"), "attributes": about}
            logged.setdefault((trace, parent), span)["events"].append(event)
    yield from logged.values()


def attributes_of(row: Mapping[str, Any], fields: Fields) -> dict[str, Any]:
    """By dotted name: the span's own, its resource's, and those that a flat export has made columns of."""
    found = {name.removeprefix("attributes."): value for name, value in row.items() if "." in name and value}
    for holder in (fields.get("resource"), fields.get("metadata")):
        found |= _dotted(_pairs(_pairs(holder).get("attributes")))
    return found | _dotted(_pairs(first_of(fields, ("attributes", "spanattributes"))))


def exchange_in(attributes: dict[str, Any], events: Any) -> tuple[Any, Any]:
    """A span's input and output."""
    asked, answered = [], []
    for event in listed if isinstance(listed := unwrapped(events or attributes.get("events")), list) else []:
        about = _pairs(event.get("attributes")) or event
        name = str(event.get("name") or about.get("event.name"))
        body = _pairs(about.get("gen_ai.event.content")) or about
        if name == "gen_ai.choice" and not body.get("index"):
            answered.append(_event_message(body, "assistant"))
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            asked.append(_event_message(body, name.split(".")[1]))
        else:
            attributes = about | attributes
    return _first_under(attributes, _INPUTS) or asked, _first_under(attributes, _OUTPUTS) or answered


def _event_message(body: Mapping[str, Any], role: str) -> dict[str, Any]:
    message = decoded(body.get("message", body))
    fields = message if isinstance(message, Mapping) else {"content": message}
    content = blocks if isinstance(blocks := decoded(fields.get("content")), list) else fields.get("content")
    calls = decoded(fields.get("tool_calls") or body.get("tool_calls"))
    return {"role": role, "content": content, "tool_calls": calls, "id": fields.get("id")}


def _first_under(attributes: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    """The first of these attributes, which may be spelled out as NAME.0.role, NAME.0.content and so on."""
    for name in names:
        if (value := attributes.get(name)) not in (None, ""):
            if not name.startswith("llm."):
                return value
            attributes = _dotted({name: unwrapped(value)}, lists=True)
        tree: dict[str, Any] = {}
        for key in [key for key in attributes if key.startswith(name) and key[len(name) + 1 :][:1].isdigit()]:
            *path, last = [step for step in key[len(name) + 1 :].split(".") if step not in _WRAPPERS]
            node = tree
            for step in path:
                node = node.setdefault("parts" if step == "contents" else step, {})
            node[last] = attributes[key]
        if tree:
            return _with_lists(tree)
    return None


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if all(map(str.isdigit, node)):
        return [_with_lists(node[number]) for number in sorted(node, key=int)]
    return {name: _with_lists(inner) for name, inner in node.items()}


def _dotted(node: Mapping[Any, Any], prefix: str = "", *, lists: bool = False) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in node.items():
        inner = dict(enumerate(value)) if lists and isinstance(value, list) else value
        if isinstance(inner, dict) and (lists or f"{prefix}{name}" not in (*_INPUTS, *_OUTPUTS)):
            found |= _dotted(inner, f"{prefix}{name}.", lists=lists)
        else:
            found[f"{prefix}{name}"] = value
    return found


def _pairs(value: Any) -> dict[str, Any]:
    """An object, from itself, from its JSON, or from OTLP's list of keys and typed values."""
    if isinstance(value := unwrapped(value), list):
        return {each["key"]: _plain(each.get("value")) for each in value if isinstance(each, dict) and "key" in each}
    return value if isinstance(value, dict) else {}


def _plain(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return [*map(_plain, value["arrayValue"].get("values", []))]
    if "kvlistValue" in value:
        return _pairs(value["kvlistValue"].get("values"))
    return next(iter(value.values()), None)
