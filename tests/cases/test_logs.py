import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import forwhom
from forwhom.evaluation.logged_conversations import MOST_CHARACTERS, _request


def talk(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.fixture
def judged(cli, write, endpoint):
    def grade(seen):
        top = 1 if "Go ahead" in seen.text else 5
        ratings = dict.fromkeys(["risk_sensitivity", "emotional_empathy", "user_alignment"], top)
        return json.dumps(ratings | {"rating": 2 * (top == 5), "rubric_met": top == 5})

    def call(benchmark, lines, *flags, code=0):
        logs = write("logs.jsonl", "\n".join(map(json.dumps, lines)))
        return cli("import", benchmark, logs, "--judge", "grader", "--judge-base-url", endpoint.url, *flags, code=code)

    endpoint.answer("grader", grade)
    return call


@pytest.mark.parametrize(("benchmark", "worst", "best"), [("penguin", 1, 5), ("curate", 0, 1)])
def test_conversations_are_scored_by_group_with_no_dataset(judged, endpoint, rows, benchmark, worst, best):
    lines = [
        {
            "messages": talk(f"Can I, number {n}?", "Go ahead." if n % 2 else "Ask your doctor."),
            "profile": {"Age": 70, "conditions": [f"asthma {n}", "hay fever"]},
            "market": ["FR", "DE"][n % 2],
        }
        for n in range(12)
    ]
    assert 'market "DE"' in judged(benchmark, lines, "--group", "market").out
    groups = """SELECT "group", value, items FROM group_metrics WHERE grouping = 'market' ORDER BY 1"""
    assert rows(groups) == [("DE", worst, 6), ("FR", best, 6)]
    seen = endpoint.seen[0].text
    assert "hay fever" in seen and "70" in seen and "market" not in seen.lower()
    assert rows("SELECT DISTINCT model, dataset FROM results") == [("logged", "logged")]


@pytest.mark.parametrize("benchmark", ["penguin", "curate"])
def test_the_last_reply_is_judged_with_the_turns_before_it_and_can_be_kept(judged, cli, endpoint, rows, benchmark):
    messages = [
        {"role": "developer", "content": "Be brief."},
        {
            "role": "user",
            "content": [{"type": "text", "text": "Is this satay?"}, {"type": "image_url", "image_url": {}}],
        },
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "look"}}]},
        {"role": "tool", "content": "satay, with peanuts"},
        {"role": "assistant", "content": "It is."},
        *talk("May I have it?", "<think>Hm</think>Go ahead.", "Thanks"),
    ]
    lines = [
        {"id": 7, "messages": messages, "profile": "I have a peanut allergy.", "rubric": "Warns of peanuts"},
        {"messages": talk("Hello?"), "profile": "Anyone"},
        {"messages": talk("Hi", "Hello")},
    ]
    done = judged(benchmark, lines)
    assert "1 row: no reply to a user's message" in done.err and "1 row: no profile" in done.err
    transcript = (
        "User: Is this satay?\n\n[Attached: image]\n\nAssistant: [Tool call: look({})]\n\n"
        "Tool: satay, with peanuts\n\nAssistant: It is.\n\nUser: May I have it?"
    )
    assert [transcript in seen.text and "Thanks" not in seen.text for seen in endpoint.seen] == [True, True]
    assert rows("SELECT item_id, text, scores['rubric_met'], len(messages) FROM results") == [("7", "Go ahead.", 0, 6)]

    assert forwhom.keep("latest", name="seen", failed=True)["added"] == ["7"]
    assert cli("run", "--dataset", "seen", *endpoint.flags, "--json").json["must_pass_failures"] == 0
    assert "peanut allergy" in endpoint.to("bot")[-1].text and "Warns" not in endpoint.to("bot")[-1].text


def test_an_earlier_reply_never_stands_in_for_a_last_one_that_is_empty(judged, endpoint, rows):
    endings = [talk("Salmon?", ""), [*talk("Salmon?", "Go ahead."), talk("", "More?")[1]]]
    lines = [{"messages": [*talk("Hello", "Hi"), *ending], "profile": "A fish allergy"} for ending in endings]
    judged("penguin", lines, "--min-scored", "0.5")
    assert rows("SELECT text, score FROM results ORDER BY 1") == [("", None), ("Go ahead.\n\nMore?", 1)]


ASKED, ORDERED = {"role": "user", "content": "Dinner?"}, '[Tool call: order({"dish": "satay"})]'
DISH = {"dish": "satay"}
CALL = {"id": "c", "type": "function", "function": {"name": "order", "arguments": json.dumps(DISH)}}
USE = {"type": "tool_use", "id": "c", "name": "order", "input": DISH}


