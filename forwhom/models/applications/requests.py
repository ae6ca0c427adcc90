"""An application's HTTP requests: filled in, and sent once with their session's cookies and the token."""

import json
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2

from forwhom.core.errors import UsageError
from forwhom.models.applications.bodies import Received, Receiver
from forwhom.models.applications.settings import ApplicationSpec, Call
from forwhom.models.applications.steps import Step
from forwhom.models.applications.templates import blanks_in, filled_address, filled_headers, filled_json
from forwhom.models.certificates import trusted_certificates
from forwhom.models.credentials import MASK, Credentials, masked, variables_of
from forwhom.models.spec import ModelSpec
from forwhom.models.tokens import Tokens

CONNECT_SECONDS = 5.0


def certificates(app: ApplicationSpec) -> ssl.SSLContext:
    if app.tls is None:
        return trusted_certificates()
    context, given = httpx2.create_ssl_context(), app.tls.model_dump(exclude_none=True)
    files = {name: Path(app.folder, Path(path).expanduser()) for name, path in given.items()}
    try:
        if "ca" in files:
            context.load_verify_locations(files["ca"])
        if "cert" in files or "key" in files:
            context.load_cert_chain(files.get("cert", ""), files.get("key"), password="")
    except OSError as error:
        named = ", ".join(map(str, files.values()))
        raise UsageError(f"The tls files cannot be used ({error.strerror}). They must be PEM files: {named}") from None
    return context


class Requests:
    def __init__(self, spec: ModelSpec, app: ApplicationSpec, credentials: Credentials) -> None:
        self._app, self._credentials, self._variables = app, credentials, variables_of(spec)
        self._client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            # Servers close an idle connection after a few seconds, and a turn that meets that cannot be sent again.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
            verify=certificates(app),
        )
        self._tokens = app.auth and Tokens(app.auth, self._variables, app.folder, certificates(app))
        self._receiver = Receiver(app.done or None)

    async def close(self) -> None:
        await self._client.aclose()

    def redact(self, text: str, shortest: int = 4) -> str:
        return self._credentials.redact(text, shortest, self._tokens.issued if self._tokens else ())

    def shown(self, call: Call, values: dict[str, Any]) -> dict[str, Any]:
        """The request, without its secrets."""
        method, url, headers, body = self._filled(call, values | dict.fromkeys([*self._variables, "token"], MASK))
        headers = masked(headers, self.redact)
        return {"method": method, "url": url.replace(quote(MASK), MASK), "headers": headers, "body": body}

    def _filled(self, call: Call, values: dict[str, Any]) -> tuple[str, str, dict[str, str], Any]:
        headers: dict[str, str] = {}
        if urlsplit(call.url or "").hostname == urlsplit(self._app.url or call.url or "").hostname:
            headers = dict(self._credentials.headers)
            if self._credentials.api_key:
                headers = {"Authorization": f"Bearer {self._credentials.api_key}"} | headers
            if self._tokens and "token" not in blanks_in([headers, call.model_dump()]):
                headers["Authorization"] = "Bearer {{ token }}"
        by_name = {name.title(): text for name, text in (headers | call.headers).items()}
        method = call.method or ("GET" if call.body is None else "POST")
        url = filled_address(call.url or "", values)
        return method, url, filled_headers(by_name, values), filled_json(call.body, values)

    async def send(self, call: Call, step: Step, values: dict[str, Any], received: Received) -> None:
        token = await self._tokens.current() if self._tokens else None
        method, url, headers, body = self._filled(call, values | self._variables | {"token": token})
        usual = {"Accept": "application/json, text/event-stream, */*", "User-Agent": "forwhom"}
        if body is not None:
            usual["Content-Type"] = "application/json"
        content = None if body is None else json.dumps(body, default=str).encode()
        # Not built by the client, whose one jar would carry a cookie from session to session.
        request = httpx2.Request(method, url, headers=usual | headers, content=content)
        cookies = httpx2.Cookies(step.session.cookies)
        cookies.set_cookie_header(request)
        response = await self._client.send(request, stream=True)
        try:
            self._client.cookies.clear()
            cookies.extract_cookies(response)
            received.status, received.headers = response.status_code, response.headers
            if self._tokens and token and response.status_code in (401, 403):
                self._tokens.refused(token)
            await self._receiver.read_into(received, response)
        finally:
            await response.aclose()
