"""One attempt at a call over HTTP, through the openai SDK."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import aiohttp
import httpx2
import openai

from forwhom.core.text import excerpt
from forwhom.models.calls import Reply
from forwhom.models.certificates import trusted_certificates
from forwhom.models.credentials import credentials_for, variables_of
from forwhom.models.dialects.apis import ANTHROPIC, ANTHROPIC_VERSION, CHAT, RESPONSES, api_of, on_the_wire
from forwhom.models.dialects.replies import MAX_REPLY_BYTES, TOO_LARGE, read_reply
from forwhom.models.failures import Failure, Kind, lost
from forwhom.models.spec import ANTHROPIC_URL, TIMEOUT_SECONDS, ModelSpec
from forwhom.models.tokens import NoToken, Tokens

CONNECT_SECONDS = 5.0


class Connection:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self.credentials = spec, credentials_for(spec)
        address = urlsplit(spec.base_url or "")
        self.is_anthropics = address.hostname == urlsplit(ANTHROPIC_URL).hostname
        self._tokens = spec.auth and Tokens(spec.auth, variables_of(spec), spec.folder or ".", trusted_certificates())
        self.sdk = openai.AsyncOpenAI(
            api_key=self._tokens.current if self._tokens else self.credentials.api_key or "unused",
            base_url=address._replace(query="").geturl(),
            default_query=dict(parse_qsl(address.query)),
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            http_client=openai.DefaultAioHttpClient(
                follow_redirects=False,  # a redirect would carry custom headers to another host
                limits=httpx2.Limits(max_connections=0),
                verify=trusted_certificates(),
                event_hooks={"response": [self._inspect]},
            ),
        )
        self.headers = self._headers()
        self._options: openai.RequestOptions = {"headers": self.headers}
        self._root = str(self.sdk.base_url)  # a whole address spares the SDK parsing two and joining them

    def _headers(self) -> dict[str, Any]:
        headers: dict[str, Any] = {}
        if self._spec.api_key_env != "OPENAI_API_KEY":
            # The SDK fills these from OPENAI_* variables, which are not meant for other servers.
            ours = ("accept", "content-type", "user-agent", "authorization")
            headers = {name: openai.omit for name in self.sdk.default_headers if name.lower() not in ours}
        key, is_anthropic = self.credentials.api_key, self._spec.api == "anthropic"
        if not self._tokens:  # whose latest the SDK adds to each request
            headers["Authorization"] = f"Bearer {key}" if key and not is_anthropic else openai.omit
        if is_anthropic:
            headers |= {"anthropic-version": ANTHROPIC_VERSION, "X-Api-Key": key or openai.omit}
        own = {name.lower() for name in self.credentials.headers}
        return {n: v for n, v in headers.items() if n.lower() not in own} | dict(self.credentials.headers)

    @property
    def has_tokens(self) -> bool:
        return bool(self._tokens)

    async def close(self) -> None:
        await self.sdk.close()

    def redact(self, text: str, shortest: int = 4) -> str:
        return self.credentials.redact(text, shortest, self._tokens.issued if self._tokens else ())

    async def _inspect(self, response: httpx2.Response) -> None:
        self.is_anthropics |= any(name.startswith("anthropic-") for name in response.headers)
        if self._tokens and response.status_code in (401, 403):
            self._tokens.refused(response.request.headers.get("Authorization", "").removeprefix("Bearer "))
        if response.request.url.path.endswith((CHAT.path, RESPONSES.path, ANTHROPIC.path)):
            response.stream = _Limited(response.stream)

    async def post(self, sent: dict[str, Any]) -> Reply | Failure:
        """A token that is refused has probably expired, so the call is made once more with a new one."""
        outcome = await self._post(sent)
        is_refused = self._tokens and isinstance(outcome, Failure) and outcome.status in (401, 403)
        return await self._post(sent) if is_refused else outcome

    async def _post(self, sent: dict[str, Any]) -> Reply | Failure:
        timeout, redact = self._spec.timeout or TIMEOUT_SECONDS, self.redact
        path, body = self._root + api_of(sent).path, on_the_wire(sent)
        try:
            async with asyncio.timeout(timeout):
                # post() skips building the SDK's typed objects, which would double the CPU time of a call.
                response = await self.sdk.post(path, cast_to=httpx2.Response, body=body, options=self._options)
        except NoToken as error:
            return error.failure
        except openai.APIStatusError as error:
            return read_reply(error.status_code, redact(error.response.text), error.response.headers, sent, self._spec)
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            if isinstance(cause, _TooLarge):
                return TOO_LARGE
            problem = f"the connection failed: {excerpt(redact(str(cause))) or type(cause).__name__}"
            return Failure(Kind.UNREACHABLE, problem) if _never_connected(cause) else lost(problem)
        except TimeoutError:
            return lost(f"no reply within {timeout:g} s (the timeout setting)")
        # Placeholder keys such as "ollama" are ordinary words in an answer, so only long ones are removed.
        return read_reply(200, redact(response.text, shortest=16), response.headers, sent, self._spec)


class _TooLarge(httpx2.TransportError):
    pass


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise _TooLarge("over the limit")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _never_connected(error: BaseException | None) -> bool:
    """The SDK's transport reports a dropped connection as a connect error too, so look at the cause."""
    while error is not None:
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return True
        error = error.__cause__
    return False
