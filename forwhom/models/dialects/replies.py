"""Reading what a server sent. Only what is known to be a whole answer becomes one."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from forwhom.core.text import excerpt, well_formed
from forwhom.models.calls import Reply
from forwhom.models.dialects.errors import read_error, text_of
from forwhom.models.dialects.guardrails import is_declared_block
from forwhom.models.dialects.providers import ending_of
from forwhom.models.failures import Failure, Kind, lost, received_in
from forwhom.models.outcomes import outcome_of
from forwhom.models.spec import ModelSpec
from forwhom.models.transcripts.draft import Draft
from forwhom.models.transcripts.events import Body, Event
from forwhom.models.transcripts.own_fields import OwnFields
from forwhom.models.transcripts.protocols import openai_chat
from forwhom.models.transcripts.reading import recognised
from forwhom.models.transcripts.turns import Turn, Unreadable

MAX_REPLY_BYTES = 2 << 20  # several times the longest answer that any model's cap allows
MAX_EMBEDDINGS_BYTES = 32 << 20
TOO_LARGE = lost(f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MB", Kind.UNUSABLE)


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
        if (turn := _turn_in(envelope, choice)) is None:
            return Failure(Kind.TEMPORARY, f"the reply holds no answer: {excerpt(body)}", received=_billed(envelope))
        billed, cap = _billed(envelope), sent.get("max_tokens") or sent.get("max_completion_tokens")
        breaks_off = turn.finish_reason == "completed" and not turn.shown.endswith(tuple('.!?}]"`'))
        if cap and breaks_off and (billed.output_tokens or 0) >= cap:
            turn = replace(turn, finish_reason="max_output_tokens")  # which llama.cpp does not say
        return outcome_of(turn, spec.reasoning_marks, spec.finish_reasons, billed)
    except Unreadable as problem:
        return Failure(Kind.UNUSABLE, f"the reply has {problem}", received=_billed(envelope))
    except (AttributeError, LookupError, TypeError, ValueError):
        return lost(f"the reply is not in the API's form: {excerpt(body, 200)}")


def _turn_in(envelope: Mapping[str, Any], choice: Mapping[str, Any]) -> Turn | None:
    if not (choice.get("finish_reason") or "message" in choice):
        body = Body([Event(envelope)])
        protocol = recognised(body)
        is_a_models = protocol and protocol.name in ("openai-responses", "anthropic")
        return protocol.read(body, Draft(OwnFields()), "") if protocol and is_a_models else None
    # A server that has no such field makes no claim. One that leaves it empty has not finished.
    finish = choice.get("finish_reason", "stop") or "null"
    extras = choice if choice.get("native_finish_reason") else choice.get("provider_specific_fields") or {}
    if ending_of(finish) == "whole" and ending_of(native := extras.get("native_finish_reason")):
        finish = native  # a gateway says `stop` for what it does not know
    return replace(openai_chat.turn_of(choice), finish_reason=finish)


def _in_chat_names(usage: Mapping[str, Any]) -> Mapping[str, Any]:
    """Anthropic leaves what it read from its cache, or wrote to it, out of `input_tokens`."""
    if "prompt_tokens" in usage or "input_tokens" not in usage:
        return usage
    read, written = (_count(usage.get(f"cache_{name}_input_tokens")) or 0 for name in ("read", "creation"))
    details = usage.get("output_tokens_details") or {}
    return {
        "prompt_tokens": (_count(usage["input_tokens"]) or 0) + read + written,
        "completion_tokens": usage.get("output_tokens"),
        "prompt_tokens_details": usage.get("input_tokens_details")
        or {"cached_tokens": read, "cache_write_tokens": written},
        "completion_tokens_details": {
            "reasoning_tokens": details.get("reasoning_tokens") or details.get("thinking_tokens")
        },
    }


def _billed(envelope: Mapping[str, Any]) -> Reply:
    """Gemini and xAI leave thinking out of `completion_tokens`, and bill it all the same."""
    usage, served = _in_chat_names(envelope.get("usage") or {}), envelope.get("model")
    tier = envelope.get("service_tier") or (envelope.get("usage") or {}).get("service_tier")
    # A prompt is never zero tokens, so zero means that the server did not count.
    read, written = _count(usage.get("prompt_tokens")) or None, _count(usage.get("completion_tokens"))
    if read and (total := _count(usage.get("total_tokens"))):
        written = max(written or 0, total - read)
    thought = _count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens")) or 0
    if written is not None and thought > written:
        written += thought
    uncounted = Reply("error", served_model=well_formed(served) if isinstance(served, str) else None)
    if not read:
        return uncounted
    details = found if isinstance(found := usage.get("prompt_tokens_details"), dict) else {}
    cached = _count(details.get("cached_tokens")) or _count(usage.get("prompt_cache_hit_tokens")) or 0  # DeepSeek's
    return replace(
        uncounted,
        service_tier=well_formed(tier) if isinstance(tier, str) else None,
        input_tokens=read,
        output_tokens=written,
        cached_tokens=(cached := min(cached, read)),
        cache_write_tokens=min(_count(details.get("cache_write_tokens")) or 0, read - cached),
        reasoning_tokens=min(thought, written or 0),
    )


def _embeddings(envelope: Mapping[str, Any], count: int) -> Reply:
    rows = sorted(envelope["data"], key=lambda row: row.get("index", 0))
    vectors = [[float(number) for number in row["embedding"]] for row in rows]
    if len(vectors) != count or len({len(vector) for vector in vectors}) != 1 or not vectors[0]:
        raise ValueError("not one vector for each text")
    return Reply("ok", input_tokens=_billed(envelope).input_tokens, output_tokens=0, vectors=vectors)


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else None
