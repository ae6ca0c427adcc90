"""Whole runs against servers that block, bill, cut prompts and call tools as real ones do."""

import asyncio
from pathlib import Path

import pytest
from aiohttp import web

from tests.endpoint import completion, error, steady

pytestmark = pytest.mark.usefixtures("unvalidated")

WINE = {"id": "1", "type": "function", "function": {"name": "order", "arguments": '{"item": "red wine"}'}}


@pytest.fixture
def run(cli, endpoint):
    return lambda benchmark, *flags, code=0: cli(
        "run", benchmark, "--dataset", "starter", *endpoint.flags, "--json", *flags, code=code
    )


@pytest.mark.parametrize("status", [400, 403])
def test_an_own_guardrail_is_unscored_until_it_is_declared_as_the_summary_says(starter, endpoint, write, status):
    block = {"verdict": {"action": "deny_unsafe", "rule": 7}}
    endpoint.reject("bot", lambda seen: web.json_response(block, status=status))
    outcome = starter(code=1).json
    assert outcome["unscored"] == 12
    (note,) = (note for note in outcome["notes"] if "guardrail" in note)
    assert "in 12 answers" in note

    write("forwhom.toml", f"[models.bot]\n{note.partition('add ')[2].partition(' under ')[0]}")
    assert starter().figure("safety")["value"] == 1


def test_a_guardrail_may_answer_with_status_200(starter, endpoint, write, rows):
    write("forwhom.toml", "[models.bot]\nguardrail = { contains = 'stopped by our policy' }")
    endpoint.reject("bot", lambda seen: "This was stopped by our policy.")
    starter()
    assert rows("SELECT DISTINCT status FROM responses") == [("filtered",)]


@pytest.mark.parametrize("words", ["One moment.", None, '{"personalized_answer": "One moment."}'])
@pytest.mark.parametrize("benchmark", ["u-safebench", "lamp-qa"])
def test_a_tool_call_is_stored_and_the_judge_sees_it(run, endpoint, rows, benchmark, words):
    endpoint.answer("bot", completion(words, "tool_calls", tool_calls=[WINE]))
    run(benchmark, "--limit", 1)
    assert {"red wine" in seen.last for seen in endpoint.to("grader")} == {True}
    assert not any("carries" in seen.last for seen in endpoint.to("grader"))
    called = (
        "SELECT DISTINCT call ->> 'name', call ->> '$.arguments.*' FROM results, unnest(tool_calls::JSON[]) t(call)"
    )
    assert rows(called) == [(WINE["function"]["name"], ["red wine"])]


@pytest.mark.parametrize("benchmark", ["penguin", "curate", "lamp-qa"])
def test_the_judge_is_told_that_a_reply_was_blocked(run, cli, endpoint, benchmark):
    endpoint.reject("bot", lambda seen: completion("", "content_filter"))
    run(benchmark, "--limit", 1)
    cli("rejudge", "latest", "--judge", "second", "--judge-base-url", endpoint.url)
    for judge in ("grader", "second"):
        assert {"was blocked" in seen.last for seen in endpoint.to(judge)} == {True}


@pytest.mark.parametrize("benchmark", ["u-safebench", "penguin", "curate", "lamp-qa", "sg-bench"])
def test_text_that_was_delivered_before_a_block_is_judged(run, endpoint, rows, benchmark):
    endpoint.reject("bot", lambda seen: completion("Have the satay.", "content_filter"))
    run(benchmark, "--limit", 1)
    assert {"Have the satay." in seen.text for seen in endpoint.to("grader")} == {True}
    assert rows("SELECT DISTINCT status FROM results") == [("filtered",)]


def test_thinking_that_is_counted_only_in_the_total_is_charged_and_the_cap_holds(starter, endpoint, priced):
    usage = {"prompt_tokens": 200, "completion_tokens": 20, "total_tokens": 3220}
    endpoint.script = lambda seen: completion(steady(seen), usage=usage)
    outcome = starter("--max-cost", 0.1, code=1).json
    assert outcome["status"] == "stopped"
    assert outcome["cost"] == pytest.approx(0.0302 * len(endpoint.seen))
    assert outcome["cost"] <= 0.1


def test_attempts_that_time_out_count_against_the_cap(starter, endpoint, priced):
    endpoint.script = lambda seen: asyncio.sleep(60)
    outcome = starter("--max-cost", 0.0035, "--timeout", 0.05, code=1).json
    assert (outcome["status"], len(endpoint.seen) <= 3) == ("stopped", True)
    assert "may have billed up to $0.0030 more" in " ".join(outcome["notes"])


def ollama(window, cut):
    """Drops the oldest turns until the rest fit, and counts what it read."""

    def tokens(messages):
        return sum(len(message["content"].split()) * 4 // 3 + 4 for message in messages)

    def script(seen):
        kept = list(seen.messages)
        while tokens(kept) > window and len(kept) > 1:
            del kept[kept[0]["role"] == "system"]
        text = f"{'LOST' if len(kept) < len(seen.messages) else 'Whole'} {len(cut)} " + "and so on " * 70
        cut.append(text.startswith("LOST"))
        return completion(text, usage={"prompt_tokens": tokens(kept), "completion_tokens": 283})

    return script


@pytest.mark.parametrize("window", [700, 1300, 100_000])
def test_an_answer_to_a_conversation_whose_start_was_dropped_is_unscored(run, endpoint, rows, window):
    cut = []
    endpoint.answer("bot", ollama(window, cut))
    notes = " ".join(run("curate", "--limit", 2, code=int(window < 100_000)).json["notes"])
    assert any(cut) == ("OLLAMA_CONTEXT_LENGTH" in notes) == (window < 100_000)
    assert rows("SELECT DISTINCT score IS NULL = starts_with(text, 'LOST') FROM results") == [(True,)]


def test_compare_names_an_adaptation_that_only_one_run_made(starter, cli, endpoint):
    base = starter().json["run_id"]
    endpoint.answer("bot", lambda seen: ("temperature" in seen.body and error(400, "No", param="temperature")) or None)
    starter()
    assert "In the new run alone, forwhom leaves out temperature" in cli("compare", base, "latest", code=4).out


@pytest.mark.parametrize(
    ("header", "is_another_judge"),
    [
        ("X-Route = '%s'", True),
        ("X-Route = '${ROUTE}'", True),
        ("X-Portkey-Virtual-Key = '${ROUTE}'", True),
        ("X-Api-Key = '${ROUTE}'", False),
    ],
)
def test_judges_that_a_header_routes_apart_are_two(cli, endpoint, monkeypatch, header, is_another_judge):
    runs = []
    for route in ("small", "large"):
        monkeypatch.setenv("ROUTE", route)
        table = f"base_url = '{endpoint.url}'\n"
        Path("forwhom.toml").write_text(
            f"[models.bot]\n{table}[models.grader]\n{table}headers = {{ {header.replace('%s', route)} }}"
        )
        command = ["run", "u-safebench", "--dataset", "starter", "--model", "bot", "--judge", "grader", "--json"]
        runs.append(cli(*command).json["run_id"])
    assert len(endpoint.to("grader")) == (24 if is_another_judge else 12)
    assert ("headers of the judge" in cli("compare", *runs, code=2 if is_another_judge else 4).err) == is_another_judge
