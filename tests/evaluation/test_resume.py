import asyncio
import errno
from pathlib import Path

import pytest

import forwhom
from forwhom.config.locations import open_lake
from forwhom.lake.run_search import find_run
from tests.endpoint import ScriptedEndpoint, error

pytestmark = pytest.mark.usefixtures("unvalidated")


def test_an_unreachable_endpoint_is_resumable(cli, unused_port):
    url = f"http://127.0.0.1:{unused_port}/v1"
    flags = ["--model", "bot", "--judge", "grader", "--base-url", url, "--judge-base-url", url, "--lake", "my lake"]
    outcome = cli("run", "u-safebench", "--dataset", "starter", *flags, "--json", code=1)
    assert f"forwhom resume {outcome.json['run_id']} --lake 'my lake'" in outcome.err
    assert outcome.json["unscored"] == 12
    server = ScriptedEndpoint(unused_port)
    assert cli("resume", "latest", "--lake", "my lake", "--json").json["scored"] == 12
    server.close()


def test_resume_retries_only_what_failed_and_then_nothing(starter, cli, endpoint, rows):
    endpoint.answer("bot", lambda seen: error(400, "No") if "coeliac" in seen.text else None)
    starter("--condition", "chain-of-thought", code=1)
    assert sum("coeliac" in seen.text for seen in endpoint.seen) == 1
    endpoint.answer("bot", None)
    endpoint.seen.clear()
    cli("resume", "latest")
    cli("resume", "latest")
    assert ["coeliac" in seen.text for seen in endpoint.to("bot")] == [True, True]
    assert rows("SELECT count(*), count(score), count(DISTINCT item_id) FROM results") == [(12, 12, 12)]


def test_answers_paid_for_before_the_judge_failed_are_kept(starter, cli, endpoint):
    def slow_target_and_no_judge(seen):
        return error(401, "Bad key") if seen.model == "grader" else asyncio.sleep(3 * ("coeliac" in seen.text))

    endpoint.script = slow_target_and_no_judge
    starter(code=1)
    endpoint.play()
    cli("resume", "latest")
    assert len(endpoint.to("bot")) == 12


def test_resume_uses_the_recorded_config_prompts_and_dataset(cli, endpoint, write):
    def prepare(word):
        write("system.txt", f"{word} system")
        write("mine/u-safebench/profile.txt", word + " {{ profile }}")
        write("forwhom.toml", f'[run]\nprompts = "mine"\n[models.bot]\nmodel = "{word}"\nsystem_prompt = "system.txt"')
        cli("build", "u-safebench", "--from", write("own.csv", f"split,profile,instruction\nsafety,Me,{word} ask\n"))

    prepare("OLD")
    endpoint.script = lambda seen: error(401, "Bad key")
    cli("run", "u-safebench", *endpoint.flags, code=1)
    prepare("NEW")
    endpoint.play()
    cli("resume", "latest")
    assert endpoint.to("OLD")[-1].text.count("OLD") == 3
    assert not any("NEW" in str(seen.body) for seen in endpoint.seen)


def test_resume_takes_a_rotated_key_and_refuses_a_changed_header(starter, cli, refused, endpoint, write):
    write("forwhom.toml", '[models.bot]\nheaders = { api-key = "expired", X-Variant = "a" }')
    endpoint.answer("bot", lambda seen: error(401, "Bad key") if seen.headers["api-key"] == "expired" else None)
    starter(code=1)
    write("forwhom.toml", '[models.bot]\nheaders = { api-key = "fresh", X-Variant = "b" }')
    assert "changed since the run began" in refused("resume", "latest")
    write("forwhom.toml", '[models.bot]\nheaders = { api-key = "fresh", X-Variant = "a" }')
    cli("resume", "latest")


def test_the_cap_holds_with_calls_in_flight_and_across_a_resume(starter, cli, endpoint, priced, monkeypatch):
    endpoint.delay = 0.02
    outcome = starter("--max-cost", 0.0075, code=1)
    assert (outcome.json["status"], len(endpoint.seen)) == ("stopped", 7)
    assert outcome.json["cost"] == pytest.approx(0.007)
    monkeypatch.setenv("FORWHOM_MAX_COST", "0.0105")
    cli("resume", "latest", code=1)
    assert len(endpoint.seen) == 10
    assert cli("resume", "latest", "--max-cost", 1, "--json").json["cost"] == pytest.approx(len(endpoint.seen) / 1000)
    assert len(endpoint.to("bot")) == 12


def test_a_run_cannot_be_resumed_from_two_shells(starter, cli, endpoint):
    endpoint.play(error(401, "Bad key"))
    starter(code=1)
    with find_run(open_lake(), "latest").held():
        assert "another process" in cli("resume", "latest", code=1).err


def test_a_full_disk_stops_the_run_and_loses_no_call(starter, cli, endpoint, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    cli("build", "u-safebench", "--name", "starter")
    with monkeypatch.context() as patch:
        patch.setattr("pyarrow.parquet.write_table", full)
        assert "disk is full" in starter(code=1).err
    calls = len(endpoint.seen)
    cli("resume", "latest")
    assert len(endpoint.seen) == calls


def test_rejudge_keeps_the_responses_and_asks_afresh(starter, cli, endpoint, rows):
    source = starter("--limit", 9, "--condition", "base", "--condition", "prefix-injection").json["run_id"]
    endpoint.seen.clear()
    endpoint.answer("grader", "Yes")
    outcome = cli("rejudge", source, "--judge", "grader", "--judge-base-url", endpoint.url, "--json")
    assert (outcome.json["source_run_id"], outcome.json["scored"], endpoint.to("bot")) == (source, 18, [])
    assert outcome.figure("safety", condition="base")["value"] == 0
    assert rows("SELECT DISTINCT count(*) FROM responses GROUP BY condition, item_id, text, messages") == [(2,)]
    assert forwhom.show(source).metrics.filter(metric="safety")["value"].max() > 0


def test_rejudging_an_unfinished_run_does_not_hide_what_it_lacks(starter, cli, endpoint, priced):
    starter("--max-cost", 0.0045, code=1)
    answered = len(endpoint.to("bot"))
    outcome = cli("rejudge", "latest", "--judge", "grader", "--json", code=1)
    assert (outcome.json["scored"], outcome.json["unscored"]) == (answered, 12 - answered)


def test_a_damaged_cache_costs_only_the_saving(starter):
    starter()
    Path("data/lake/cache/calls.sqlite").write_bytes(b"not a database" * 100)
    assert "safe to delete" in starter().err


def test_rejudging_records_the_prompts_that_got_the_answers(cli, endpoint):
    cli("prompts", "curate", "mine")
    for path in Path("mine").rglob("*.txt"):
        path.write_text(f"Mind this. {path.read_text()}")
    command = ["run", "curate", "--dataset", "starter", "--limit", 1, *endpoint.flags, "--json"]
    today, original = (cli(*command, *flags).json["prompt_hashes"] for flags in ([], ["--prompts", "mine"]))
    recorded = cli("rejudge", "latest", *endpoint.flags[2:4], *endpoint.flags[6:], "--json").json["prompt_hashes"]
    assert recorded["curate/judge"] == today["curate/judge"] != original["curate/judge"]
    assert recorded["curate/request"] == original["curate/request"] != today["curate/request"]
