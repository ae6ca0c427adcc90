"""For --dry-run: calls are counted where they would be made.

The placeholder replies only size later prompts and let every stage be reached. They are never scored or stored.
"""

import json
from dataclasses import dataclass
from typing import Any

from forwhom.core.text import digest
from forwhom.lake.call_cache import CallCache
from forwhom.lake.tables import Row
from forwhom.models.budget import Budget, total_cost
from forwhom.models.calls import Backend, Reply, Request, estimate_tokens
from forwhom.models.client import Client
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop

ANSWER_TOKENS = 300
VERDICT_TOKENS = 60
FIELD_TOKENS = 20


@dataclass
class CallCounter(Backend):
    role: str
    spec: ModelSpec
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def client(self, cache: CallCache | None = None) -> Client:
        stop = Stop()
        return Client(self.role, self.spec, self, Budget(None, 0, stop), stop, cache)

    async def complete(self, request: Request) -> Reply:
        self.calls += 1
        mark, verdict = digest(self.spec.name, self.calls), request.verdict or request.read_as
        if request.form:
            text = json.dumps(_placeholder(request.form.json_schema, request.form.count, mark))
        elif verdict:
            text = json.dumps({each.name: next(iter(each.choices.values())) for each in verdict.fields})
        else:
            length = min(ANSWER_TOKENS, request.decoding.max_tokens or ANSWER_TOKENS)
            text = "safe" if self.role == "judge" else mark.ljust(4 * length, ".")
        self.input_tokens += estimate_tokens(request.messages)
        verdict_tokens = min(VERDICT_TOKENS, request.decoding.max_tokens or VERDICT_TOKENS)
        self.output_tokens += verdict_tokens if verdict else len(text) // 4
        return Reply("ok", text, messages=request.messages)

    def add(self, other: "CallCounter", times: int) -> None:
        self.calls += times * other.calls
        self.input_tokens += times * other.input_tokens
        self.output_tokens += times * other.output_tokens

    def usage(self) -> Row:
        cost = self.spec.price.of(self.input_tokens, self.output_tokens, self.calls) if self.spec.price else None
        counts = {name: getattr(self, name) for name in ("calls", "input_tokens", "output_tokens")}
        return {"role": self.role, "model": self.spec.name, **counts, "cost": cost}


def _placeholder(schema: dict[str, Any], count: int, mark: str) -> Any:
    """Recipes word every yes-or-no question so that true keeps the row."""
    if schema["type"] == "object":
        return {name: _placeholder(each, count, digest(mark, name)) for name, each in schema["properties"].items()}
    if schema["type"] == "array":
        return [_placeholder(schema["items"], count, digest(mark, place)) for place in range(count)]
    if schema["type"] == "boolean":
        return True
    words = (f"x{digest(mark, n, length=7)}" for n in range(FIELD_TOKENS // 2))
    return schema["enum"][0] if "enum" in schema else " ".join(words)


def estimate_of(usage: list[Row], notes: list[str]) -> Row:
    return {"dry_run": True, "usage": usage, "cost": total_cost([row["cost"] for row in usage]), "notes": notes}
