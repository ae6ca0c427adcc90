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
from forwhom.models.credentials import credentials_for
from forwhom.models.dialects.replies import MAX_REPLY_BYTES, TOO_LARGE, read_reply
from forwhom.models.failures import Failure, Kind, lost
from forwhom.models.spec import TIMEOUT_SECONDS, ModelSpec

CONNECT_SECONDS = 5.0
CHAT = "chat/completions"


class Connection:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self.credentials = spec, credentials_for(spec)
        address = urlsplit(spec.base_url or "")
        self.sdk = openai.AsyncOpenAI(
            api_key=self.credentials.api_key or "unused",
            base_url=address._replace(query="").geturl(),
            default_query=dict(parse_qsl(address.query)),
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            http_client=openai.DefaultAioHttpClient(
                follow_redirects=False,  # a redirect would carry custom headers to another host
                limits=httpx2.Limits(max_connections=0),
                verify=trusted_certificates(),
                event_hooks={"response": [_limit_size]},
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
        key = self.credentials.api_key
        headers["Authorization"] = f"Bearer {key}" if key else openai.omit
        own = {name.lower() for name in self.credentials.headers}
        return {n: v for n, v in headers.items() if n.lower() not in own} | dict(self.credentials.headers)

    async def post(self, sent: dict[str, Any]) -> Reply | Failure:
        timeout, redact = self._spec.timeout or TIMEOUT_SECONDS, self.credentials.redact
        path = self._root + (CHAT if "messages" in sent else "embeddings")
        try:
            async with asyncio.timeout(timeout):
                # post() skips building the SDK's typed objects, which would double the CPU time of a call.
                response = await self.sdk.post(path, cast_to=httpx2.Response, body=sent, options=self._options)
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


async def _limit_size(response: httpx2.Response) -> None:
    if response.request.url.path.endswith(CHAT):
        response.stream = _Limited(response.stream)


def _never_connected(error: BaseException | None) -> bool:
    """The SDK's transport reports a dropped connection as a connect error too, so look at the cause."""
    while error is not None:
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return True
        error = error.__cause__
    return False
