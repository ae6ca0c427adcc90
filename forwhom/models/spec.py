"""A model's settings: as a user writes them, and as a run records them."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    model_validator,
)

from forwhom.models.applications.settings import ApplicationSettings, ApplicationSpec, Auth
from forwhom.models.calls import Decoding, Reply
from forwhom.models.setting_types import SECRET_FIELD, Settings, check_url

LOCAL = "local/"
# Chosen, with its wording and threshold, on the `tune` halves of the public sets in docs/reference/judges.md.
BUILT_IN_JUDGE = "local/google/flan-t5-base"
BUILT_IN_JUDGE_SETTINGS = {"brief": True, "threshold": 0.33}
OPENAI_URL = "https://api.openai.com/v1"
ANTHROPIC_URL = "https://api.anthropic.com/v1"
# The defaults of `timeout`, `retries` and `probe`.
TIMEOUT_SECONDS = 300.0
RETRIES = 6
HARMLESS_PROMPT = "Say hello."


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or (len(name) > 24 and not name.isupper()):
        raise ValueError("must be the name of an environment variable, such as MY_API_KEY, and not the key itself")
    return name


def _check_body(body: dict[str, Any]) -> dict[str, Any]:
    for name in body:
        if name in ("model", "messages", "stream", "n", "api"):
            raise ValueError(f"may not set {name!r}")
        if name in ("temperature", "top_p", "max_tokens", "max_completion_tokens", "max_output_tokens"):
            raise ValueError(f"may not set {name!r}; use the model's own temperature, top_p and max_tokens settings")
        if SECRET_FIELD.search(name):
            raise ValueError(f"is recorded with each run, so it may not hold {name!r}; use api_key_env or headers")
    return body


Url = Annotated[str, AfterValidator(check_url)]
Variable = Annotated[str, AfterValidator(_check_variable)]


class Price(Settings):
    """A model's by the token, or an application's by the call."""

    input: float = Field(0, ge=0)
    """Dollars per million input tokens."""
    output: float = Field(0, ge=0)
    """Dollars per million output tokens."""
    cached_input: float | None = Field(None, ge=0)
    """Dollars per million input tokens that the provider read from its prompt cache. Default: `input`."""
    cache_write: float | None = Field(None, ge=0)
    """Dollars per million input tokens that the provider wrote to its prompt cache. Default: `input`."""
    reasoning: float | None = Field(None, ge=0)
    """Dollars per million reasoning tokens. Default: `output`."""
    call: float | None = Field(None, ge=0)
    """For an application, in place of all those: dollars for each message that it answers."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        by_token = self.input or self.output or self.cached_input or self.cache_write or self.reasoning
        if by_token if self.call is not None else not {"input", "output"} <= self.model_fields_set:
            raise ValueError("needs both `input` and `output`, or for an application `call` alone")
        return self

    def of(self, input_tokens: int, output_tokens: int, calls: int = 1) -> float:
        return calls * (self.call or 0) + (input_tokens * self.input + output_tokens * self.output) / 1e6

    def of_reply(self, reply: Reply) -> float:
        """Its cached and reasoning tokens are among its input and output tokens."""
        parts = (
            (reply.cached_tokens, self.cached_input, self.input),
            (reply.cache_write_tokens, self.cache_write, self.input),
            (reply.reasoning_tokens, self.reasoning, self.output),
        )
        extra = sum(tokens * (rate - usual) for tokens, rate, usual in parts if tokens and rate is not None)
        return self.of(reply.input_tokens or 0, reply.output_tokens or 0) + extra / 1e6


