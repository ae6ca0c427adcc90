"""The ways in which an attempt at a call can end without an answer."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from forwhom.models.calls import Reply
from forwhom.models.spec import ModelSpec

_NOTHING = Reply("error")
_OWN_API = "An application with an API of its own takes `url` in forwhom.toml, and not base_url."


class Kind(Enum):
    TEMPORARY = auto()  # worth another try
    THROTTLED = auto()
    UNREACHABLE = auto()
    # The next three are what the reply says of itself. A probe settles whether it concerns one prompt or all.
    BLOCKED = auto()
    ACCOUNT = auto()  # a bad key, no credit, no such model
    REJECTED = auto()  # for a reason that no dialect knows
    OVERFLOW = auto()  # the prompt and the cap on the answer do not fit the context window
    UNUSABLE = auto()  # something came, and it is not a whole answer
    UNMARKED = auto()  # a stream with no last event, which is whole only if the application never sends one


@dataclass(frozen=True)
class Failure:
    kind: Kind
    message: str
    status: int | None = None
    retry_after: float | None = None
    fault: str | None = (
        None  # of an account: bad_key, no_credit, no_model or no_token. Of an application: undeclared or down
    )
    feature: str | None = None  # of the request, which the server says that it does not take
    suspect: str | None = None  # a feature that may be the cause, though the server does not say so
    features: tuple[str, ...] = ()  # all those that the request had
    guardrail: str | None = None  # how this reply would be declared a block in forwhom.toml
    batch_answer: Reply | None = None  # an answer in the same batch, which proves as much as a probe
    received: Reply = _NOTHING  # any text, and what was or may have been billed

    def as_reply(self, status: str = "error") -> Reply:
        return replace(self.received, status=status, error=self.message)


def received_in(outcome: Reply | Failure) -> Reply:
    return outcome if isinstance(outcome, Reply) else outcome.received


def lost(message: str, kind: Kind = Kind.TEMPORARY) -> Failure:
    """The server had the request, and may bill for an answer that never arrived."""
    return Failure(kind, message, received=Reply("error", is_lost=True))


def next_step(failure: Failure, spec: ModelSpec) -> str:
    """For a failure that a harmless prompt meets too."""
    if failure.kind is Kind.UNREACHABLE:
        return "Check that the server is running. If the address is wrong (it usually ends in /v1), start a new run."
    if failure.kind is Kind.THROTTLED:
        return "It has refused every call for ten minutes. Check the account's rate limits."
    if failure.fault == "no_token" or (failure.fault == "bad_key" and spec.auth):
        return "Check its `auth`."
    if failure.fault == "bad_key":
        blocked = "Even a harmless prompt is refused, so the account may be blocked. " if failure.status == 403 else ""
        if spec.api_key_env or spec.headers_file:
            return f"{blocked}Check the API key in {spec.api_key_env or 'its headers'}."
        flags = "`run` also takes --api-key-env and --judge-api-key-env."
        return f"{blocked}No API key was sent. Name its variable with api_key_env in the model's table. {flags}"
    if failure.fault == "no_credit":
        return "The account's quota is used up. Add credit."
    if failure.fault == "no_model":
        return f"Check the model id {spec.model!r} and the address. If either is wrong, start a new run. {_OWN_API}"
    if failure.kind is Kind.BLOCKED:
        return (
            "It blocks even a harmless prompt, so its blocks cannot count as refusals. Check the account. "
            "If a guardrail admits some topics only, give the model a `probe` on one of them, and start a new run."
        )
    return "A harmless prompt ends the same way, so the cause is the server, the account or the model's settings."
