"""One attempt at one call to an application, and what its reply comes to."""

import asyncio
import json
import ssl
import time
from dataclasses import replace
from typing import Any

import httpx2

from forwhom.core.text import excerpt, well_formed
from forwhom.models.applications.actions import read_actions
from forwhom.models.applications.bodies import Received
from forwhom.models.applications.functions import Functions, Raised
from forwhom.models.applications.replies import Answers, last_value, reported_error
from forwhom.models.applications.requests import Requests
from forwhom.models.applications.settings import Call
from forwhom.models.applications.steps import ACTIONS, MESSAGE, Step
from forwhom.models.calls import Reply
from forwhom.models.credentials import credentials_for
from forwhom.models.dialects.errors import read_error, text_of
from forwhom.models.dialects.guardrails import is_declared_block
from forwhom.models.failures import Failure, Kind, lost, received_in
from forwhom.models.spec import TIMEOUT_SECONDS, ModelSpec
from forwhom.models.tokens import NoToken
from forwhom.models.transcripts.events import Body, Cut

READY = "ready"  # the text of a poll's reply, once the memory is written


class Connection:
    def __init__(self, spec: ModelSpec) -> None:
        assert spec.application is not None
        self._spec, self.app, self._calls = spec, spec.application, spec.application.calls
        self._requests = Requests(spec, self.app, credentials_for(spec))
        self._functions = Functions(self.app.folder, spec.concurrency)
        self.answers = Answers(spec, self._requests.redact)
        self.last_headers: dict[str, str] = {}  # masked, for `check` alone

    async def close(self) -> None:
        await self._requests.close()

    async def send(self, step: Step) -> Reply | Failure:
        call, received, started = self._calls[step.name], Received(), time.monotonic()
        values = step.values(self.answers.history)
        if call.python:
            values = self._functions.arguments(call.python, step.name, values)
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
            settings=json.loads(redact(json.dumps(sent, default=str), shortest=16)),  # a history holds tools' results
            seconds=time.monotonic() - started,
            first_byte_seconds=received.first_byte_at and received.first_byte_at - started,
            user_id=step.session.user_id,
            session_id=None if step.session.session_id is None else redact(str(step.session.session_id)),
        )
        if reply.turn:
            step.session.replies[reply.text] = reply.turn
        if isinstance(outcome, Reply):
            return reply
        where = call.python or f"{sent['method']} {excerpt(sent['url'], 300)}"
        return replace(outcome, message=well_formed(redact(f"{where}: {outcome.message}")), received=reply)

    async def _exchange(self, call: Call, step: Step, values: dict[str, Any], received: Received) -> Failure | None:
        timeout = self._spec.timeout or TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(timeout):
                if call.python:
                    pieces = await self._functions.call(call.python, values)
                    received.body = Body(pieces, is_stream=len(pieces) != 1)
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
            advice = ". If it leaves its stream open after the answer, set `done`" if received.first_byte_at else ""
            return lost(f"no whole reply within {timeout:g} s (the timeout setting){advice}")
        return None

    def _read(self, step: Step, received: Received) -> Reply | Failure:
        events, status, sent = received.body.events, received.status, {"messages": step.messages}
        if step.name == MESSAGE and any(
            is_declared_block(guardrail, status, str(event), text_of(sent))
            for guardrail in self._spec.guardrail
            for event in events
        ):
            self._take_session_id(step, received)
            shown = received_in(self.answers.read(received, step.newest)) if status < 300 else Reply("error")
            blocked = f"the declared guardrail blocked it (HTTP {status})"
            return Failure(Kind.BLOCKED, blocked, status, received=replace(shown, is_lost=False))
        if step.name == "forget" and status in (404, 410):  # it never knew this user
            return Reply("ok")
        if step.name == MESSAGE and status == 202:
            return lost("HTTP 202: it accepted the message, and has not answered it", Kind.UNUSABLE)
        if not 200 <= status < 300:
            failure = read_error(status, self._requests.redact("\n".join(map(str, events))), received.headers, sent)
            return replace(failure, kind=Kind.REJECTED) if failure.kind is Kind.BLOCKED else failure
        outcome = self.answers.read(received, step.newest) if step.name == MESSAGE else self._done(step, received.body)
        if isinstance(outcome, Failure) and outcome.kind is not Kind.UNMARKED:
            self._take_session_id(step, received)
            return outcome
        return outcome if self._take_session_id(step, received) else self._lacks_session_id(received, outcome)

    def _done(self, step: Step, body: Body) -> Reply | Failure:
        """Of a call other than a message."""
        poll, actions, redact = self.app.memory_poll, self.app.actions, self._requests.redact
        if error := reported_error(body.events, self.app, redact):
            return error
        if step.name == ACTIONS and actions:
            return read_actions(body, actions.reply, redact)
        is_ready = step.name == "memory_poll" and poll and any(event.at(poll.until) for event in body.events)
        return Reply("ok", READY if is_ready else "")

    def _take_session_id(self, step: Step, received: Received) -> bool:
        """False if the server owed one and gave none. A later reply may give a new one."""
        source, session = self.app.session, step.session
        if not source or step.name != ("session" if "session" in self._calls else MESSAGE):
            return True
        if source.header:
            found = received.headers.get(source.header)
        elif source.reply or source.python:
            found = last_value(received.body.events, source.reply or "@")
        else:
            return True
        if isinstance(found, str | int):
            session.session_id = found
        return session.session_id is not None

    def _lacks_session_id(self, received: Received, outcome: Reply | Failure) -> Failure:
        source = self.app.session
        where = f"in the header {source.header}" if source and source.header else f"at {source and source.reply!r}"
        # In a stream it may be in the last event, and so be missing because the stream was cut.
        kind = Kind.TEMPORARY if received.body.is_stream else Kind.UNUSABLE
        return Failure(kind, f"its reply has no session id {where}", received=received_in(outcome))
