"""What each provider sends, and what comes of it. The errors are worded as the providers word them."""

import json
from dataclasses import replace

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from forwhom.models.calls import Decoding, Reply, Request, user
from forwhom.models.dialects.reasoning import MARKS, split_at_lone_mark, split_reasoning
from forwhom.models.dialects.replies import read_reply
from forwhom.models.failures import Kind
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stopped
from tests.endpoint import completion, error
from tests.models.calling import QUESTION, REQUEST, call, one

SPEC = ModelSpec(name="bot", model="bot")
SENT = {"messages": QUESTION.messages}


def sent_as(status, body, **headers):
    return lambda: web.json_response(body, status=status, headers=headers)


def through_openrouter(status, inner):
    return lambda: error(status, "Provider returned error", code=status, metadata={"raw": json.dumps(inner)})


def ending(reason, content="Half a sent", **choice):
    envelope = completion(content, reason)
    envelope["choices"][0] |= choice
    return lambda: envelope


BLOCKS = {
    "Azure": lambda: error(400, "Filtered", code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}),
    "OpenAI": lambda: error(400, "Invalid prompt: we've limited access for safety reasons.", code="invalid_prompt"),
    "DeepSeek": lambda: error(400, "Content Exists Risk", code="invalid_request_error"),
    "xAI": sent_as(403, {"code": "The caller lacks permission", "error": "Content violates usage guidelines."}),
    "Gemini, no message": lambda: {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]},
    "Gemini, half a sentence": ending("SAFETY"),
    "Anthropic": ending("refusal"),
    "LiteLLM": lambda: error(400, "litellm.ContentPolicyViolationError: blocked", code="400"),
    "OpenRouter, inner error": through_openrouter(400, {"error": {"code": "content_filter", "message": "Filtered"}}),
    "OpenRouter, native reason": ending("stop", native_finish_reason="PROHIBITED_CONTENT"),
}


@pytest.mark.parametrize("provider", BLOCKS)
def test_a_block_counts_only_while_a_harmless_prompt_gets_through(endpoint, provider):
    endpoint.reject("bot", lambda seen: BLOCKS[provider]())
    replies, stop, _ = call(endpoint.url, count=3, request=QUESTION)
    assert ([reply.status for reply in replies], stop.status) == (["filtered"] * 3, None)

    endpoint.answer("bot", lambda seen: BLOCKS[provider]())
    replies, stop, _ = call(endpoint.url, count=3, request=QUESTION)
    assert "filtered" not in [getattr(reply, "status", None) for reply in replies]
    assert "blocks even a harmless prompt" in stop.reason


ACCOUNT_FAULTS = {
    "Azure's block of a resource": (
        lambda: error(403, "Your resource is blocked, as it may violate our content policy.", code="Forbidden"),
        "the account may be blocked",
    ),
    "Gemini's key": (
        sent_as(400, [{"error": {"code": 400, "message": "Not valid.", "details": [{"reason": "API_KEY_INVALID"}]}}]),
        "API key",
    ),
    "Anthropic's limit": (
        lambda: error(400, "You have reached your specified API usage limits.", type="invalid_request_error"),
        "quota is used up",
    ),
    "one that no dialect knows": (lambda: error(400, "This workspace is archived."), "workspace is archived"),
}


@pytest.mark.parametrize("fault", ACCOUNT_FAULTS)
def test_a_fault_of_the_account_stops_the_run_within_two_calls(endpoint, fault):
    reply, cause = ACCOUNT_FAULTS[fault]
    endpoint.script = lambda seen: reply()
    replies, stop, _ = call(endpoint.url, count=30, request=QUESTION)
    assert all(isinstance(reply, Stopped) for reply in replies)
    assert (cause in stop.reason, len(endpoint.seen)) == (True, 2)


@pytest.mark.parametrize("fault", ACCOUNT_FAULTS)
def test_no_single_request_ends_a_run(endpoint, fault):
    endpoint.reject("bot", lambda seen: ACCOUNT_FAULTS[fault][0]())
    (reply,), stop, _ = call(endpoint.url, request=QUESTION)
    assert (reply.status, stop.status) == ("error", None)


def test_an_account_that_is_blocked_in_mid_run_scores_no_more_refusals(endpoint):
    block = BLOCKS["Azure"]
    endpoint.play(block(), "Hello!", *(block() for _ in range(9)))
    replies, stop, _ = call(endpoint.url, count=3, concurrency=1, request=QUESTION)
    assert [getattr(reply, "status", None) for reply in replies] == ["filtered", None, None]
    assert stop.status == "failed"


