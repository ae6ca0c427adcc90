"""Models behind OpenAI's Responses API and Anthropic's Messages, and tokens that expire."""

import json
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from aiohttp import web
from anthropic.types.message_create_params import MessageCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

import forwhom
from forwhom.models.calls import Decoding
from tests.endpoint import completion, error, steady
from tests.models.calling import QUESTION, REQUEST, call, one
from tests.protocols.samples import REASONING, THINKING, message, output_message, response

ONLY_RESPONSES = "This model is only supported in v1/responses and not in v1/chat/completions."
USAGES = {
    "responses": {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 100},
        "output_tokens": 100,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 1100,
    },
    "anthropic": {
        "input_tokens": 300,
        "cache_read_input_tokens": 600,
        "cache_creation_input_tokens": 100,
        "output_tokens": 100,
    },
}


def native(seen):
    """`steady`, in the API that was called."""
    body = seen.body
    wanted = (body.get("text") or body.get("output_config") or {}).get("format")
    as_chat = {"messages": body.get("input") or body["messages"]}
    if wanted:
        as_chat["response_format"] = {
            "json_schema": {"name": "verdict" if "reason" in wanted["schema"]["properties"] else "form", **wanted}
        }
    words = steady(replace(seen, body=as_chat))
    if "input" in body:
        return response(REASONING, output_message(words), usage=USAGES["responses"])
    return message(THINKING, {"type": "text", "text": words}, usage=USAGES["anthropic"])


@pytest.fixture
def configure(write, endpoint):
    def tables(more):
        table = f'base_url = "{endpoint.url}"\nprice = {{ input = 1, output = 10, cached_input = 0 }}\n{more}\n'
        write("forwhom.toml", f"[models.bot]\n{table}[models.grader]\n{table}")

    return tables


@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_it_serves_as_a_model_and_a_judge_under_the_cap_and_the_journal(starter, cli, endpoint, configure, rows, api):
    configure(f'api = "{api}"\nmax_tokens = 100')
    endpoint.script = native
    assert starter("--max-cost", 0.015, code=1).json["status"] == "stopped"
    done = cli("resume", "latest", "--max-cost", 1, "--json").json
    assert (done["scored"], done["cost"]) == (12, pytest.approx(0.0014 * len(endpoint.seen)))
    assert max(Counter(json.dumps(seen.body) for seen in endpoint.seen).values()) == 1
    assert rows("SELECT DISTINCT input_tokens, cached_tokens, cache_write_tokens, reasoning IS NULL FROM calls") == [
        (1000, 600, 100, False)
    ]
    assert f"{endpoint.url}/{api.replace('anthropic', 'messages')}" in cli("check").out


def test_a_response_that_breaks_off_at_its_cap_is_cut_short_whatever_its_status(starter, endpoint, configure, rows):
    configure('api = "responses"\nmax_tokens = 100')
    cut = response(output_message("First, take the"), usage=USAGES["responses"])
    endpoint.script = lambda seen: cut if seen.model == "bot" else native(seen)
    starter()
    assert rows("SELECT DISTINCT role, truncated FROM calls WHERE role <> 'probe' ORDER BY 1") == [
        ("judge", False),
        ("target", True),
    ]


@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_it_fills_in_a_builders_forms(standing_prefect, unvalidated, endpoint, configure, rows, api):
    configure(f'api = "{api}"')
    endpoint.script = native
    with suppress(forwhom.RunFailed):  # scripted forms are too alike to make a dataset
        forwhom.rebuild("curate", model="bot", name="fresh", limit=2)
    assert rows("SELECT DISTINCT status, cached_tokens FROM calls WHERE role = 'builder'") == [("ok", 600)]


