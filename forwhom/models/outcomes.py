"""What an assistant's turn comes to, whether it is a model's, an application's or a logged one."""

import json
from collections.abc import Sequence
from dataclasses import replace

from forwhom.core.text import excerpt, well_formed
from forwhom.models.calls import Reply
from forwhom.models.dialects.providers import ending_of
from forwhom.models.dialects.reasoning import Marks, why_empty
from forwhom.models.failures import Failure, Kind
from forwhom.models.transcripts.stored_calls import calls_json
from forwhom.models.transcripts.turns import Turn

_UNBILLED = Reply("error")
_CALLING = ("tool_calls", "tool-calls", "tool_call", "function_call", "tool_use")


def outcome_of(
    turn: Turn, marks: Sequence[Marks] = (), whole: Sequence[str] = (), billed: Reply = _UNBILLED
) -> Reply | Failure:
    """`marks` and `whole` are the reasoning marks and the finish reasons that a user has declared."""
    turn, finish = turn.with_reasoning_apart(marks), turn.finish_reason or "stop"
    ending, named = ending_of(finish, whole), f"the finish reason {excerpt(str(finish), 60)!r}"
    reply = replace(
        billed,
        status="refusal" if turn.is_refusal else "ok",
        text=well_formed(turn.shown) if turn.texts or turn.calls else "",
        reasoning=turn.reasoning and well_formed(turn.reasoning),
        tool_calls=calls_json(turn.calls),
        truncated=ending == "capped",
        turn=turn,
    )
    if turn.error:
        return Failure(
            Kind.TEMPORARY, f"its reply is an error, or was broken off: {excerpt(turn.error)}", received=reply
        )
    if ending == "blocked":
        return Failure(Kind.BLOCKED, f"the provider's content filter stopped the reply, with {named}", received=reply)
    if ending in ("aborted", "broken"):
        kind = Kind.TEMPORARY if ending == "aborted" else Kind.UNUSABLE
        return Failure(kind, f"the server broke off its reply, with {named}", received=reply)
    if ending is None:
        declared = f"finish_reasons = [{json.dumps(excerpt(str(finish), 60))}]"
        problem = f"{named} is not known to mean a whole answer. If it does, give the model {declared}"
        return Failure(Kind.UNUSABLE, problem, received=reply)
    if finish in _CALLING and not turn.calls:
        return Failure(Kind.UNUSABLE, f"the reply has {named}, and the call is missing", received=reply)
    if reply.text:
        return reply
    why = (
        "the reply is an image or a file, with no words" if turn.shown else why_empty(reply.truncated, reply.reasoning)
    )
    return replace(reply, status="empty", error=why)