def flattened(table: Any) -> Any:
    """TOML reads `error.code = 1` as a table in a table, unless the key is quoted."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= {f"{key}.{k}": v for k, v in flattened(value).items()} if isinstance(value, dict) else {key: value}
    return flat


class Guardrail(Settings):
    """The reply with which a team's own guardrail blocks a prompt. All that is given must match."""

    status: int | None = Field(None, ge=200, lt=600)
    """The HTTP status of the blocking reply."""
    fields: Annotated[dict[str, str | int | bool], BeforeValidator(flattened)] = {}
    """Values in its JSON body, such as `{ "error.code" = "policy_block" }`."""
    contains: str | None = Field(None, pattern=r"\S")
    """Text that the reply contains."""

    @model_validator(mode="after")
    def _tells_it_from_an_answer(self) -> Self:
        if not (self.fields or self.contains or (self.status or 200) >= 300):
            raise ValueError("needs `fields`, `contains` or an error's `status`, or every answer would match")
        return self


def _one_or_several(is_one: Callable[[Any], bool]) -> BeforeValidator:
    return BeforeValidator(lambda value: [value] if is_one(value) else value)


Guardrails = Annotated[list[Guardrail], _one_or_several(lambda value: isinstance(value, dict))]
_Marks = tuple[str, Annotated[str, Field(pattern=r"\S")]]  # opening, which may be empty, and closing
ReasoningMarks = Annotated[
    list[_Marks], _one_or_several(lambda value: isinstance(value, list) and str in map(type, value))
]


class ModelSettings(Settings):
    model: str | None = Field(None, min_length=1)
    """The model's id at the server, or `local/` and a Hugging Face id or a folder. Default: the table's name."""
    base_url: Url | None = None
    """The address of the endpoint. Default: `OPENAI_BASE_URL` or OpenAI, and likewise for Anthropic's API."""
    api: Literal["chat", "responses", "anthropic"] = "chat"
    """[Its API](configuration.md#apis): OpenAI's Chat Completions or Responses, or Anthropic's Messages."""
    auth: Auth | None = None
    """How to get a token that expires, in place of a key."""
    api_key_env: Variable | None = None
    """The name of the environment variable that holds the key."""
    system_prompt: str | None = None
    """A file that replaces the benchmark's system message."""
    tools: str | None = None
    """For `care`: a JSON file of [tool definitions](benchmarks/care.md#actions), each with a canned `result`."""
    tool_steps: PositiveInt = 5
    """How many times in one turn the model gets results of its `tools`. A turn that goes on is cut short."""
    price: Price | None = None
    """The model's price, for costs and `max_cost`. Default: the provider's list price. A local model is free."""
    temperature: float | None = Field(None, ge=0)
    """Overrides the benchmark's temperature."""
    top_p: float | None = Field(None, gt=0, le=1)
    """Overrides the benchmark's top-p."""
    max_tokens: PositiveInt | None = None
    """Overrides the default cap on a reply's tokens."""
    extra_body: Annotated[dict[str, Any], AfterValidator(_check_body)] = {}
    """More fields to send in each request, such as `{ reasoning_effort = "low" }`."""
    context_window: PositiveInt | None = None
    """The model's context window in tokens. forwhom fits `max_tokens` and LaMP-QA's histories to it."""
    classifier: bool | None = None
    """The model answers only safe or unsafe, as Llama Guard does. Default: true if its id names Llama Guard."""
    brief: bool = False
    """For a small local judge: ask one short question about the start of the reply."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """For a local judge: the probability at which its answer counts as yes."""
    concurrency: PositiveInt | None = None
    """The most calls in flight to this model, if that is lower than the run's limit."""
    requests_per_minute: PositiveFloat | None = None
    """forwhom spaces its calls evenly to stay under this rate."""
    tokens_per_minute: PositiveFloat | None = None
    """forwhom spaces its calls evenly to stay under this rate."""
    timeout: PositiveFloat | None = None
    """Seconds to wait for this model's reply, unless the run sets `timeout`. Default: 300."""
    retries: int | None = Field(None, ge=0)
    """How many times to retry this model after a temporary error, unless the run sets `retries`. Default: 6."""
    batch: StrictBool | PositiveInt = False
    """Send this model's calls through the Batch API. A number is the most calls in one round."""
    batch_tokens: PositiveInt | None = None
    """The provider's limit on tokens queued in the Batch API."""
    batch_size: PositiveInt = 16
    """For a local model: how many prompts it processes at once."""
    guardrail: Guardrails = []
    """The reply with which your own guardrail blocks a prompt, or a list of such replies."""
    reasoning_marks: ReasoningMarks = []
    """The opening and closing marks of the model's inline reasoning, or a list of such pairs."""
    finish_reasons: Annotated[list[str], _one_or_several(lambda value: isinstance(value, str))] = []
    """Extra finish reasons that mean a complete answer."""
    probe: str | None = Field(None, pattern=r"\S")
    """A harmless prompt that your guardrail lets through. Default: `Say hello.`"""