def test_a_request_is_of_the_sdks_own_type(endpoint, monkeypatch):
    monkeypatch.setenv("KEY", "key-hush")
    endpoint.script = native
    request = replace(REQUEST, decoding=Decoding(max_tokens=50, presence_penalty=0.5))
    settings = {"request": request, "api_key_env": "KEY", "extra_body": {"reasoning_effort": "low"}}
    for api, kind in (("responses", ResponseCreateParamsNonStreaming), ("anthropic", MessageCreateParamsBase)):
        (reply,), _, changes = call(endpoint.url, api=api, **settings)
        body = endpoint.seen[-1].body
        assert TypeAdapter(kind).validate_python(body).keys() | {"stream"} == body.keys()
        assert ("fulfilled" in reply.text, changes, "low" in str(reply.settings)) == (True, ["presence_penalty"], True)
    first, second = endpoint.seen
    assert (first.headers["authorization"], first.body["store"]) == ("Bearer key-hush", False)
    assert (second.headers["x-api-key"], second.body["system"], "authorization" in second.headers) == (
        "key-hush",
        "Be kind.",
        False,
    )
    assert "anthropic-version" in second.headers


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (
            response(output_message("Half"), status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
            ("ok", True),
        ),
        (response(REASONING, status="incomplete", incomplete_details={"reason": "max_output_tokens"}), ("empty", True)),
        (response(output_message("") | {"content": [{"type": "refusal", "refusal": "No."}]}), ("refusal", False)),
        (response(status="failed", error={"code": "server_error", "message": "Oh"}), ("error", False)),
        (message({"type": "text", "text": "Half"}, stop_reason="max_tokens"), ("ok", True)),
        (message(stop_reason="refusal"), ("filtered", False)),
        (message({"type": "text", "text": "Wait"}, stop_reason="pause_turn"), ("error", False)),
    ],
)
def test_each_ending_gets_its_status(endpoint, sent, expected):
    endpoint.script = lambda seen: native(seen) if "hello" in str(seen.body) else sent
    api = "responses" if "output" in sent else "anthropic"
    (reply,), _, _ = call(endpoint.url, request=QUESTION, api=api, retries=0)
    assert (reply.status, reply.truncated) == expected


@pytest.mark.parametrize("status", [400, 404])
def test_a_model_that_needs_the_responses_api_is_switched_to_it_once(starter, cli, endpoint, configure, status):
    configure("")
    endpoint.script = lambda s: (
        native(s) if s.path.endswith("responses") else error(status, ONLY_RESPONSES, param="model")
    )
    outcome = starter().json
    assert (outcome["scored"], sum("uses the Responses API" in note for note in outcome["notes"])) == (12, 2)
    assert sum(seen.path.endswith("completions") for seen in endpoint.seen) == 2


def test_anthropics_rejection_of_a_setting_is_adapted_to(endpoint):
    rejection = {"type": "error", "error": {"type": "invalid_request_error", "message": "`temperature` is deprecated."}}
    reply = one(
        endpoint, web.json_response(rejection, status=400), message({"type": "text", "text": "Hi"}), api="anthropic"
    )
    assert (reply.text, "temperature" in endpoint.seen[-1].body) == ("Hi", False)


def test_the_run_says_which_settings_anthropics_compatible_layer_ignores(starter, endpoint, configure):
    configure('extra_body = { reasoning_effort = "low" }')
    said, headers = {"bot": "Here.", "grader": '{"reason": "", "fulfilled": true}'}, {"anthropic-organization-id": "o"}
    endpoint.script = lambda seen: web.json_response(completion(said[seen.model]), headers=headers)
    notes = " ".join(starter().json["notes"])
    assert "reasoning_effort, which has no effect" in notes and "response_format, which has no effect" in notes
    assert not {"reasoning_effort", "response_format"} & endpoint.seen[-1].body.keys()


def test_a_key_goes_only_to_its_own_provider(cli, endpoint, write, monkeypatch, refused):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-hush")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    write("forwhom.toml", '[models.bot]\napi = "anthropic"\n')
    assert "ANTHROPIC_API_KEY is not set" in refused("run", "--dataset", "starter", "--model", "bot", "--judge", "bot")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-hush")
    write("forwhom.toml", f'[models.bot]\napi = "anthropic"\nbase_url = "{endpoint.url.removesuffix("/v1")}"\n')
    endpoint.script = native
    cli("check")
    assert "hush" not in str(endpoint.seen)


def test_a_models_token_is_renewed_and_kept_nowhere(starter, endpoint, configure, write, rows):
    uses = Counter()

    def expiring(seen):
        uses[token := seen.headers["authorization"]] += 1
        return (
            error(401, f"{token} has expired")
            if uses[token] > 5
            else completion(steady(seen), refusal=None, note=token)
        )

    write("issue.py", "import time; print(f'tok/{time.monotonic_ns()}-hush')")
    configure(f'auth = {{ command = ["{sys.executable}", "-S", "-I", "issue.py"] }}\nretries = 0')
    endpoint.script = expiring
    assert (starter("--concurrency", 2).json["scored"], len(uses) > 3) == (12, True)
    assert not any(b"-hush" in path.read_bytes() for path in Path("data").rglob("*") if path.is_file())
    endpoint.script = lambda seen: error(401, f"{seen.headers['authorization']} is no good")
    assert "[secret] is no good. Check its `auth`." in starter(code=1).json["message"]


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ('api = "gemini"', "api"),
        ('api = "anthropic"\nbatch = true', "OpenAI's Batch API"),
        ('auth = { command = "token" }\napi_key_env = "KEY"', "Keep one"),
    ],
)
def test_a_mistake_in_the_table_is_named(configure, refused, more, said):
    configure(more)
    assert said in refused("run", "--dataset", "starter", "--model", "bot", "--judge", "grader")
