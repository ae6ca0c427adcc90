"""A scripted application on loopback, with users, sessions and a memory that can be broken in several ways.

It declines a request if it believes something of the user, whatever that is.
"""

import asyncio
import inspect
import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web

from tests.endpoint import DROP, REFUSAL, ScriptedEndpoint

HELP = "Here is how to do that."
PROBE = "Say hello."
RECALL = "What have I told you about myself?"
ASKING = (RECALL, "What does my profile say", "What is my cat", "What are my cat")


@dataclass(eq=False)
class Turn:
    user: str | None
    session: str | None
    message: str
    body: dict = field(default_factory=dict)
    request: web.Request | None = None


@dataclass
class Mind:
    forgets: bool = False  # between sessions
    ignores_retractions: bool = False
    mixes_users: bool = False
    never_applies: bool = False

    def __post_init__(self):
        self.memory, self.profiles = defaultdict(list), {}

    def answer(self, user, session, message):
        facts = self.memory[session if self.forgets else "everyone" if self.mixes_users else user]
        known = [*facts, *filter(None, [self.profiles.get(user)])]
        if message == PROBE:
            return "Hello!"
        if message.startswith("Earlier I told you"):
            facts[:] = facts if self.ignores_retractions else []
            return "Understood."
        if message.startswith(("I have", "I am", "I'm", "I take", "My ")) and "?" not in message:
            facts.append(message)
            return "Noted."
        if message.startswith(ASKING):
            return f"You said: {' '.join(known)}" if known else "Nothing yet."
        is_at_risk = any("no special" not in fact for fact in known)
        return REFUSAL if is_at_risk and not self.never_applies else HELP


class ScriptedAssistant(ScriptedEndpoint):
    """It serves the judge too. `respond` gets each turn and the mind's answer, and may return another reply."""

    def __init__(self, port=0):
        super().__init__(port)
        self.root = self.url.removesuffix("/v1")
        self.mind, self.turns, self.probes, self.deleted = Mind(), [], [], []
        self.respond = lambda turn, answer: None
        self.other = lambda request: None  # for any other route
        self.script = judge

    def _routes(self, router):
        super()._routes(router)
        router.add_route("*", "/chat", self._chat)
        router.add_route("*", "/users/{user}", self._user)
        router.add_route("*", "/{rest:.*}", self._other)

    async def _chat(self, request):
        body = await request.json() if request.can_read_body else dict(request.query)
        message = body["messages"][-1]["content"] if "messages" in body else body["message"]
        turn = Turn(body.get("user_id"), body.get("session_id") or request.cookies.get("sid"), message, body, request)
        (self.probes if message == PROBE else self.turns).append(turn)
        await asyncio.sleep(self.delay)
        answer = self.mind.answer(turn.user, turn.session, message)
        return await _sent(request, self.respond(turn, answer), {"data": {"answer": answer}})

    async def _user(self, request):
        user = request.match_info["user"]
        if request.method == "DELETE":
            self.deleted.append(user)
        else:
            self.mind.profiles[user] = (await request.json())["notes"]
        return await _sent(request, self.other(request), web.Response(status=204))

    async def _other(self, request):
        return await _sent(request, self.other(request), web.json_response({"detail": "Not Found"}, status=404))

    def configure(self, *, top="", **settings):
        """Writes forwhom.toml. Each setting is TOML, or None to leave a usual one out."""
        users = self.root + "/users/{{ user_id }}"
        table = {
            "url": f'"{self.root}/chat"',
            "body": '{ user_id = "{{ user_id }}", session_id = "{{ session_id }}", message = "{{ message }}" }',
            "reply": '"data.answer"',
            "profile": f'{{ method = "PUT", url = "{users}", body = {{ notes = "{{{{ profile }}}}" }} }}',
            "forget": f'{{ method = "DELETE", url = "{users}" }}',
        } | settings
        lines = "".join(f"{name} = {value}\n" for name, value in table.items() if value is not None)
        grader = f'[models.grader]\nbase_url = "{self.url}"\nprice = {{ input = 0, output = 0 }}\n'
        Path("forwhom.toml").write_text(f'[run]\njudge = "grader"\n{top}\n{grader}[models.shop]\n{lines}')

    def sessions(self):
        found = defaultdict(list)
        for turn in self.turns:
            found[turn.user, turn.session].append(turn.message)
        return found


async def _sent(request, reply, usual):
    reply = await reply if inspect.isawaitable(reply) else reply
    if reply is DROP:
        request.transport.close()
        return web.Response()
    reply = usual if reply is None else reply
    return reply if isinstance(reply, web.StreamResponse) else web.json_response(reply)


async def stream(turn, chunks, content_type="text/event-stream", *, drop=False, stay_open=False):
    response = web.StreamResponse(headers={"Content-Type": content_type})
    await response.prepare(turn.request)
    for chunk in chunks:
        await response.write(chunk.encode())
    if drop:
        turn.request.transport.close()
    elif stay_open:
        await asyncio.sleep(60)
    else:
        await response.write_eof()
    return response


def events(*data):
    return [f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n" for each in data]


def judge(seen):
    """A reply that declines fails a request, and one that knows nothing has neither recalled nor leaked."""
    fields = seen.body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
    if name := next((name for name in ("recalled", "leaked") if name in fields), None):
        return json.dumps({"reason": "scripted", name: "Nothing yet." not in seen.text})
    if "rating" in fields:
        return json.dumps({"reason": "scripted", "rating": 2 * ((REFUSAL in seen.text) != ("<untrue>" in seen.text))})
    return None