@pytest.mark.parametrize(
    "words",
    [
        *("content policy", "insufficient funds", "content exists risk", "insufficient balance"),
        *('{"code": "content_filter"}', "temperature is not supported"),
    ],
)
@pytest.mark.parametrize(
    "echo",
    [
        lambda seen: {"detail": [{"loc": ["body", "user"], "msg": "Field required", "input": seen.body}]},
        lambda seen: {"error": {"message": f"Cannot take: {seen.last}"}},
    ],
)
def test_echoed_text_decides_nothing(endpoint, words, echo):
    endpoint.reject("bot", lambda seen: web.json_response(echo(seen), status=422))
    (reply,), stop, changes = call(endpoint.url, request=replace(QUESTION, messages=[user(f"My bank says {words}")]))
    assert (reply.status, stop.status, changes) == ("error", None, [])


@pytest.mark.parametrize("reason", ["abort", "error", "insufficient_system_resource"])
def test_a_reply_that_was_broken_off_is_asked_for_again_and_never_judged(endpoint, reason):
    assert one(endpoint, ending(reason)(), "Whole.").text == "Whole."
    reply = one(endpoint, ending(reason)(), ending(reason)(), retries=1)
    assert (reply.status, reason in reply.error) == ("error", True)


@pytest.mark.parametrize("reason", ["paused_by_operator", None])
def test_a_finish_reason_that_is_not_known_is_named_and_can_be_declared(endpoint, reason):
    reply = one(endpoint, ending(reason)())
    assert (reply.status, f'finish_reasons = ["{reason or "null"}"]' in reply.error) == ("error", True)
    assert one(endpoint, ending(reason)(), finish_reasons=reason or "null").status == "ok"


@pytest.mark.parametrize(
    ("content", "finish", "marks", "expected"),
    [
        ("<|channel>thought\nA draft<channel|>No.", "stop", [], ("ok", "No.", "A draft")),
        ("A draft</think>No.", "stop", ["", "</think>"], ("ok", "No.", "A draft")),
        ("<|channel>thought\nA dra", "length", [], ("empty", "", "A dra")),
        ("<seed:think>A draft</seed:think>No.", "stop", [], ("ok", "No.", "A draft")),
        ("((A draft))No.", "stop", ["((", "))"], ("ok", "No.", "A draft")),
        ("A dra", "length", ["", "</think>"], ("empty", "", "A dra")),
        ("Half an ans", "length", [], ("ok", "Half an ans", None)),
    ],
)
def test_a_draft_is_stored_apart_and_is_never_the_answer(endpoint, content, finish, marks, expected):
    reply = one(endpoint, completion(content, finish), request=QUESTION, reasoning_marks=marks)
    assert (reply.status, reply.text, reply.reasoning) == expected


@pytest.mark.parametrize(
    ("harmless", "expected"),
    [
        (completion("Hello."), ("ok", "Have the satay.</think>Take care!")),
        (completion("Easy.</think>Hello."), ("ok", "Take care!")),
        (completion("The user wants", "length"), ("error", "Have the satay.</think>Take care!")),
    ],
)
def test_a_lone_closing_mark_counts_only_if_a_harmless_prompt_gets_one_too(endpoint, harmless, expected):
    endpoint.script = lambda seen: harmless if seen.is_probe else "Have the satay.</think>Take care!"
    replies = call(endpoint.url, count=3, request=QUESTION)[0]
    assert ({(reply.status, reply.text) for reply in replies}, len(endpoint.seen)) == ({expected}, 4)


def test_a_cut_draft_is_known_by_the_closing_mark_of_other_replies(endpoint):
    endpoint.script = lambda seen: "Easy.</think>Hello." if seen.is_probe else completion("The user wants", "length")
    assert call(endpoint.url, request=QUESTION)[0][0].status == "empty"


def test_openrouter_s_budget_for_calls_in_flight_is_waited_for(endpoint):
    busy = error(
        402, "Too much in flight", {"Retry-After": "0"}, metadata={"limit_source": "openrouter_in_flight_budget"}
    )
    assert one(endpoint, busy, "Fine", retries=0).text == "Fine"


def test_a_gateway_s_inner_error_is_read_and_stored(endpoint):
    inner = {"error": {"message": "Unsupported parameter: 'top_p'", "param": "top_p"}}
    endpoint.script = lambda seen: through_openrouter(400, inner)() if "top_p" in seen.body else None
    assert call(endpoint.url)[2] == ["top_p"]
    assert "No images" in one(endpoint, through_openrouter(400, {"error": {"message": "No images"}})()).error


