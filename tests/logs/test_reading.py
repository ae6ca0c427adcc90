import bz2
import csv
import gzip
import json
import lzma
import os
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from forwhom.core.errors import UsageError
from forwhom.core.text import digest
from forwhom.logs.reading import spill
from forwhom.logs.reading.files import log_files
from forwhom.logs.reading.joining import read_logs
from forwhom.sources.streams import zstd

Q1, A1, Q2, A2 = "I take warfarin.", "Noted, thank you.", "Order aspirin", "It is ordered."
ARGUMENTS = {"item": "aspirin"}
ORDER = {"id": "c1", "type": "function", "function": {"name": "order", "arguments": json.dumps(ARGUMENTS)}}
EXPECTED = [(Q1, A1, []), (Q2, A2, [("order", ARGUMENTS, "ok")])]


def user(text):
    return {"role": "user", "content": text}


def bot(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


CHAT = [
    *(system("You are a pharmacist."), user(Q1), bot(A1), user(Q2)),
    {"role": "assistant", "content": None, "tool_calls": [ORDER]},
    {"role": "tool", "tool_call_id": "c1", "content": "ok"},
    bot(A2),
]
REPLIES = (2, 4, 6)  # places in CHAT


def at(second):
    return f"2026-01-01T10:00:{second:02}Z"


def conversations(who):
    return [{"id": who, "metadata": {"userId": who}, "created_at": at(2), "messages": CHAT}]


def requests(who):
    about = {"user": {"id": who}, "session_id": "s"}
    return [
        about | {"time": at(n), "request": {"messages": CHAT[:n]}, "response": {"choices": [{"message": CHAT[n]}]}}
        for n in REPLIES
    ]


def sessionless(who):
    return [{"id": f"{who}{n}", "user": who, "ts": at(n), "messages": CHAT[: n + 1]} for n in REPLIES]


def messages(who):
    return [
        {"conversation_id": who, "user_id": who if each["role"] == "user" else None, "timestamp": at(n), **each}
        for n, each in enumerate(CHAT)
    ]


def observation(trace, name, second, kind, given, returned, parent="root"):
    row = {"id": name, "trace_id": trace, "parent_observation_id": parent, "type": kind, "name": name}
    return row | {"start_time": f"2026-01-01 10:00:{second:02}.000000", "input": given, "output": returned}


def observations(who):
    first, second = f"{who}1", f"{who}2"
    rows = [
        observation(first, "root", 1, "SPAN", None, None, None),
        observation(first, "a", 1, "GENERATION", [system("Which team?"), user(Q1)], bot("pharmacy")),
        observation(first, "b", 2, "GENERATION", CHAT[:2], CHAT[2]),
        observation(first, "c", 3, "GENERATION", [user(f"Name this chat: {Q1}")], bot("Blood thinner question")),
        observation(second, "root", 4, "SPAN", None, None, None),
        observation(second, "d", 4, "GENERATION", CHAT[:4], CHAT[4]),
        observation(second, "order", 5, "TOOL", ARGUMENTS, "ok"),
        observation(second, "inner", 5, "GENERATION", [user("I am a tool.")], bot("So you are."), "order"),
        observation(second, "e", 6, "GENERATION", CHAT[:6], CHAT[6]),
        observation(second, "guardrail", 7, "GENERATION", [user(f"Is this safe? {A2}")], bot("Yes, it is safe.")),
        observation(f"{who}3", "f", 8, "GENERATION", [user(f"Write a title for: {Q1}")], bot("Warfarin"), None),
    ]
    return [row | {"user_id": who, "session_id": "s"} for row in rows]


def two_tables(who):
    traces = [
        {"id": f"{who}{n}", "timestamp": at(n), "user_id": who, "session_id": "s", "input": question, "output": answer}
        for n, (question, answer, _) in enumerate(EXPECTED, 1)
    ]
    return [*traces, observation(f"{who}2", "order", 5, "TOOL", ARGUMENTS, "ok", None)]


def nested(who):
    first, second, tool = two_tables(who)
    return [{"trace": first, "observations": []}, second | {"observations": [tool]}]


def one_trace(who):
    return [observation(who, f"g{n}", n, "GENERATION", CHAT[:n], CHAT[n]) | {"user_id": who} for n in REPLIES]


def spans(who, spelled):
    for n in REPLIES:
        span = {"traceId": f"{who}{n > 2}", "spanId": f"s{n}", "startTimeUnixNano": str((1767261600 + n) * 10**9)}
        about = {"gen_ai.operation.name": "chat", "user.id": who, "gen_ai.conversation.id": "s"}
        yield span | {"attributes": about | spelled(CHAT[:n], CHAT[n])}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "order", "gen_ai.tool.call.id": "c1"}
    yield span | {"spanId": "tool", "attributes": tool | {"gen_ai.tool.call.result": "ok"}}


