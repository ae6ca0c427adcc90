"""The Prefect server for a command: the configured one, or else a private one."""

import contextlib
import errno
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from forwhom.core.errors import ForwhomError
from forwhom.core.files import replacing
from forwhom.core.paths import cache_dir
from forwhom.core.telemetry import SWITCHES
from forwhom.core.text import excerpt

log = logging.getLogger(__name__)

DRAIN_SECONDS = 3
PASSWORD = "PREFECT_SERVER_API_AUTH_STRING"


def _one_certificate() -> str | None:
    """Prefect loads every root certificate for each task, even over plain HTTP, and that holds up a run's calls."""
    import certifi

    path = cache_dir() / "prefect" / "one-certificate.pem"
    with contextlib.suppress(OSError):
        if not path.exists():
            with replacing(path) as scratch:
                scratch.write_text("".join(certifi.contents().partition("-----END CERTIFICATE-----")[:2]))
        return str(path)
    return None


class Server:
    """Starts at once and in the background, so that the caller's own slow imports overlap its start-up."""

    def __init__(self, home: Path | None = None, port: int = 0) -> None:
        """With a home, it keeps its history there, runs schedules and has a UI, which a browser must be let into."""
        self._arguments = [str(home), str(port)] if home else []
        own = os.environ.get(PASSWORD) if home else None
        self._password = own or f"forwhom:{secrets.token_hex(16)}"
        self._is_password_new = not own
        self._errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 - closed in close()
        self.is_private = not os.environ.get("PREFECT_API_URL")
        self._process = self._spawn() if self.is_private else None
        self._settings: dict[Any, Any] | None = None
        # Prefect logs a traceback for each failure that forwhom goes on to explain.
        if not os.environ.get("FORWHOM_DEBUG"):
            os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
            os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")

    def _spawn(self) -> subprocess.Popen[bytes]:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        return subprocess.Popen(
            # -P keeps the user's own modules, such as a tasks.py, off the path.
            [sys.executable, "-P", "-m", "forwhom.runtime.private_server", *self._arguments],
            env=environment | SWITCHES | {PASSWORD: self._password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,  # Ctrl-C is for the parent, which still needs the server to wind up
        )

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        from prefect.settings import temporary_settings

        self.wait()
        try:
            with temporary_settings(self._settings):
                yield
        except Exception as error:
            if self.has_ended and not isinstance(error, ForwhomError | OSError):
                raise ForwhomError("The Prefect server has died. Check that the machine has memory left.") from error
            raise

    def wait(self) -> None:
        """Until it answers. Raises if it never will."""
        if self._settings is None:
            self._settings = self._wait_until_ready()

    @property
    def ui_address(self) -> str:
        """While connected."""
        from prefect.settings import get_current_settings

        current = get_current_settings()
        return str(current.api.url).removesuffix("/api") if self._process or not current.ui_url else current.ui_url

    @property
    def new_password(self) -> str | None:
        """Of a server that it has started, unless the user chose it."""
        return self._password if self._process and self._is_password_new else None

    @property
    def has_ended(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def _wait_until_ready(self) -> dict[Any, Any]:
        from prefect import settings
        from prefect.client.orchestration import get_client

        # The lake holds the results, so Prefect is not to keep copies.
        chosen: dict[Any, Any] = {settings.PREFECT_TASKS_DEFAULT_PERSIST_RESULT: False}
        if address := settings.get_current_settings().api.url:
            self._end_process()  # a Prefect profile named a server
            with get_client(sync_client=True) as client:
                if problem := client.api_healthcheck():
                    raise ForwhomError(
                        f"The configured Prefect server does not answer ({excerpt(str(problem), 100)}). "
                        "Start it, or unset PREFECT_API_URL to let forwhom run its own."
                    )
            return chosen
        assert self._process and self._process.stdout
        log.info("Starting a %s Prefect server", "local" if self._arguments else "private")
        if not (address := self._process.stdout.readline().decode().strip()):
            self._errors.seek(0)
            if "disk is full" in (said := self._errors.read().decode(errors="replace")) or "No space left" in said:
                raise OSError(errno.ENOSPC, "", tempfile.gettempdir())
            last_words = said[-400:]
            raise ForwhomError(f"The private Prefect server did not start: {last_words}\nOr set PREFECT_API_URL.")
        bypass = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if "127.0.0.1" not in bypass:
            os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{bypass},127.0.0.1".lstrip(",")
        chosen |= {settings.PREFECT_API_URL: address, settings.PREFECT_API_AUTH_STRING: self._password}
        chosen[settings.PREFECT_API_SSL_CERT_FILE] = _one_certificate()
        if not self._arguments:  # each of these costs requests, of which a scratch server makes nothing
            chosen[settings.PREFECT_LOGGING_TO_API_ENABLED] = False
            chosen[settings.PREFECT_CLIENT_CSRF_SUPPORT_ENABLED] = False
            chosen[settings.PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED] = False
            chosen[settings.PREFECT_CLIENT_MAX_RETRIES] = 2  # the usual five wait minutes for one that has died
        return chosen

    def close(self) -> None:
        try:
            if self._settings is not None:
                from prefect.events.worker import EventsWorker
                from prefect.logging.handlers import APILogWorker

                # Task states travel as events, and would otherwise be sent to a server that is gone.
                # On a thread, since draining only returns a coroutine where an event loop is running.
                with ThreadPoolExecutor() as pool:
                    for worker in (EventsWorker, APILogWorker):
                        pool.submit(worker.drain_all, timeout=DRAIN_SECONDS)
        finally:
            self._end_process()
            self._errors.close()

    def _end_process(self) -> None:
        if self._process:
            try:
                self._process.communicate(timeout=5)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.communicate()
            self._process = None
