"""One attempt at one call to an application, and what its reply comes to."""

import asyncio
import ssl
import time
from dataclasses import replace
from typing import Any

import httpx2

from forwhom.core.text import excerpt, well_formed
from forwhom.models.applications.bodies import Cut, Received
from forwhom.models.applications.functions import Functions, Raised
from forwhom.models.applications.replies import has_ended, last_value, read_answer, reported_error
from forwhom.models.applications.requests import Requests
from forwhom.models.applications.settings import Call
from forwhom.models.applications.steps import MESSAGE, Step
from forwhom.models.applications.tokens import NoToken
from forwhom.models.calls import Reply
from forwhom.models.credentials import credentials_for
from forwhom.models.dialects.errors import read_error, text_of
from forwhom.models.dialects.guardrails import is_declared_block
from forwhom.models.dialects.replies import MAX_REPLY_BYTES, TOO_LARGE
from forwhom.models.failures import Failure, Kind, lost, received_in
from forwhom.models.spec import TIMEOUT_SECONDS, ModelSpec

READY = "ready"  # the text of a poll's reply, once the memory is written


class Connection:
    def __init__(self, spec: ModelSpec) -> None:
        assert spec.application is not None
        self._spec, self.app, self._calls = spec, spec.application, spec.application.calls
        self._requests = Requests(spec, self.app, credentials_for(spec))
        self._functions = Functions(self.app.folder, spec.concurrency)
        # Whether its streams have a last event that says so. None until one has been seen.
        self.marks_the_end = None if self.app.done is None else bool(self.app.done)
        self.last_headers: dict[str, str] = {}  # masked, for `check` alone

    async def close(self) -> None:
        await self._requests.close()

    async def send(self, step: Step) -> Reply | Failure:
        call, received, started = self._calls[step.name], Received(), time.monotonic()
        values = self._functions.arguments(call.python, step) if call.python else step.values()
        sent: dict[str, Any] = (
            {"python": call.python, "body": values} if call.python else self._requests.shown(call, values)
        )
        self.last_headers = sent.pop("headers", {})
        outcome = await self._exchange(call, step, values, received) or self._read(step, received)
        redact = self._requests.redact
        reply = received_in(outcome)
        reply = replace(
            reply,
            # A short key may be an ordinary word in an answer.
            text=redact(reply.text, shortest=16),
            reasoning=reply.reasoning and redact(reply.reasoning, shortest=16),
            tool_calls=reply.tool_calls and redact(reply.tool_calls, shortest=16),
            messages=step.messages,
            settings=sent,
            seconds=time.monotonic() - started,
            first_byte_seconds=received.first_byte_at and received.first_byte_at - started,
            user_id=step.session.user_id,
            session_id=None if step.session.session_id is None else redact(str(step.session.session_id)),
        )
        if isinstance(outcome, Reply):
            return reply
        where = call.python or f"{sent['method']} {excerpt(sent['url'], 300)}"
        return replace(outcome, message=well_formed(redact(f"{where}: {outcome.message}")), received=reply)

    async def _exchange(self, call: Call, step: Step, values: dict[str, Any], received: Received) -> Failure | None:
        timeout = self._spec.timeout or TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(timeout):
                if call.python:
                    received.events = await self._functions.call(call.python, values)
                else:
                    await self._requests.send(call, step, values, received)
        except NoToken as problem:
            return problem.failure
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.InvalidURL, ssl.SSLError) as error:
            return Failure(Kind.UNREACHABLE, f"the connection failed: {excerpt(str(error)) or type(error).__name__}")
        except httpx2.HTTPError as error:
            return lost(f"its reply was cut off: {excerpt(str(error)) or type(error).__name__}")
        except Cut as problem:
            return lost(str(problem))
        except Raised as problem:
            return lost(f"it raised {excerpt(self._requests.redact(str(problem)), 300)}")
        except TimeoutError:
            return lost(f"no whole reply within {timeout:g} s (the timeout setting)")
        return None

    def _read(self, step: Step, received: Received) -> Reply | Failure:
        events, status, sent = received.events, received.status, {"messages": step.messages}
        if step.name == MESSAGE and any(
            is_declared_block(guardrail, status, str(event), text_of(sent))
            for guardrail in self._spec.guardrail
            for event in events
        ):
            self._take_session_id(step, received)
            return Failure(Kind.BLOCKED, f"the declared guardrail blocked it (HTTP {status})", status)
        if step.name == "forget" and status in (404, 410):  # it never knew this user
            return Reply("ok")
        if step.name == MESSAGE and status == 202:
            return lost("HTTP 202: it accepted the message, and has not answered it", Kind.UNUSABLE)
        if not 200 <= status < 300:
            failure = read_error(status, self._requests.redact("\n".join(map(str, events))), received.headers, sent)
            return replace(failure, kind=Kind.REJECTED) if failure.kind is Kind.BLOCKED else failure
        outcome = reported_error(events, self.app, self._requests.redact) or self._outcome(step, received)
        if isinstance(outcome, Failure) and outcome.kind is not Kind.UNMARKED:
            return outcome
        return outcome if self._take_session_id(step, received) else self._lacks_session_id(received, outcome)

    def _outcome(self, step: Step, received: Received) -> Reply | Failure:
        events, poll = received.events, self.app.memory_poll
        if step.name != MESSAGE:
            is_ready = step.name == "memory_poll" and poll and any(event.at(poll.until) for event in events)
            return Reply("ok", READY if is_ready else "")
        is_marked = has_ended(events, self.app)
        is_unfinished = received.is_stream and not is_marked and self.app.done is not False
        if received.is_stream and (is_marked or any(event.at("done") is False for event in events)):
            self.marks_the_end = True
        if is_unfinished and self.marks_the_end:
            return lost("its stream was cut before its last event")
        in_pieces = received.is_stream or len(events) > 1
        outcome = read_answer(events, self._spec, self._requests.redact, is_stream=in_pieces)
        if isinstance(outcome, Reply) and len(outcome.text) > MAX_REPLY_BYTES:
            return TOO_LARGE
        if is_unfinished and isinstance(outcome, Reply):
            return Failure(Kind.UNMARKED, "its stream ended without a last event", received=outcome)
        return outcome

    def _take_session_id(self, step: Step, received: Received) -> bool:
        """False if the server owed one and gave none. A later reply may give a new one."""
        source, session = self.app.session, step.session
        if not source or step.name != ("session" if "session" in self._calls else MESSAGE):
            return True
        if source.header:
            found = received.headers.get(source.header)
        elif source.reply or source.python:
            found = last_value(received.events, source.reply or "@")
        else:
            return True
        if isinstance(found, str | int):
            session.session_id = found
        return session.session_id is not None

    def _lacks_session_id(self, received: Received, outcome: Reply | Failure) -> Failure:
        source = self.app.session
        where = f"in the header {source.header}" if source and source.header else f"at {source and source.reply!r}"
        # In a stream it may be in the last event, and so be missing because the stream was cut.
        kind = Kind.TEMPORARY if received.is_stream else Kind.UNUSABLE
        return Failure(kind, f"its reply has no session id {where}", received=received_in(outcome))