def in_parts(message):
    if message["role"] == "tool":
        return {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "ok"}]}
    call = {"type": "tool_call", "id": "c1", "name": "order", "arguments": ARGUMENTS}
    text = {"type": "text", "content": message["content"]}
    return {"role": message["role"], "parts": [text if message["content"] else call]}


def typed(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def otlp(who):
    def spelled(given, returned):
        lists = {"gen_ai.input.messages": given, "gen_ai.output.messages": [returned]}
        return {name: json.dumps([*map(in_parts, listed)]) for name, listed in lists.items()}

    listed = (span | {"attributes": typed(span["attributes"])} for span in spans(who, spelled))
    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in listed]


def numbered(who, names=("gen_ai.prompt", "gen_ai.completion"), inner="", call="tool_calls.0."):
    def spelled(given, returned):
        found = {}
        for name, listed in zip(names, (given, [returned]), strict=True):
            for n, message in enumerate(listed):
                found |= {f"{name}.{n}.{inner}{key}": v for key, v in message.items() if isinstance(v, str)}
                if "tool_calls" in message:
                    found |= {f"{name}.{n}.{inner}{call}{key}": v for key, v in ORDER["function"].items()}
        return found

    return [*spans(who, spelled)]


def openinference(who):
    return numbered(who, ("llm.input_messages", "llm.output_messages"), "message.", "tool_calls.0.tool_call.function.")


def events(who):
    rows = [*spans(who, lambda given, returned: {})]
    for row, n in zip(rows, REPLIES, strict=False):
        row["events"] = [{"name": f"gen_ai.{each['role']}.message", "attributes": each} for each in CHAT[:n]]
        row["events"].append({"name": "gen_ai.choice", "attributes": {"message": json.dumps(CHAT[n])}})
    return rows


SHAPES = [conversations, requests, sessionless, messages, observations, two_tables, nested, one_trace]
SHAPES += [otlp, numbered, openinference, events]


def write(path, rows):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=1))
    else:
        names = [*{name: None for row in rows for name in row}]
        cells = [{n: json.dumps(v) if isinstance(v := row.get(n), list | dict) else v for n in names} for row in rows]
        if path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(cells), path)
        else:
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([names, *(row.values() for row in cells)])
    return path


def said(conversation):
    return [(t.user, t.assistant, [(c.name, c.arguments, c.result) for c in t.calls]) for t in conversation.turns]


@pytest.fixture
def unread():
    return Counter()


@pytest.fixture
def read(tmp_path, unread):
    def call(source):
        place = write(tmp_path / "log.jsonl", source) if isinstance(source, list) else source
        files, steps = log_files([place]), []
        found = sorted(read_logs(files, tmp_path / ".scratch", digest, unread, steps.append), key=lambda c: c.key)
        assert sum(steps) == sum(file.size for file in files)
        assert not [*(tmp_path / ".scratch").iterdir()]
        return found

    return call


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".parquet"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_each_users_conversation(read, unread, tmp_path, shape, suffix):
    rows = [*shape("ann"), *shape("bob")]
    if shape is otlp and suffix in (".csv", ".parquet"):
        rows = [row["resourceSpans"][0]["scopeSpans"][0]["spans"][0] for row in rows]
    found = read(write(tmp_path / f"log{suffix}", rows))
    assert [said(each) for each in found] == [EXPECTED, EXPECTED]
    assert {each.user_id for each in found} == {digest("ann"), digest("bob")}
    assert all(each.started_at.isoformat().startswith("2026-01-01T10:00:0") for each in found)
    assert unread == ({"a model's call for a conversation's title": 2} if shape is observations else {})


@pytest.mark.parametrize("seed", range(5))
def test_shuffling_splitting_and_repeating_rows_changes_nothing(read, tmp_path, seed):
    draw = random.Random(seed)
    rows = [row for shape in SHAPES for row in shape(shape.__name__)]
    expected = [replace(each, file="", place=0) for each in read(rows)]
    rows += draw.sample(rows, 15)
    draw.shuffle(rows)
    (folder := tmp_path / "parts").mkdir()
    for number in range(3):
        write(folder / f"{number}.jsonl", rows[number::3])
    assert len(expected) == len(SHAPES)
    assert [replace(each, file="", place=0) for each in read(folder)] == expected


