"""An application's settings: as a user writes them, and as a run records them."""

import re
from functools import partial
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

import jmespath
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from forwhom.models.applications.steps import MESSAGE, OFFERED
from forwhom.models.applications.templates import BLANK, texts_in
from forwhom.models.setting_types import CREDENTIAL, SECRET_FIELD, Settings


def _check_path(expression: str) -> str:
    try:
        jmespath.compile(expression)
    except ValueError:
        raise ValueError('must be a JMESPath expression, such as "data.answer" or "choices[0].text"') from None
    return expression


def _check_address(url: str) -> str:
    if not re.match(r"https?://[^/?#\s]|\$\{\w+\}", url := url.strip()):
        raise ValueError("must be an address such as http://localhost:8080/chat")
    parts = urlsplit(url)
    if parts.username or parts.password:
        raise ValueError("is recorded with each run, so it may not hold a password. Use `headers`")
    _without_secrets(CREDENTIAL, dict(parse_qsl(parts.query)))
    return url


def _without_secrets(names: re.Pattern[str], template: Any) -> Any:
    for name, text in texts_in(template):
        if names.search(name) and not BLANK.search(text):
            raise ValueError(f"is recorded with each run, so it may not hold {name!r}. Write ${{NAME}} for a variable")
    return template


def _check_function(name: str) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.<>]+", name):
        raise ValueError('must name a module and a function, such as "my_app.evals:answer"')
    return name


def _check_secret(text: str) -> str:
    if not re.fullmatch(r"\$\{\w+\}", text):
        raise ValueError('must be "${NAME}", for the environment variable that holds it')
    return text


USUAL_ERROR = "error || errors || data.error || success == `false`"
ProtocolName = Literal["openai-chat", "openai-responses", "anthropic", "vercel", "langgraph", "dify", "rasa", "adk"]
JsonPath = Annotated[str, AfterValidator(_check_path)]
Address = Annotated[str, AfterValidator(_check_address)]
Body = Annotated[dict[str, Any], AfterValidator(partial(_without_secrets, SECRET_FIELD))]
Function = Annotated[str, AfterValidator(_check_function)]
Method = Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(lambda name: str(name).upper())]


class Call(Settings):
    """A further request to an application."""

    url: Address | None = None
    """Its address."""
    method: Method | None = None
    """Its HTTP method. Default: POST with a body, and GET without."""
    body: Body | None = None
    """Its JSON body."""
    headers: Annotated[dict[str, str], AfterValidator(partial(_without_secrets, CREDENTIAL))] = {}
    """Headers of its own. The application's are sent too, if it goes to the same host."""
    python: Function | None = None
    """A function to call, in place of a request."""


class SessionSource(Call):
    """Where the server gives a session's id. With `url`, that request opens each session."""

    reply: JsonPath | None = None
    """A JMESPath to the id in the reply, or in any event of a stream."""
    header: str | None = None
    """The response header that holds the id."""

    @model_validator(mode="after")
    def _says_where(self) -> Self:
        if (self.reply and self.header) or not (self.reply or self.header or self.url or self.python):
            raise ValueError("needs either `reply` or `header`, to say where the session's id is")
        return self


class Poll(Call):
    """A request that tells whether a user's memory is written."""

    until: JsonPath = "@"
    """A JMESPath that is true once the memory is written, such as `status == 'done'`. Polling ends at `timeout`."""


class Actions(Call):
    """A request that lists what the application has done for a user."""

    reply: JsonPath | None = None
    """A JMESPath to the list of tool calls in its reply. Default: the reply itself, or its only list."""


class Auth(Settings):
    """How to get a token that expires. It is sent as a bearer token, or wherever `{{ token }}` stands."""

    token_url: Address | None = None
    """For OAuth client credentials: the token endpoint."""
    client_id: str | None = None
    """The client's id."""
    client_secret: Annotated[str, AfterValidator(_check_secret)] | None = None
    """`${NAME}`, for the environment variable that holds the client's secret."""
    scope: str | None = None
    """The scope to ask for."""
    audience: str | None = None
    """The audience to ask for."""
    command: str | list[str] | None = None
    """In place of OAuth: a command that prints a token. No shell runs it."""
    lifetime: PositiveFloat | None = None
    """The seconds that a token lasts, if its source does not say. Otherwise it is renewed once it is refused."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        oauth = [self.token_url, self.client_id, self.client_secret]
        if any(oauth) if self.command else not all(oauth):
            raise ValueError("needs either `command`, or `token_url` with `client_id` and `client_secret`")
        return self


class Tls(Settings):
    """PEM files."""

    ca: str | None = None
    """The certificate of a private CA, which is trusted beside the usual ones."""
    cert: str | None = None
    """The client's certificate."""
    key: str | None = None
    """Its key, if the certificate's file does not hold it."""