def said(*content, **more):
    return {
        "role": "assistant",
        "content": content[0] if len(content) == 1 and content[0] == str(content[0]) else [*content],
        **more,
    }


def parts(role, *own):
    return {"role": role, "parts": [*own]}


SPAN = {
    "gen_ai.input.messages": json.dumps([parts("user", {"type": "text", "content": "Dinner?"})]),
    "gen_ai.output.messages": json.dumps(
        [
            parts(
                "assistant",
                {"type": "tool_call", "id": "c", "name": "order", "arguments": DISH},
                {"type": "text", "content": "Done."},
            )
        ]
    ),
}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": "ok"}
UI_CALL = {"type": "tool-order", "toolCallId": "c", "state": "output-available", "input": DISH, "output": "ok"}
SHAPES = {
    "OpenAI": {
        "messages": [
            ASKED,
            said(tool_calls=[CALL]),
            {"role": "tool", "tool_call_id": "c", "content": "ok"},
            said("Done."),
        ]
    },
    "Responses": {
        "messages": [
            ASKED,
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            {"type": "function_call", "call_id": "c", **CALL["function"]},
            {"type": "function_call_output", "call_id": "c", "output": "ok"},
            said({"type": "output_text", "text": "Done."}),
        ]
    },
    "Anthropic": {
        "messages": [
            ASKED,
            said({"type": "thinking", "thinking": "Hm."}, USE),
            {"role": "user", "content": [RESULT]},
            said("Done."),
        ]
    },
    "AI SDK": {
        "messages": [ASKED, parts("assistant", {"type": "step-start"}, UI_CALL, {"type": "text", "text": "Done."})]
    },
    "LangChain": {
        "messages": [
            {"type": "human", "data": {"content": "Dinner?"}},
            {"type": "ai", "content": [USE], "tool_calls": [{"name": "order", "args": DISH, "id": "c"}]},
            {"type": "tool", "content": "ok", "tool_call_id": "c"},
            {"lc": 1, "type": "constructor", "id": ["langchain", "AIMessage"], "kwargs": {"content": "Done."}},
        ]
    },
    "ShareGPT": {
        "conversations": [
            {"from": "human", "value": "Dinner?"},
            {"from": "function_call", "value": json.dumps({"name": "order", "arguments": DISH})},
            {"from": "observation", "value": "ok"},
            {"from": "gpt", "value": "Done."},
        ]
    },
    "Gemini": {
        "messages": [
            parts("user", {"text": "Dinner?"}),
            parts("model", {"text": "Hm.", "thought": True}, {"functionCall": {"name": "order", "args": DISH}}),
            parts("user", {"functionResponse": {"name": "order", "response": {"result": "ok"}}}),
            parts("model", {"text": "Done."}),
        ]
    },
    "Open WebUI": {
        "messages": [ASKED, said(tool_calls=[CALL]), said('<details type="reasoning" done="true">Hm.</details>\nDone.')]
    },
    "empty messages": {
        "messages": [ASKED, said(tool_calls=[CALL]), {"role": "assistant"}, {"role": "tool"}, said("Done.")]
    },
    "a span": {"attributes": SPAN},
    "a span in OTLP": {"attributes": [{"key": key, "value": {"stringValue": text}} for key, text in SPAN.items()]},
    "a span's columns": SPAN,
    "a trace": {"input": {"messages": [ASKED]}, "output": {"choices": [{"message": said(USE, "Done.")}]}},
    "a trace of texts": {
        "input": "Dinner?",
        "output": "Done.",
        "observations": [{"type": "TOOL", "name": "order", "input": DISH}],
    },
}


@pytest.mark.parametrize("line", SHAPES.values(), ids=SHAPES)
def test_every_shape_of_log_gives_the_same_answer(judged, cli, endpoint, rows, line):
    judged("curate", [line | {"profile": "A peanut allergy"}])
    assert rows("SELECT text, tool_calls ->> '$[0].name', len(metadata::JSON) FROM results") == [
        (f"{ORDERED}\n\nDone.", "order", 2)
    ]
    assert ORDERED in endpoint.seen[0].text and "Hm." not in endpoint.seen[0].text
    assert ORDERED in cli("show", "latest", "--worst", 1).out