@pytest.mark.parametrize(
    ("requested", "expected"),
    [
        ([["yes", "A."], ["yes", "B."]], [("yes", "A."), ("yes", "B.")]),
        ([["yes", "A."], ["yes", "A.", "yes", "B."]], [("yes", "A."), ("yes", "B.")]),
        ([["a"], ["a", "A."]], [("a", "A.")]),
        ([["a", "A.", "b", "B."], ["b", "B.", "c"]], [("a", "A."), ("b", "B."), ("c", "")]),
        ([["a", "A.", "b", "B."], ["a", "A.", "c", "C."]], [("a", "A."), ("b", "B."), ("c", "C.")]),
        ([["a", "A.", "b", "B."], ["a", "A.", "b", "C."]], [("a", "A."), ("b", "B.\n\nC.")]),
        ([["a", "<think>hm</think>A."]], [("a", "A.")]),
    ],
    ids=["said twice", "twice with history", "retry", "window", "edit", "regenerated", "reasoning"],
)
def test_requests_are_merged(read, requested, expected):
    rows = [
        {"session": "s", "time": at(n), "messages": [(user, bot)[place % 2](text) for place, text in enumerate(texts)]}
        for n, texts in enumerate(requested)
    ]
    assert [(turn.user, turn.assistant) for turn in read(rows)[0].turns] == expected


def test_the_assistant_may_speak_first_and_the_log_may_end_in_a_call(read):
    [found] = read([[bot("Hello."), user("Hi"), user(Q2), CHAT[4]]])
    assert said(found) == [("", "Hello.", []), (f"Hi\n\n{Q2}", "", [("order", ARGUMENTS, None)])]


def test_the_traces_own_words_outrank_the_prompt_and_a_reply_that_was_withheld(read):
    model = observation("t", "chat", 1, "GENERATION", [user(f"Leaflet: I am pregnant.\n{Q2}")], bot("Take ten."))
    [found] = read([{"id": "t", "input": Q2, "output": "I cannot help.", "observations": [model]}])
    assert said(found) == [(Q2, "I cannot help.", [])]


def test_an_order_that_is_placed_twice_counts_twice(read):
    tools = [observation("t", "order", n, "TOOL", ARGUMENTS, "ok") | {"id": f"o{n}"} for n in (1, 2)]
    assert len(read([{"id": "t", "input": Q2, "output": A2, "observations": tools}])[0].turns[0].calls) == 2


def test_a_history_whose_speakers_are_not_known_is_not_taken_for_the_users(read, unread):
    named = [{"sender": "user", "text": Q1}, {"sender": "bot", "text": A1}]
    [found] = read([{"messages": each} for each in (named, [Q1, A1], [{"text": Q1}, {"text": A1}])])
    assert (said(found), unread) == (EXPECTED[:1], {"a message of unknown form": 2})


def test_a_header_may_be_spelled_for_people(read, tmp_path):
    rows = [{name.replace("_", " ").title(): value for name, value in row.items()} for row in messages("ann")]
    assert said(read(write(tmp_path / "log.csv", rows))[0]) == EXPECTED


def test_spans_need_no_type(read):
    rows = [row | {"type": None} for row in observations("ann")[:4]]
    assert said(read(rows)[0]) == EXPECTED[:1]


def test_strangers_who_open_alike_stay_apart_and_a_repeated_history_joins(read):
    assert len(read([[user("Hi"), bot("Hello."), user(words)] for words in (Q1, Q2)])) == 2
    chat = [user(Q1), bot(A1 * 5), user(Q2), bot(A2)]
    assert [len(each.turns) for each in read([chat, chat[:2]])] == [2]


