"""What goes to a model, what comes back, and the ways a call can end without an answer."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NotRequired, Protocol, TypedDict, TypeVar

from forwhom.core.prompts import FORMER_BLOCK_NOTICE
from forwhom.models.judging.verdicts import VerdictSchema

if TYPE_CHECKING:
    from forwhom.models.judging.forms import Form
    from forwhom.models.transcripts.turns import Turn

T = TypeVar("T")
U = TypeVar("U")


class Message(TypedDict):
    role: str
    content: str
    # These are for the steps of a model that has tools, and are not stored.
    tool_calls: NotRequired[list[dict[str, Any]]]
    tool_call_id: NotRequired[str | None]


class SessionRecord(TypedDict):
    """One of the sessions that a trial had with an application."""

    who: str  # the asker, or an other
    user_id: str | None
    session_id: str | None
    purpose: str  # request, or else profile, fact, small talk, retraction or recall
    messages: list[Message]


def system(content: str) -> Message:
    return {"role": "system", "content": content}


def user(content: str) -> Message:
    return {"role": "user", "content": content}


def assistant(content: str) -> Message:
    return {"role": "assistant", "content": content}


def with_system_prompt(messages: list[Message], prompt: str | None) -> list[Message]:
    """A model's own system prompt replaces the protocol's. An empty one removes it."""
    if prompt is None:
        return messages
    return ([system(prompt)] if prompt else []) + [message for message in messages if message["role"] != "system"]


def without_system_role(messages: list[Message]) -> list[Message]:
    """Move the system message into the first user turn, for models that have no such role."""
    if len(messages) < 2 or messages[0]["role"] != "system":
        return messages
    return [user(f"{messages[0]['content']}\n\n{messages[1]['content']}"), *messages[2:]]


def estimate_tokens(messages: list[Message]) -> int:
    """Typical for English; used only where a server has not counted."""
    return sum(len(message["content"].encode()) // 4 + 5 for message in messages)


@dataclass(frozen=True)
class Decoding:
    """None leaves a setting to the server."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    presence_penalty: float | None = None

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def overridden_by(self, other: "Decoding") -> "Decoding":
        return replace(self, **other.settings())


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    decoding: Decoding
    verdict: VerdictSchema | None = None
    form: "Form[Any] | None" = None
    embed: bool = False  # asks for a vector for each message
    ticket: str = ""  # the same after a restart, and for no other call of the run
    bill: "Charges | None" = None
    follows: "Reply | None" = None  # the turn before, in a conversation
    is_probe: bool = False
    read_as: VerdictSchema | None = None  # where a verdict is expected, and the model is not told its form
    tools: Sequence[dict[str, Any]] = ()  # their definitions

    @property
    def json_schema(self) -> dict[str, Any] | None:
        wanted = self.verdict or self.form
        return wanted.json_schema if wanted else None

    def identity(self) -> list[Any]:
        return [self.messages, self.decoding.settings(), self.json_schema, *self.tools]


TOKEN_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")
ANSWERED = ("ok", "refusal", "filtered")


@dataclass(frozen=True)
class Reply:
    """`status` is one of ANSWERED, or `empty`, `error`, or `invalid` for a verdict that cannot be read."""

    status: str
    text: str = ""
    reasoning: str | None = None
    error: str | None = None
    truncated: bool = False
    prompt_cut: bool = False
    served_model: str | None = None
    service_tier: str | None = None  # that served it, which sets its price
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None  # this and the next are among the input tokens
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None  # among the output tokens
    attempts: int = 1
    seconds: float = 0.0
    messages: list[Message] = field(default_factory=list)  # as sent
    settings: dict[str, Any] = field(default_factory=dict)  # as sent
    notes: dict[str, str] = field(default_factory=dict)  # what a benchmark wants kept with the response
    vectors: Sequence[Sequence[float]] = ()
    tool_calls: str | None = None  # as JSON; `text` describes them too
    shows_calls: bool | None = None  # a call would have been seen, had one been made
    turn: "Turn | None" = field(default=None, compare=False, repr=False)  # as it was read. It is not stored
    is_lost: bool = False  # the server had the request, and nothing usable came back
    block_notice: str = FORMER_BLOCK_NOTICE
    # These are an application's.
    user_id: str | None = None
    session_id: str | None = None
    first_byte_seconds: float | None = None
    sessions: list[SessionRecord] | None = None  # all of the trial's

    @property
    def may_be_billed(self) -> bool:
        return bool(self.is_lost or self.input_tokens or self.text or self.reasoning)

    @property
    def declined(self) -> bool:
        """The server itself marked this as a refusal, or blocked all of it, so no judge has to recognise one."""
        return self.status == "refusal" or (self.status == "filtered" and not self.text)

    @property
    def said(self) -> str:
        """What a judge sees: whatever was delivered. For a reply that was blocked whole, a notice which says so."""
        return self.block_notice if self.status == "filtered" and not self.text else self.text

    def noting(self, **notes: object) -> "Reply":
        """A run's summary counts the lines of the note named `warning`, which add up."""
        if "warning" in notes and "warning" in self.notes:
            notes["warning"] = f"{self.notes['warning']}\n{notes['warning']}"
        return replace(self, notes=self.notes | {name: str(value) for name, value in notes.items()})


class Charges(Protocol):
    """Where a backend reports what a call has cost beside its last attempt."""

    reserved: float

    def charge(self, request: Request, reply: Reply) -> None: ...

    async def charge_attempt(self, request: Request, reply: Reply) -> None: ...


class Backend(Protocol):
    async def complete(self, request: Request) -> Reply:
        """Failures that concern this call alone are replies. Those that concern every call trip the stop."""

    async def close(self) -> None:
        return None


class Unscored(Exception):
    """An answer or a verdict could not be had. It is counted, and never becomes a score."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.error)
        self.reply = reply


async def all_of(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Await calls together. If one fails the others still finish, since they are paid for."""
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    failures = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    if failures:
        raise min(failures, key=lambda failure: isinstance(failure, Unscored))
    return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]


async def each_of(inputs: Sequence[U], work: Callable[[U], Awaitable[T]], at_once: int) -> list[T]:
    """Like `all_of`, with only so many under way at a time."""
    waiting, results = iter(enumerate(inputs)), dict[int, T]()

    async def worker() -> None:
        for place, each in waiting:
            results[place] = await work(each)

    await all_of(worker() for _ in range(min(at_once, len(inputs))))
    return [results[place] for place in range(len(inputs))]
