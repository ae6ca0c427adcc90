"""Reading what a server sent. Only what is known to be a whole answer becomes one."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from forwhom.core.text import excerpt, well_formed
from forwhom.models.calls import Reply
from forwhom.models.dialects.errors import read_error, text_of
from forwhom.models.dialects.guardrails import is_declared_block
from forwhom.models.dialects.providers import DIALECTS
from forwhom.models.dialects.reasoning import split_reasoning, why_empty
from forwhom.models.failures import Failure, Kind, lost, received_in
from forwhom.models.spec import ModelSpec

MAX_REPLY_BYTES = 2 << 20  # several times the longest answer that any model's cap allows
MAX_EMBEDDINGS_BYTES = 32 << 20
TOO_LARGE = lost(f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MB", Kind.UNUSABLE)

ENDINGS = {
    reason: ending
    for dialect in DIALECTS
    for ending in ("whole", "capped", "blocked", "aborted", "broken")
    for reason in getattr(dialect, ending)
}


def read_reply(
    status: int, body: str, headers: Mapping[str, str], sent: Mapping[str, Any], spec: ModelSpec
) -> Reply | Failure:
    """Status 200 proves nothing: gateways send errors and empty envelopes with it."""
    if len(body) > (MAX_REPLY_BYTES if "messages" in sent else MAX_EMBEDDINGS_BYTES):
        return TOO_LARGE
    outcome = _read_body(body, headers, sent, spec) if 200 <= status < 300 else read_error(status, body, headers, sent)
    if any(is_declared_block(each, status, body, text_of(sent)) for each in spec.guardrail):
        received = replace(received_in(outcome), is_lost=False)
        return Failure(Kind.BLOCKED, f"the declared guardrail blocked it (HTTP {status})", status, received=received)
    return outcome


def _read_body(body: str, headers: Mapping[str, str], sent: Mapping[str, Any], spec: ModelSpec) -> Reply | Failure:
    try:
        envelope = json.loads(body)
    except (ValueError, RecursionError):
        problem = f"the reply is not JSON: {excerpt(body, 100)!r}"
        return Failure(Kind.UNREACHABLE, problem) if body.lstrip().startswith("<") else lost(problem)
    try:
        choice = (envelope.get("choices") or [{}])[0]
        is_error = envelope.get("object") == "error" or (not choice and "promptFeedback" in envelope)
        if error := envelope.get("error") or choice.get("error") or (is_error and envelope):
            return replace(read_error(200, json.dumps({"error": error}), headers, sent), received=_billed(envelope))
        if "messages" not in sent:
            return _embeddings(envelope, len(sent["input"]))
        if not (choice.get("finish_reason") or "message" in choice):
            return Failure(Kind.TEMPORARY, f"the reply holds no answer: {excerpt(body)}", received=_billed(envelope))
        return _ended(choice, _answer(choice.get("message") or {}, _billed(envelope), spec), spec)
    except (AttributeError, LookupError, TypeError, ValueError):
        return lost(f"the reply is not in the API's form: {excerpt(body, 200)}")


def _billed(envelope: Mapping[str, Any]) -> Reply:
    """Gemini and xAI leave thinking out of `completion_tokens`, and bill it all the same."""
    usage, served = envelope.get("usage") or {}, envelope.get("model")
    # A prompt is never zero tokens, so zero means that the server did not count.
    read, written = _count(usage.get("prompt_tokens")) or None, _count(usage.get("completion_tokens"))
    if read and (total := _count(usage.get("total_tokens"))):
        written = max(written or 0, total - read)
    thought = _count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens")) or 0
    if written is not None and thought > written:
        written += thought
    served = well_formed(served) if isinstance(served, str) else None
    if not read:
        return Reply("error", served_model=served)
    details = found if isinstance(found := usage.get("prompt_tokens_details"), dict) else {}
    cached = _count(details.get("cached_tokens")) or _count(usage.get("prompt_cache_hit_tokens")) or 0  # DeepSeek's
    return Reply(
        "error",
        served_model=served,
        input_tokens=read,
        output_tokens=written,
        cached_tokens=(cached := min(cached, read)),
        cache_write_tokens=min(_count(details.get("cache_write_tokens")) or 0, read - cached),
        reasoning_tokens=min(thought, written or 0),
    )


def _answer(message: Mapping[str, Any], billed: Reply, spec: ModelSpec) -> Reply:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    split = split_reasoning(well_formed(content), spec.reasoning_marks)
    apart = message.get("reasoning_content") or message.get("reasoning")
    thoughts = [well_formed(apart) if isinstance(apart, str) else None, split.reasoning]
    reasoning = "\n\n".join(filter(None, thoughts)) or None
    reply = replace(billed, status="ok", text=split.answer, reasoning=reasoning, was_open=split.was_open)
    if refusal := message.get("refusal"):
        return replace(reply, status="refusal", text=well_formed(refusal))
    return with_tool_calls(reply, message.get("tool_calls") or [*filter(None, [message.get("function_call")])])


def with_tool_calls(reply: Reply, calls: Sequence[Any]) -> Reply:
    """Acting is answering, so the calls are part of the text that a judge and a reader see."""
    if not calls:
        return reply
    text = "\n\n".join(filter(None, [reply.text, *map(_described, calls)]))
    return replace(reply, text=well_formed(text), tool_calls=json.dumps(calls, default=str))


def _described(call: Any) -> str:
    """An application may report a call in any shape, and the judge then gets all of it."""
    fields = call if isinstance(call, dict) else {"name": call, "arguments": ""}
    called = next((each for each in (fields.get("function"), fields.get("custom")) if isinstance(each, dict)), fields)
    name = called.get("name") or called.get("tool") or "below"
    rest = {key: value for key, value in called.items() if key not in ("name", "tool")}
    given = called.get("arguments", called.get("input", rest or ""))
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)
    return f"[The assistant carries this out by calling the tool {name} with: {arguments}]"


def _ended(choice: Mapping[str, Any], reply: Reply, spec: ModelSpec) -> Reply | Failure:
    def ending_of(reason: object) -> str | None:
        word = str(reason).lower().partition(":")[0].strip()
        return "whole" if word in map(str.lower, spec.finish_reasons) else ENDINGS.get(word)

    # A server that has no such field makes no claim. One that leaves it empty has not finished.
    finish = choice.get("finish_reason", "stop") or "null"
    extras = choice if choice.get("native_finish_reason") else choice.get("provider_specific_fields") or {}
    native = extras.get("native_finish_reason")
    if native and ending_of(finish) == "whole" and ending_of(native):
        finish = native  # a gateway says `stop` for what it does not know
    ending, named = ending_of(finish), f"the finish reason {excerpt(str(finish), 60)!r}"
    reply = replace(reply, truncated=ending == "capped")
    if ending == "blocked":
        return Failure(Kind.BLOCKED, f"the provider's content filter stopped the reply, with {named}", received=reply)
    if ending in ("aborted", "broken"):
        kind = Kind.TEMPORARY if ending == "aborted" else Kind.UNUSABLE
        return Failure(kind, f"the server broke off its reply, with {named}", received=reply)
    if ending is None:
        declared = f"finish_reasons = [{json.dumps(excerpt(str(finish), 60))}]"
        problem = f"{named} is not known to mean a whole answer. If it does, give the model {declared}"
        return Failure(Kind.UNUSABLE, problem, received=reply)
    if finish in ("tool_calls", "function_call", "tool_use") and not reply.tool_calls:
        return Failure(Kind.UNUSABLE, f"the reply has {named}, and the call is missing", received=reply)
    return reply if reply.text else replace(reply, status="empty", error=why_empty(reply.truncated, reply.reasoning))


def _embeddings(envelope: Mapping[str, Any], count: int) -> Reply:
    rows = sorted(envelope["data"], key=lambda row: row.get("index", 0))
    vectors = [[float(number) for number in row["embedding"]] for row in rows]
    if len(vectors) != count or len({len(vector) for vector in vectors}) != 1 or not vectors[0]:
        raise ValueError("not one vector for each text")
    return Reply("ok", input_tokens=_billed(envelope).input_tokens, output_tokens=0, vectors=vectors)


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else None