_FUNCTION_BY_NAME = BeforeValidator(lambda value: {"python": value} if isinstance(value, str) else value)


class ApplicationSettings(Settings):
    url: Address | None = None
    """Makes this an [application](applications.md): the address that takes a user's message."""
    python: Function | None = None
    """Makes this an application: the function that answers a user's message, as `module:function`."""
    method: Method | None = None
    """For an application: the HTTP method. Default: POST with a body, and GET without."""
    body: Body | None = None
    """For an application: the JSON body, with `{{ message }}`, `{{ user_id }}` and others where they belong."""
    protocol: ProtocolName | Literal[False] | None = None
    """For an application: its [protocol](applications.md#protocols), or `false` for none. Default: recognised."""
    reply: JsonPath | None = None
    """For an API of your own: a JMESPath to the answer in its JSON reply, or in each event of a stream."""
    ignore: JsonPath | None = None
    """For a stream: the name of events that the user never sees, or a JMESPath that is true in them."""
    tool_calls: JsonPath | bool = "tool_calls"
    """For an application: a JMESPath to its actions, `false` if its replies have none, or `true` if they report every
    one. Default: whatever looks like a call."""
    error: JsonPath = USUAL_ERROR
    """For an application: a JMESPath that is true, or gives a message, in a reply or an event that is an error."""
    done: JsonPath | Literal[False] | None = None
    """For a stream: a JMESPath that is true in its last event, or `false` if it has none. Default: the usual ones."""
    cumulative: bool = False
    """For a stream: each event holds the whole answer so far, and not a further piece."""
    session: SessionSource | None = None
    """For an application that makes session ids itself: where it gives them."""
    profile: Annotated[Call, _FUNCTION_BY_NAME] | None = None
    """For an application: the call that stores `{{ profile }}` for a user."""
    forget: Annotated[Call, _FUNCTION_BY_NAME] | None = None
    """For an application: the call that deletes a user, made after each trial."""
    actions: Annotated[Actions, _FUNCTION_BY_NAME] | None = None
    """For an application whose replies hide its tool calls: the call that [lists them](benchmarks/care.md#actions)."""
    memory_wait: float = Field(0, ge=0)
    """For an application that writes its memory in the background: the seconds to wait after telling it a fact."""
    memory_poll: Annotated[Poll, _FUNCTION_BY_NAME] | None = None
    """For such an application: a call that is repeated until the memory is written."""
    system_messages: bool = True
    """`false` for an application that takes `{{ messages }}`, but none with the role `system`."""
    user_prefix: str = Field("forwhom-", pattern=r"^[\w.@+-]*$")
    """For an application: what each test user's id starts with. A UUID follows."""
    auth: Auth | None = None
    """How to get a token that expires, in place of a key."""
    tls: Tls | None = None
    """For an application: a private CA, and a client certificate."""


class ApplicationSpec(ApplicationSettings):
    """As a run records it. Its variables are not filled in, but for one that starts an address."""

    folder: str  # in which its module, its command and its files are looked for
    takes: list[str] = []  # the names of the values that a message is sent with

    @property
    def calls(self) -> dict[str, Call]:
        message = Call.model_construct(url=self.url, method=self.method, body=self.body, python=self.python)
        named = {name: message if name == MESSAGE else getattr(self, name) for name in OFFERED}
        return {name: call for name, call in named.items() if call and (call.url or call.python)}

    @property
    def takes_earlier_turns(self) -> bool:
        return "messages" in self.takes or "history" in self.takes

    @property
    def takes_system_message(self) -> bool:
        return "messages" in self.takes and self.system_messages

    @property
    def knows_users(self) -> bool:
        return "user_id" in self.takes

    @property
    def follows_turns(self) -> bool:
        """Otherwise only a cookie could tie one message to the next."""
        return self.takes_earlier_turns or "session_id" in self.takes or self.knows_users