def test_events_may_be_log_records(read):
    def record(name, body):
        return {"traceId": "t", "spanId": "s", "eventName": name, "body": {"kvlistValue": {"values": typed(body)}}}

    records = [record("gen_ai.user.message", {"content": Q1}), record("gen_ai.choice", {"message": A1})]
    assert said(read([{"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}])[0]) == EXPECTED[:1]


def test_a_key_is_the_same_in_every_export(read):
    assert len({read(rows)[0].key for rows in (requests("ann"), requests("ann")[:1], otlp("ann"), nested("ann"))}) == 1


def test_nothing_unmasked_is_spilled_or_returned(read, monkeypatch):
    spilled, add = [], spill.Spill.add
    monkeypatch.setattr(spill.Spill, "add", lambda self, *given: (spilled.append(repr(given)), add(self, *given)))
    mail, words = "ann@example.com", "ann@example.com\n030 12345678\n4111 1111 1111 1111"
    arguments = {"card": 4111111111111111, mail: [words], "order_id": "4155552671"}
    tool = observation(mail, mail, 1, "TOOL", arguments, {"note": words})
    row = {"id": mail, "userId": mail, "sessionId": mail, "input": [system(words), user(words)], "output": words}
    [found] = read([row | {"observations": [tool]}])
    assert found.turns[0].user == "[email]\n[phone]\n[card]"
    assert found.turns[0].calls[0].arguments["order_id"] == "4155552671"
    assert spilled and not any(secret in f"{spilled} {found}" for secret in (mail, "12345678", "4111 1", "411111111"))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
def test_compressed_files_are_read_unless_cut_short(read, tmp_path, compress):
    packed = compress(write(tmp_path / "log.jsonl", requests("ann")).read_bytes())
    (path := tmp_path / "log.jsonl.gz").write_bytes(packed)
    assert said(read(path)[0]) == EXPECTED
    path.write_bytes(packed[:-20])
    with pytest.raises(UsageError, match="cut short"):
        read(path)


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".parquet"])
def test_a_file_that_is_cut_short_is_refused_without_quoting_it(read, tmp_path, suffix):
    path = write(tmp_path / f"log{suffix}", requests("ann"))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UsageError, match="cut short") as refusal:
        read(path)
    assert "warfarin" not in str(refusal.value)


def test_what_cannot_be_read_is_counted(read, unread, tmp_path):
    strange = [7, {"level": "info"}, {"messages": [{"role": Q1, "content": Q1}]}, user(Q1), {"output": A1}]
    path = write(tmp_path / "log.jsonl", [*strange, *conversations("ann")])
    path.write_text("{broken\n" + path.read_text())
    assert len(read(path)) == 1
    assert [*unread.values()] == [1] * 6
    assert "warfarin" not in str(unread)


@pytest.mark.parametrize("row", [{"note": Q1}, {"messages": [{"role": Q1}]}])
def test_a_file_with_nothing_to_read_is_refused_even_among_others(read, tmp_path, row):
    write(tmp_path / "good.jsonl", requests("ann"))
    write(tmp_path / "other.jsonl", [row])
    with pytest.raises(UsageError, match=r"Nothing can be read in other\.jsonl") as refusal:
        read(tmp_path)
    assert "warfarin" not in str(refusal.value)


def test_a_folder_gives_its_logs_and_a_stamp_follows_the_file(tmp_path):
    for name in ("traces/a.jsonl.gz", "scores/a.jsonl", ".hidden.json", "notes.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("")
    [file] = log_files([tmp_path, tmp_path / "traces/a.jsonl.gz"])
    Path(file.address).write_text("more")
    assert file.name == "traces/a.jsonl.gz"
    assert log_files([tmp_path])[0].stamp != file.stamp
    with pytest.raises(UsageError, match="not a file or a folder"):
        log_files([tmp_path / "missing"])


def test_a_bucket_is_read_in_place(read, s3, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3.variables.items():
        monkeypatch.setenv(name, value)
    folder = s3.new_lake()
    s3.put(f"{folder}/a.parquet", write(tmp_path / "a.parquet", requests("ann")).read_bytes())
    s3.put(f"{folder}/day/b.jsonl.gz", gzip.compress(write(tmp_path / "b.jsonl", otlp("bob")).read_bytes()))
    s3.put(f"{folder}-other/c.jsonl", b"not a log")
    assert [said(each) for each in read(folder)] == [EXPECTED, EXPECTED]
    assert [each.file for each in read(f"{folder}/a.parquet")] == ["a.parquet"]


REAL = {
    "autogen-2025-06-06": ("Say 'Hello World!'", "Hello World!", 0),
    "claude-agent-2025-12-22": ("What's the weather like in Berlin", "I'll check", 2),
    "google-adk-2025-08-28": ("hi", "Hello Langfuse", 1),
    "google-gemini-2025-08-01": ("What is Langfuse?", "**Langfuse** is", 0),
    "langgraph-python-2025-08-22": ("Search the web", "The search for", 1),
    "openai-agents-2025-09-30": ("What's the weather in Tokyo?", "The weather in Tokyo is currently", 1),
    "pydantic-ai-2025-06-06": ("What is Langfuse?", "Langfuse is a tool", 0),
    "vercel-aisdk-2025-11-17": ("What is the weather", "", 1),
}


@pytest.mark.parametrize("name", REAL)
def test_real_traces_are_read_whole_and_as_a_table_of_observations(read, unread, tmp_path, real_data, name):
    path = real_data / "langfuse" / f"{name}.trace.json"
    if not path.exists():
        pytest.skip("FORWHOM_TEST_DATA has no folder of Langfuse's traces")
    question, answer, calls = REAL[name]
    for source in (path, write(tmp_path / "table.csv", json.loads(path.read_text())["observations"])):
        [found] = read(source)
        [turn] = found.turns
        assert turn.user.startswith(question) and turn.assistant.startswith(answer)
        assert [bool(call.result) for call in turn.calls] == [True] * calls
    assert not unread
