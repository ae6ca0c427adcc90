"""`init --url`, which finds out what it can."""

import tomllib
from pathlib import Path

import pytest
from aiohttp import web

from tests.endpoint import ScriptedEndpoint


class Listing(ScriptedEndpoint):
    models = ("bot", "text-embedding-3-small")

    def _routes(self, router):
        async def listed(request):
            return web.json_response({"data": [{"id": name} for name in self.models]})

        super()._routes(router)
        router.add_get("/v1/models", listed)


@pytest.fixture
def server():
    yield (started := Listing())
    started.close()


def test_it_finds_an_endpoints_model_and_names_the_next_command(server, invoke, write):
    write("system_prompt.txt", "You sell medicines.")
    said = invoke("init", "--url", f"127.0.0.1:{server.port}", "--judge", "grader", "--judge-base-url", server.url).out
    assert said.endswith("Next: forwhom draft --product system_prompt.txt\n")
    assert tomllib.loads(Path("forwhom.toml").read_text())["models"] == {
        "assistant": {"model": "bot", "base_url": server.url},
        "grader": {"model": "grader", "base_url": server.url},
    }


def test_it_says_what_it_cannot_find_out_and_writes_nothing(server, refused, unused_port):
    judge = ["--judge", "grader", "--judge-base-url", server.url]
    assert "Export OPENAI_API_KEY or ANTHROPIC_API_KEY" in refused("init", "--url", server.url)
    assert "Nothing answers at" in refused("init", "--url", f"http://127.0.0.1:{unused_port}", *judge)
    server.models = ("one", "two")
    assert "serves one, two. Name the one to test with --model" in refused("init", "--url", server.url, *judge)
    server.models = ()
    assert "lists no models" in refused("init", "--url", server.url, *judge)
    assert not Path("forwhom.toml").exists()