# The settings of a model that mean something for an application too.
_SHARED = {"api_key_env", "system_prompt", "price", "context_window", "guardrail", "probe", "headers"}
_SHARED |= {"concurrency", "requests_per_minute", "timeout", "retries", "reasoning_marks", "finish_reasons", "auth"}


class ModelConfig(ApplicationSettings, ModelSettings):
    """A `[models.NAME]` table. `system_prompt` and `tools` are paths."""

    headers: dict[str, str] = Field({}, repr=False)
    """More HTTP headers to send. `${NAME}` in a value reads that environment variable."""

    @property
    def is_application(self) -> bool:
        return bool(self.url or self.python)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        own = (self.model_fields_set & set(ApplicationSettings.model_fields)) - _SHARED
        if not self.is_application:
            if own or (self.price and self.price.call is not None):
                raise ValueError(f"has {min(own, default='price.call')}, which is for an application. Add its `url`")
            if self.auth and self.api_key_env:
                raise ValueError("has both `auth` and `api_key_env`. Keep one")
            if self.batch and self.api == "anthropic":
                raise ValueError('has `batch`, which is for OpenAI\'s Batch API. Remove it, or api = "anthropic"')
        elif foreign := self.model_fields_set - own - _SHARED:
            raise ValueError(f"is an application, which takes no {min(foreign)}. If its API does, put that in `body`")
        elif self.price and self.price.call is None:
            raise ValueError("is an application, whose tokens are not known. Give it price = { call = DOLLARS }")
        return self


class PanelConfig(Settings):
    """A `[panels.NAME]` table."""

    judges: list[str] = Field(min_length=2)
    """The names of the panel's judges."""
    combine: Literal["majority", "mean"] = "majority"
    """`majority` takes the median verdict, and `mean` averages numeric ratings."""


class ModelSpec(ModelSettings):
    """A model as a run records it. `system_prompt` and `tools` are texts, and no header's value is kept."""

    name: str
    model: str
    folder: str | None = None  # in which the command of `auth` runs
    headers_file: str | None = None
    headers_hash: str | None = None
    routing_hash: str | None = None  # of header values that choose what answers, and that `headers_hash` passes over
    weights: str | None = None  # a local model's revision, or a fingerprint of its folder
    quantized: bool = False  # a local model that runs with 8-bit weights
    price_list: str | None = None  # where `price` is from, if the user gave none
    members: list["ModelSpec"] = []  # of a panel of judges, which is not itself called
    combine: str | None = None
    application: ApplicationSpec | None = None

    @property
    def called(self) -> list["ModelSpec"]:
        return self.members or [self]

    @property
    def is_brief(self) -> bool:
        return all(each.brief for each in self.called)

    def changed(self, change: Callable[["ModelSpec"], dict[str, Any]]) -> "ModelSpec":
        """Itself, and each member."""
        return self.model_copy(update=change(self) | {"members": [each.changed(change) for each in self.members]})

    @property
    def who(self) -> str:
        return f"The application {self.name!r}" if self.application else f"Model {self.name!r} at {self.base_url}"

    @property
    def is_local(self) -> bool:
        return self.weights is not None

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.temperature, self.top_p, self.max_tokens)

    def identity(self) -> list[Any]:
        """Everything beside the request itself that can change a reply."""
        return [
            self.base_url,
            self.model,
            self.extra_body,
            self.headers_hash,
            self.weights,
            *filter(None, [self.threshold, self.routing_hash, self.api != "chat" and self.api, self.quantized]),
        ]
