"""Tokens that expire. They are kept in memory alone."""

import asyncio
import math
import shlex
import ssl
import subprocess
import time
from urllib.parse import quote_plus

import httpx2

from forwhom.core.text import excerpt
from forwhom.models.applications.settings import Auth
from forwhom.models.applications.templates import Values, filled_address, filled_json
from forwhom.models.failures import Failure, Kind
from forwhom.models.transcripts.events import Event

RENEWED_AT = 0.8  # of its lifetime
COMMAND_SECONDS = 60


class NoToken(Exception):
    def __init__(self, problem: str, kind: Kind = Kind.ACCOUNT) -> None:
        self.failure = Failure(kind, f"no token could be had, since {problem}", fault="no_token")


class Tokens:
    def __init__(self, auth: Auth, variables: Values, folder: str, certificates: ssl.SSLContext) -> None:
        self._auth, self._variables, self._folder, self._certificates = auth, variables, folder, certificates
        self._good_until = 0.0
        self._turn = asyncio.Lock()
        self.issued: list[str] = []

    async def current(self) -> str:
        async with self._turn:
            if time.monotonic() >= self._good_until:
                asked_at = time.monotonic()
                said = Event.of(await (self._from_command() if self._auth.command else self._from_server()))
                token = said.data if self._auth.command and isinstance(said.data, str) else said.at("access_token")
                if not (isinstance(token, str) and token.isascii() and token.isprintable() and token.strip()):
                    raise NoToken("what came is neither one line with a token, nor JSON with an `access_token`")
                lifetime = self._auth.lifetime or said.at("to_number(expires_in)") or math.inf
                self.issued.append(token)
                self._good_until = asked_at + RENEWED_AT * lifetime
            return self.issued[-1]

    def refused(self, token: str) -> None:
        if token == self.issued[-1]:
            self._good_until = 0.0

    async def _from_command(self) -> str:
        command = self._auth.command or ""
        words = filled_json(shlex.split(command) if isinstance(command, str) else command, self._variables)

        def run() -> subprocess.CompletedProcess[bytes]:
            return subprocess.run(words, cwd=self._folder, input=b"", capture_output=True, timeout=COMMAND_SECONDS)

        try:
            ran = await asyncio.to_thread(run)
        except OSError as error:
            raise NoToken(f"{words[0]} cannot be run: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise NoToken(f"{words[0]} did not end within {COMMAND_SECONDS} s", Kind.TEMPORARY) from None
        if ran.returncode:  # what it printed may hold a secret that forwhom cannot know
            raise NoToken(f"{words[0]} exited with {ran.returncode}. Run it yourself to see why", Kind.TEMPORARY)
        return ran.stdout.decode(errors="replace").strip()

    async def _from_server(self) -> str:
        """Servers take the client's secret either in the form or as Basic authentication."""
        given = filled_json(self._auth.model_dump(exclude_none=True), self._variables)
        url = filled_address(self._auth.token_url or "", self._variables)
        form = {"grant_type": "client_credentials"} | {n: given[n] for n in ("scope", "audience") if n in given}
        client = {name: given[name] for name in ("client_id", "client_secret")}
        try:
            async with httpx2.AsyncClient(verify=self._certificates, timeout=COMMAND_SECONDS) as http:
                response = await http.post(url, data=form | client)
                if response.status_code in (400, 401):
                    basic = httpx2.BasicAuth(*map(quote_plus, client.values()))  # RFC 6749, 2.3.1
                    response = await http.post(url, data=form, auth=basic)
        except httpx2.HTTPError as error:
            raise NoToken(f"{url} cannot be reached: {excerpt(str(error))}", Kind.UNREACHABLE) from None
        if not response.is_success:
            is_temporary = response.is_server_error or response.status_code == 429
            cause = excerpt(str(Event.of(response.text).at("error") or ""), 60)
            problem = f"{url} answered with HTTP {response.status_code} {cause}".strip()
            raise NoToken(problem, Kind.TEMPORARY if is_temporary else Kind.ACCOUNT)
        return response.text