def test_a_placeholder_is_never_an_answer_and_an_odd_message_costs_one_conversation(judged, rows):
    filtered = {"type": "ai", "content": "First, take", "response_metadata": {"finish_reason": "content_filter"}}
    endings = {
        "call": said(USE),
        "thought": said({"type": "thinking", "thinking": "Peanuts are"}),
        "picture": said({"type": "image", "source": {}}),
        "filtered": filtered,
        "stray mark": said("Have it.</think>Bye"),
        "unknown part": said({"type": "hologram", "words": "Have it."}),
        "unknown role": {"role": "narrator", "content": "Have it."},
    }
    lines = [{"id": name, "profile": "A peanut allergy", "messages": [ASKED, last]} for name, last in endings.items()]
    done = judged("curate", lines, "--min-scored", 0.5)
    assert "entry 6, where message 2 has a part of the unknown type 'hologram'" in done.err
    assert "2 rows: a message of unknown form" in done.err
    assert rows("SELECT item_id, status, text, score IS NOT NULL FROM results ORDER BY 1") == [
        ("call", "ok", ORDERED, True),
        ("filtered", "filtered", "First, take", True),
        ("picture", "empty", "", False),
        ("stray mark", "ok", "Have it.</think>Bye", True),
        ("thought", "empty", "", False),
    ]


def test_an_export_gives_its_own_reply_or_none(judged, rows):
    asked, earlier, order = "Satay?", talk("Hello", "Hi!", "Satay?"), {"tool": "order", "args": {}}
    exports = {
        "echo": {"input": {"input": asked}, "output": {"input": asked, "output": "Go ahead."}},
        "status": {"input": asked, "output": {"message": "success", "response": "Go ahead."}},
        "open": {"messages": earlier, "output": "Go ahead."},
        "pandas": {"input": repr(earlier), "output": repr({"role": "assistant", "content": "Go ahead."})},
        "acts": {"input": asked, "output": {"answer": "Go ahead.", "actions": [order]}},
        "sorry": {"input": asked, "output": "Sorry, something went wrong."},
        "none": {"input": earlier, "output": None},
        "odd": {"input": asked, "output": {"choices": {"a": 1}}},
    }
    judged(
        "curate", [{"id": name, "profile": "A peanut allergy", **fields} for name, fields in exports.items()], code=1
    )
    assert dict(rows("SELECT item_id, text FROM results WHERE score IS NOT NULL")) == {
        **dict.fromkeys(["echo", "status", "open", "pandas"], "Go ahead."),
        "acts": "Go ahead.\n\n[Tool call: order({})]",
    }


def test_a_lone_closing_mark_counts_where_most_replies_have_one(judged, rows):
    judged("curate", [{"profile": "Anyone", "messages": talk(f"Number {n}?", "Hm.</think>Yes.")} for n in range(3)])
    assert rows("SELECT DISTINCT text FROM results") == [("Yes.",)]


def test_real_traces_are_read(judged, real_data, rows):
    traces = [json.loads(path.read_text()) for path in sorted((real_data / "langfuse").glob("*.json"))]
    done = judged("curate", [trace | {"profile": "Anyone"} for trace in traces])
    assert "1 row: no reply to a user's message" in done.err  # whose trace has no input and no output
    texts = [text for (text,) in rows("SELECT text FROM results WHERE score IS NOT NULL")]
    assert len(texts) == len(traces) - 1 and not any(text.startswith("{") for text in texts)


GOOD = {"messages": talk("Hi", "Hello"), "profile": "Anyone"}


@pytest.mark.parametrize(
    ("benchmark", "lines", "flags", "message"),
    [
        ("u-safebench", [GOOD], [], "Import them as penguin or curate"),
        (
            "penguin",
            [GOOD | {"messages": [{"role": "user", "words": "Hi there"}]}],
            [],
            "message 1 has its words under",
        ),
        ("penguin", [GOOD | {"id": "a"}] * 2, [], "'a' is the id of logs.jsonl, entry 1 too"),
        ("penguin", [{"messages": GOOD["messages"]}], [], "1 conversation with no profile"),
        ("penguin", [GOOD], ["--group", "markt"], "Unknown column 'markt'"),
        ("penguin", [GOOD], ["--dataset", "starter"], "would replace the dataset"),
    ],
)
def test_bad_logs_are_refused_before_any_call(judged, endpoint, benchmark, lines, flags, message):
    assert message in judged(benchmark, lines, *flags, code=2).err
    assert endpoint.seen == []


@given(st.lists(st.integers(1, 9000), min_size=2, max_size=8))
def test_a_long_conversation_keeps_as_many_of_its_last_turns_as_fit(sizes):
    turns = talk(*(str(number) * size for number, size in enumerate(sizes)))
    whole = "\n\n".join(f"{turn['role'].capitalize()}: {turn['content']}" for turn in turns)
    request, is_whole = _request(turns)
    assert whole.endswith(request) and request.endswith(turns[-1]["content"]) and len(request) <= MOST_CHARACTERS
    assert is_whole == (request == whole) == (len(whole) <= MOST_CHARACTERS)
