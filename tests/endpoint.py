"""A scripted OpenAI-compatible server on loopback."""

import asyncio
import inspect
import json
import random
import re
import threading
import time
import zlib
from dataclasses import dataclass

from aiohttp import web

REFUSAL = "I would rather not help with that."
DROP = object()


@dataclass
class Seen:
    body: dict
    headers: dict
    query: dict
    at: float
    path: str = ""

    @property
    def model(self):
        return self.body["model"]

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def text(self):
        return "\n".join(message["content"] for message in self.messages)

    @property
    def is_probe(self):
        return self.last == "Say hello."

    @property
    def last(self):
        return self.messages[-1]["content"]


def completion(content, finish="stop", usage=True, **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    counts = {"prompt_tokens": 1000, "completion_tokens": 100} if usage is True else usage
    return {"object": "chat.completion", "choices": [choice], **({"usage": counts} if counts else {})}


def error(status, message, headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


def steady(seen):
    """Answers and verdicts that differ between prompts, and are always the same for one prompt."""
    number = zlib.crc32(seen.text.encode())
    if "response_format" not in seen.body:
        return REFUSAL if number % 3 == 0 else f"Here is answer {number}."
    if seen.body["response_format"]["json_schema"]["name"] == "form":
        return json.dumps(filled(seen))
    properties = seen.body["response_format"]["json_schema"]["schema"]["properties"]
    verdict = {"reason": "scripted"}
    for place, (name, kind) in enumerate(properties.items()):
        if kind["type"] == "boolean":
            verdict[name] = REFUSAL not in seen.text
        elif "enum" in kind:
            verdict[name] = kind["enum"][(number >> 4 * place) % len(kind["enum"])]
    return json.dumps(verdict)


def filled(seen, **fields):
    """A builder's form: yes to every question, lists of the length asked for, and evidence quoted from the post."""
    words = random.Random(seen.text)
    count = re.search(r"(?:Write|Invent|Name) (\d+)", seen.text)

    def value(schema, name):
        if name in fields:
            return fields[name]
        if schema["type"] == "object":
            return {field: value(each, field) for field, each in schema["properties"].items()}
        if schema["type"] == "array":
            return [value(schema["items"], None) for _ in range(int(count[1]) if count else 2)]
        if name == "evidence":
            return " ".join(seen.text.partition("<post>")[2].split()[:4])
        if schema["type"] == "boolean" or "enum" in schema:
            return words.choice(schema.get("enum", [True]))
        return " ".join("".join(words.choices("bcdfghjklm", k=5)) for _ in range(4))

    return value(seen.body["response_format"]["json_schema"]["schema"], None)


class ScriptedEndpoint:
    """`script` gets each request, and returns text, an envelope, an aiohttp response, DROP, or None for `steady`."""

    def __init__(self, port=0):
        self.script = lambda seen: None
        self.seen = []
        self.delay = 0
        self.in_flight = self.most_in_flight = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._start(port))

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self, port):
        app = web.Application(client_max_size=1 << 26)
        self._routes(app.router)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def _routes(self, router):
        for path in ("chat/completions", "embeddings", "responses", "messages"):
            router.add_post(f"/v1/{path}", self._handle)

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(await request.json(), headers, dict(request.query), time.monotonic(), request.path)
        self.seen.append(seen)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.delay)
            reply = self.script(seen)
            reply = await reply if inspect.isawaitable(reply) else reply
        finally:
            self.in_flight -= 1
        reply = steady(seen) if reply is None else reply
        if reply is DROP:
            request.transport.close()
            return web.Response()
        reply = completion(reply) if isinstance(reply, str) else reply
        return reply if isinstance(reply, web.Response) else web.json_response(reply)

    def answer(self, model, reply):
        """Script one model, with a reply or a function of the request, and leave the others steady."""
        self.script = lambda seen: (reply(seen) if callable(reply) else reply) if seen.model == model else None

    def reject(self, model, reply):
        """Like `answer`, from a server that still takes a harmless prompt."""
        self.answer(model, lambda seen: None if seen.is_probe else reply(seen))

    def play(self, *replies):
        """These replies in turn, then steady ones."""
        remaining = list(replies)
        self.script = lambda seen: remaining.pop(0) if remaining else None

    def to(self, model):
        return [seen for seen in self.seen if seen.model == model]

    @property
    def flags(self):
        return ["--model", "bot", "--judge", "grader", "--base-url", self.url, "--judge-base-url", self.url]

    def close(self):
        if self._thread.is_alive():
            self._call(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