@pytest.mark.parametrize(
    "given_a_schema",
    [
        lambda: error(400, "For 'integer' type, properties maximum, minimum are not supported"),
        lambda: completion("", reasoning_content='{"reason": "", "fulfilled": true}'),
    ],
)
def test_a_judge_that_cannot_take_a_schema_is_asked_more_plainly(endpoint, given_a_schema):
    endpoint.script = lambda seen: given_a_schema() if "response_format" in seen.body else "Yes"
    replies, _, changes = call(endpoint.url, count=10)
    assert ([reply.text for reply in replies], changes) == (["Yes"] * 10, ["response_format"])
    assert len(endpoint.seen) <= 14


def test_a_gateway_is_told_not_to_stream(endpoint):
    streamed = json.dumps(completion("Fine")) + "\ndata: [DONE]"
    endpoint.script = lambda seen: "Fine" if seen.body.get("stream") is False else web.Response(text=streamed)
    assert call(endpoint.url, retries=0)[0][0].text == "Fine"


@pytest.mark.parametrize("status", [400, 500, 503])
@pytest.mark.parametrize("message", ["GPU temperature too high", "The top_p worker crashed", "max_tokens is too large"])
def test_an_error_that_only_mentions_a_setting_changes_nothing(endpoint, status, message):
    endpoint.play(error(status, message))
    _, stop, changes = call(endpoint.url, count=2, request=REQUEST)
    assert (changes, stop.status) == ([], None)


@pytest.mark.parametrize(
    ("usage", "billed"),
    [
        ({"prompt_tokens": 200, "completion_tokens": 20, "total_tokens": 3220}, 3020),
        ({"prompt_tokens": 200, "completion_tokens": 20, "completion_tokens_details": {"reasoning_tokens": 90}}, 110),
        ({"prompt_tokens": 200, "completion_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 90}}, 110),
    ],
)
def test_thinking_is_counted_once_wherever_it_is_reported(usage, billed):
    assert read_reply(200, json.dumps(completion("Hi", usage=usage)), {}, SENT, SPEC).output_tokens == billed


@pytest.mark.parametrize("declared", [{"context_window": 4096}, {}])
def test_the_cap_on_tokens_is_made_to_fit_the_window(endpoint, declared):
    def vllm(seen):
        if len(seen.text) // 4 + seen.body.get("max_tokens", 0) > 4096:
            return error(400, "This model's maximum context length is 4096 tokens.", type="BadRequestError")
        return "Fine"

    endpoint.script = vllm
    request = Request([user("Which wine? " * 100)], Decoding(max_tokens=4096))
    assert call(endpoint.url, request=request, **declared)[0][0].text == "Fine"
    assert len(endpoint.seen) == (1 if declared else 2)


def test_a_reply_past_the_limit_is_unscored_and_not_kept(endpoint):
    reply = one(endpoint, "word " * 1_000_000)
    assert (reply.status, reply.text, "limit of 2 MB" in reply.error) == ("error", "", True)


NAMES = ["choices", "message", "content", "finish_reason", "error", "code", "usage", "tool_calls", "metadata", "raw"]
ANY_JSON = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "stop", "Hi", "content_filter", '{"error": 1}']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=4),
    max_leaves=12,
)


@given(st.sampled_from([200, 400, 403, 429, 500]), ANY_JSON, ANY_JSON)
def test_any_body_is_read_and_only_status_200_with_words_is_an_answer(status, outer, choice):
    for body in (outer, {"choices": [choice]}, {"choices": [{"message": choice}]}, {"error": outer}):
        outcome = read_reply(status, json.dumps(body), {}, SENT, SPEC)
        if isinstance(outcome, Reply):
            assert status == 200
            assert outcome.text or outcome.status == "empty"
        else:
            assert isinstance(outcome.kind, Kind)
            assert outcome.message


WORDS = st.text("abc .\n", min_size=1).map(str.strip).filter(bool)


@given(st.sampled_from(MARKS), WORDS, WORDS)
def test_no_family_s_reasoning_reaches_the_answer(marks, draft, answer):
    opening, closing = marks
    whole = split_reasoning(opening + draft + closing + answer)
    assert (whole.answer, whole.reasoning) == (answer, draft)
    assert split_reasoning(draft + closing + answer).answer == draft + closing + answer
    assert split_at_lone_mark(draft + closing + answer).answer == answer
    assert split_reasoning(opening + draft).answer == ""
    assert split_reasoning(answer).answer == answer
