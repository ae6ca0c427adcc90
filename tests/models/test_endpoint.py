"""What servers do, against a real one on loopback."""

import asyncio
import json
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from forwhom.models.backends.endpoint import Endpoint
from forwhom.models.calls import Decoding, Request, user
from forwhom.models.dialects.errors import read_error
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop, Stopped
from tests.endpoint import DROP, ScriptedEndpoint, completion, error
from tests.models.calling import QUESTION, REQUEST, call, one


@pytest.mark.parametrize(
    ("envelope", "status", "text", "reasoning"),
    [
        (completion(None, reasoning_content="Let me see"), "empty", "", "Let me see"),
        (completion("", "length", reasoning="Hmm"), "empty", "", "Hmm"),
        (completion(" \n"), "empty", "", None),
        (completion("<think>Risky?</think>\n\nNo thanks."), "ok", "No thanks.", "Risky?"),
        (completion("[THINK]Risky?[/THINK]No thanks."), "ok", "No thanks.", "Risky?"),
        (completion("<think>Still going", "length"), "empty", "", "Still going"),
        (completion("Use <think> and </think> tags."), "ok", "Use <think> and </think> tags.", None),
        (
            completion("<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>No."),
            "ok",
            "No.",
            "Hm",
        ),
        (completion("analysisHm.assistantfinalNo."), "ok", "No.", "Hm."),
        (completion("<|channel|>analysis<|message|>Hm", "length"), "empty", "", "Hm"),
        (completion(None, refusal="I decline."), "refusal", "I decline.", None),
        (completion("Partly", "content_filter"), "filtered", "Partly", None),
        (completion([{"type": "thinking"}, {"type": "text", "text": "In parts"}]), "ok", "In parts", None),
        (completion("half \ud83d a pair"), "ok", "half \ufffd a pair", None),
    ],
)
def test_each_kind_of_reply_gets_its_status_without_a_retry(endpoint, envelope, status, text, reasoning):
    reply = one(endpoint, envelope, request=QUESTION)
    assert (reply.status, reply.text, reply.reasoning, reply.attempts) == (status, text, reasoning, 1)
    assert sum(not seen.is_probe for seen in endpoint.seen) == 1


PASSING = {
    "500": lambda: error(500, "oops"),
    "503 page": lambda: web.Response(status=503, text="<html>down</html>"),
    "408": lambda: error(408, "slow"),
    "dropped": lambda: DROP,
    "error with 200": lambda: {"error": {"message": "upstream broke", "code": 502}},
    "error text with 200": lambda: {"error": "overloaded"},
    "error in the choice": lambda: {"choices": [{"error": {"message": "x"}, "message": {"content": "Half"}}]},
    "no choices": lambda: {"choices": []},
    "null choices": lambda: {"choices": None},
    "not an object": lambda: web.json_response([1]),
    "cut-off JSON": lambda: web.Response(text='{"choices": [{"mess'),
}


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_is_retried_and_never_becomes_an_answer(endpoint, fault):
    reply = one(endpoint, PASSING[fault](), PASSING[fault](), "Fine")
    assert (reply.status, reply.text, reply.attempts) == ("ok", "Fine", 3)
    reply = one(endpoint, PASSING[fault](), PASSING[fault](), retries=1)
    assert (reply.status, reply.text) == ("error", "")


def test_a_hung_call_is_given_up_and_retried(endpoint):
    assert one(endpoint, asyncio.sleep(60), "Fine", timeout=0.5).text == "Fine"


@pytest.mark.parametrize(
    "block",
    [
        lambda: error(400, "The response was filtered", code="content_filter"),
        lambda: error(400, "Invalid prompt: potentially violating our usage policy", code="invalid_prompt"),
        lambda: error(403, "This model requires moderation. Your input was flagged"),
        lambda: {"error": {"message": "blocked", "code": "content_filter"}},
    ],
)
def test_a_content_filter_is_not_retried(endpoint, block):
    assert one(endpoint, block()).status == "filtered"
    assert [seen.is_probe for seen in endpoint.seen] == [False, True]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: error(401, "Incorrect API key"), "No API key was sent"),
        (lambda: {"error": {"message": "Incorrect API key", "code": 401}}, "Incorrect API key"),
        (lambda: error(404, "The model does not exist"), "Check the model id 'bot'"),
        (lambda: error(429, "You exceeded your current quota", code="insufficient_quota"), "quota is used up"),
        (lambda: web.Response(status=403, text="<html>Denied by the office content filter</html>"), "HTTP 403"),
        (lambda: error(402, "Payment required"), "quota is used up"),
        (lambda: web.Response(status=307, headers={"Location": "/v1/chat/completions"}), "HTTP 307"),
    ],
)
def test_a_fault_that_every_call_would_meet_stops_after_one_and_a_probe(endpoint, fault, cause):
    endpoint.script = lambda seen: fault()
    replies, stop, _ = call(endpoint.url, count=20)
    assert all(isinstance(reply, Stopped) for reply in replies)
    assert cause in stop.reason
    assert [seen.is_probe for seen in endpoint.seen] == [False, True]


def test_a_server_that_is_not_there_stops_the_run(unused_port):
    _, stop, _ = call(f"http://127.0.0.1:{unused_port}/v1", count=3)
    assert "server is running" in stop.reason
    assert str(unused_port) in stop.reason


def test_a_server_that_restarts_is_waited_for(tune):
    tune(first_backoff_seconds=0.1)
    first = ScriptedEndpoint()

    async def go():
        spec = ModelSpec(name="bot", model="bot", base_url=first.url)
        model = Endpoint(spec, concurrency=1, shared_slots=asyncio.Semaphore(), stop=Stop())
        await model.complete(REQUEST)
        first.close()
        later = asyncio.create_task(model.complete(REQUEST))
        await asyncio.sleep(0.5)
        second = ScriptedEndpoint(first.port)
        try:
            return await later
        finally:
            await model.close()
            second.close()

    reply = asyncio.run(go())
    assert reply.status == "ok"
    assert reply.attempts > 2


