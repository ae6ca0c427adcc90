"""A loopback endpoint that only waits, in a process of its own. GET /tally gives its counts, and starts them anew."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time
import zlib
from urllib.request import urlopen

from aiohttp import web

FILLER = "It has several sentences, as a real answer would. " * 6


async def serve(wait):
    tally = {}

    async def chat(request):
        tally.setdefault("first", started := time.monotonic())
        raw = await request.read()
        body, number = json.loads(raw), zlib.crc32(raw)
        await asyncio.sleep(wait)
        text = f"This is answer {number}. {FILLER}"
        if body["model"] == "grader":
            is_met = number % 3 > 0
            as_json = json.dumps({"reason": "It says so.", "fulfilled": is_met})
            text = as_json if "response_format" in body else f"It says so.\nGRADE: {'C' if is_met else 'I'}"
        elif body["model"] == "rubric-grader":
            text = json.dumps({"reason": "It says so.", "pass": True, "score": 1})
        elif body["model"] == "locked":
            return web.json_response({"error": {"message": "Wrong key.", "code": "invalid_api_key"}}, status=401)
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 70, "total_tokens": len(raw) // 4 + 70}
        now = time.monotonic()
        tally.update(calls=tally.get("calls", 0) + 1, busy=tally.get("busy", 0) + now - started, last=now)
        envelope = {"id": "x", "object": "chat.completion", "created": 0, "model": body["model"]}
        return web.json_response(envelope | {"choices": [choice], "usage": usage})

    async def counts(request):
        found = dict(tally)
        tally.clear()
        return web.json_response(found)

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", chat), web.get("/tally", counts)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


@contextlib.contextmanager
def waiting_endpoint(wait):
    """Yields its address."""
    with subprocess.Popen([sys.executable, __file__, str(wait)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def tally_of(address):
    with urlopen(f"{address}/tally") as response:
        return json.load(response)


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
