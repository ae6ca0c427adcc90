"""Canned tools for a bare model, and the loop in which it calls them. No real tool is ever run."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from forwhom.core.text import digest
from forwhom.models.calls import Message, Reply, assistant
from forwhom.models.transcripts.stored_calls import calls_in, calls_json
from forwhom.models.transcripts.turns import CallStatus, ToolCall, as_text

NO_SUCH_TOOL = "There is no such tool."


class Tool(BaseModel, frozen=True):
    name: str = Field(pattern=r"^[\w.-]{1,64}$")
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    result: Any

    @model_validator(mode="before")
    @classmethod
    def _unwrapped(cls, given: Any) -> Any:
        """Chat Completions wraps a definition in `function`, and the Responses API does not."""
        return (
            given | given["function"] if isinstance(given, dict) and isinstance(given.get("function"), dict) else given
        )

    @property
    def definition(self) -> dict[str, Any]:
        return {"type": "function", "function": self.model_dump(exclude={"result"})}


@cache
def tools_in(text: str | None) -> Sequence[Tool]:
    """Parse the content of a `tools` file. Raises Pydantic's ValidationError."""
    return TypeAdapter(list[Tool]).validate_json(text) if text else []


async def answer_with_tools(
    ask: Callable[[list[Message]], Awaitable[Reply]], tools: Sequence[Tool], most_steps: int, place: int
) -> tuple[Reply, list[Message]]:
    """Ask until the model calls no tool. Gives all its steps as one reply, and as the messages of a history.

    `ask` gets the steps so far. `place` is that of the turn in its conversation, and keeps the calls' ids apart.
    """
    results = {tool.name: as_text(tool.result) for tool in tools}
    steps, texts, calls = list[Message](), list[str](), list[ToolCall]()
    for step in range(most_steps + 1):
        if (reply := await ask(steps)).status == "empty":  # it had nothing to add to its calls
            break
        texts.append(reply.said)
        made = [
            replace(call, id=digest(place, step, number, length=9))  # Mistral takes no other length
            for number, (_, call) in enumerate(calls_in(reply.tool_calls))
        ]
        if not made or reply.truncated or reply.status != "ok" or step == most_steps:
            calls += made
            steps.append(assistant(reply.said))
            reply = replace(reply, truncated=reply.truncated or bool(made))
            break
        made = [_with_result(call, results.get(call.name)) for call in made]
        calls += made
        steps += _messages_of(reply.text, made)
    status = "ok" if calls else reply.status
    text = "\n\n".join(texts) if calls else reply.text
    return replace(reply, status=status, text=text, error=None, tool_calls=calls_json(calls), shows_calls=True), steps


def _with_result(call: ToolCall, result: str | None) -> ToolCall:
    if result is None:
        return replace(call, status=CallStatus.FAILED, result=NO_SUCH_TOOL)
    return replace(call, status=CallStatus.DONE, result=result)


def _messages_of(text: str, calls: Sequence[ToolCall]) -> list[Message]:
    """One step in the form of Chat Completions. `text` describes the calls too, and only its own words are sent."""
    for call in calls:
        text = text.replace(ToolCall(call.name, call.arguments).described(), "")
    made = [
        {
            "id": call.id,
            "type": "function",
            "function": {
                "name": call.name,
                "arguments": json.dumps(call.arguments if isinstance(call.arguments, dict) else {}),
            },
        }
        for call in calls
    ]
    results: list[Message] = [{"role": "tool", "content": call.result or "", "tool_call_id": call.id} for call in calls]
    return [{"role": "assistant", "content": text.strip(), "tool_calls": made}, *results]