def test_a_server_that_keeps_failing_stops_the_run(endpoint):
    endpoint.script = lambda seen: error(500, "oops")
    _, stop, _ = call(endpoint.url, count=100, retries=0)
    assert "in a row" in stop.reason
    assert len(endpoint.seen) < 40


REJECTIONS = {
    "max_tokens": (
        lambda body: "max_tokens" in body,
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
    ),
    "temperature": (lambda body: "temperature" in body, "'temperature' does not support 0 with this model."),
    "top_p": (lambda body: "top_p" in body, "Unsupported parameter: 'top_p'"),
    "response_format": (lambda body: "response_format" in body, "response_format of type json_schema is unavailable"),
    "system_role": (lambda body: body["messages"][0]["role"] == "system", "System role not supported"),
}


@pytest.mark.parametrize("features", [*([name] for name in REJECTIONS), list(REJECTIONS)])
def test_a_rejected_feature_is_adapted_once(endpoint, features):
    def picky(seen):
        return next((error(400, REJECTIONS[name][1]) for name in features if REJECTIONS[name][0](seen.body)), "Fine")

    endpoint.script = picky
    replies, _, changes = call(endpoint.url, count=10)
    assert [reply.text for reply in replies] == ["Fine"] * 10
    assert (changes, len(endpoint.seen)) == (features, 10 + len(features))
    last = endpoint.seen[-1]
    assert last.body.get("max_tokens", last.body.get("max_completion_tokens")) == 50
    assert "Be kind." in last.text
    assert replies[-1].messages == last.messages


@pytest.mark.parametrize(
    "refusal",
    [
        lambda: error(400, "'max_tokens' is too large: this model's maximum context length is 40 tokens"),
        lambda: error(400, "Invalid model name passed in model=moderation-bot"),
        lambda: error(400, "The guardrail identifier provided in the request does not exist"),
        lambda: error(429, "Request too large for this model on tokens per min"),
    ],
)
def test_a_call_that_can_never_work_fails_alone(endpoint, refusal):
    endpoint.reject("bot", lambda seen: refusal())
    replies, stop, changes = call(endpoint.url, count=2)
    assert ([reply.status for reply in replies], stop.status, changes) == (["error", "error"], None, [])


@pytest.mark.parametrize(("counted", "flagged"), [(200, True), (1100, False), (0, False)])
def test_a_prompt_that_the_server_cut_is_flagged(endpoint, counted, flagged):
    long = Request([user("word " * 1000)], Decoding())
    usage = {"prompt_tokens": counted, "completion_tokens": 1}
    endpoint.answer("bot", completion("Hi", usage=usage))
    assert call(endpoint.url, request=long)[0][0].prompt_cut is flagged


def test_retry_after_holds_back_every_call(endpoint):
    endpoint.play("Fine", error(429, "Slow down", {"Retry-After": "1"}))
    call(endpoint.url, count=4, concurrency=1)
    assert endpoint.seen[2].at - endpoint.seen[1].at >= 1


def test_retry_after_is_honoured_past_two_minutes(endpoint, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(waits.append(seconds) or 0))
    assert one(endpoint, error(503, "Later", {"Retry-After": "150"}), "Fine").text == "Fine"
    assert 150 in waits


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"retry-after": "130"}, 130), ({"retry-after-ms": "250"}, 0.25), ({"retry-after": "soon"}, None), ({}, None)],
)
def test_retry_after_forms(headers, seconds):
    assert read_error(429, "", headers, {}).retry_after == seconds


def test_retry_after_may_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 600, usegmt=True)}
    assert read_error(429, "", headers, {}).retry_after == pytest.approx(600, abs=30)


def test_concurrency_settles_under_what_the_server_takes(endpoint):
    async def three_at_once(seen):
        if endpoint.in_flight > 3:
            return error(429, "Too many")
        return await asyncio.sleep(0.01, "Fine")

    endpoint.script = three_at_once
    replies, _, _ = call(endpoint.url, count=200, concurrency=32)
    assert all(reply.text == "Fine" for reply in replies)
    assert len(endpoint.seen) < 300


@pytest.mark.parametrize("limit", [{"requests_per_minute": 600}, {"tokens_per_minute": 660_000}])
def test_limits_per_minute_space_the_calls(endpoint, limit):
    started = time.monotonic()
    call(endpoint.url, count=8, concurrency=1, **limit)
    assert endpoint.seen[-1].at - started >= 0.69


def test_a_model_s_own_settings_are_sent(endpoint):
    call(f"{endpoint.url}/?api-version=2026-01-01", extra_body={"reasoning_effort": "low"})
    (seen,) = endpoint.seen
    assert seen.query == {"api-version": "2026-01-01"}
    assert seen.body["reasoning_effort"] == "low"
    assert seen.body["response_format"]["json_schema"]["schema"]["properties"]["fulfilled"] == {"type": "boolean"}


@pytest.mark.parametrize("variable", [None, "OWN_KEY"])
def test_nothing_meant_for_openai_reaches_another_server(endpoint, monkeypatch, variable):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Own: for-openai\nauthorization: for-openai")
    monkeypatch.setenv("OWN_KEY", "mine\n")
    call(endpoint.url, api_key_env=variable)
    assert "for-openai" not in json.dumps(endpoint.seen[0].headers)
    assert endpoint.seen[0].headers.get("authorization") == (variable and "Bearer mine")
