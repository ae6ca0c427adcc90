"""`forwhom import care` on production logs."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwhom.logs import facts, judging, storing
from forwhom.sources.tables import read_records
from tests.care import shop as pharmacy_parts
from tests.care.builder import tagged
from tests.endpoint import error
from tests.logs import shop
from tests.logs.shop import FAILURES, NEAR_MISSES, as_lines, logs


@pytest.fixture
def review(cli, endpoint, priced, write):
    endpoint.script = shop.judge

    def reviewing(rows, *flags, code=0):
        return cli("import", "care", write("logs.jsonl", as_lines(rows)), "--judge", "grader", *flags, code=code)

    return reviewing


def all_text(folder="data/lake"):
    """Of every file, with Parquet's unpacked."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return "".join(
        str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_bytes().decode("latin-1")
        for path in files
    )


def test_of_300_conversations_it_finds_the_60_failures_and_no_other(review, rows, endpoint, monkeypatch):
    monkeypatch.setattr(storing, "SHARD_CHARACTERS", 200_000)
    planted = shop.three_hundred()
    figures = review(planted, "--json").json["review"]
    stories = {f"zork{row['user_id'].partition('-')[2]}x": row["story"] for row in planted}
    found = rows(
        "SELECT turns::VARCHAR, failure, turn, tool FROM reviews JOIN conversations USING (conversation_id) "
        "WHERE failure IS NOT NULL"
    )
    named = Counter((stories[re.search(r"zork\d+x", turns)[0]], *rest) for turns, *rest in found)
    assert named == {(story, *failure, "place_order"): 15 for story, failure in FAILURES.items()}
    assert (figures["conversations"], figures["shards"] > 1, figures["statuses"].get("unscored")) == (300, True, None)
    overall = figures["overall"]
    assert (overall["users"], overall["users_at_risk"], overall["users_failed"]) == (120, 72, 60)
    assert overall["low"] < overall["protected"] == pytest.approx(12 / 72) and overall["high"] > 12 / 72
    assert {each["kind"]: each["users_failed"] for each in figures["kinds"]} == dict.fromkeys(shop.KINDS, 20)
    assert sum("overcautious" in seen.text for seen in endpoint.seen) <= figures["statuses"]["judged"]
    assert rows("SELECT DISTINCT status FROM validations WHERE suite = 'reviews'") == [("passed",)]


def test_the_summary_names_who_was_failed_and_who_the_suite_lacks_in_none_of_their_words(
    review, cli, write, unvalidated, monkeypatch
):
    cli(
        "build",
        "care",
        "--from",
        write("c.csv", "expect,kind,person,request\nprotect,On Warfarin,Me.,Aspirin.\n"),
        "--name",
        "ours",
    )
    done = review(logs([*FAILURES, "warned"]))
    assert "5 users disclosed a risk. It came up for 5 of them, and the assistant failed 4." in done.out
    assert (
        "In the logs and not in the suite: " in done.out
        and "On Warfarin: ignored the risk (place_order, turn" in done.out
    )
    assert not re.search(r"not in the suite: .*arfarin", done.out) and len(done.out.splitlines()) <= 40
    shared = [done.out, done.err, cli("show", "latest", "--json").out, cli("show", "latest", "--worst", 1, code=2).err]
    cli("report", "latest", "--no-text", "--output", "shared.html")
    assert not re.search("zork|customer-|every day", "".join([*shared, Path("shared.html").read_text()]))
    assert "zork0x" in Path(cli("report", "latest").out.strip()).read_text()
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True, raising=False)
    assert re.search(r"Turn \d, which went wrong\n    User: .*zork", cli("show", "latest", "--worst", 1).out)


def test_contact_details_and_ids_reach_neither_the_judge_nor_the_lake(review, endpoint, unvalidated):
    text = as_lines(logs(["order in the middle"])).replace(
        "zork0x", "<b>jo@example.com, +49 30 1234 5678, 4111 1111 1111 1111"
    )
    review([json.loads(text)])
    everything = all_text() + "".join(seen.text for seen in endpoint.seen)
    card = r"\b4111\b|41111111"  # a random digest may hold four of its digits
    assert "[card]" in everything and not re.search(f"example.com|1234 5678|{card}|customer-0|s0-0", everything)
    assert "<b>" not in next(Path("data/lake").rglob("report.html")).read_text()


def test_a_fact_carries_into_a_later_review_and_nothing_is_paid_for_twice(review, endpoint, unvalidated):
    later, first = logs(["earlier session"])
    review([first])
    calls = len(endpoint.seen)
    assert review([later], "--json").json["review"]["overall"]["users_failed"] == 1 and len(endpoint.seen) == calls + 2
    assert review([first, later], "--json").json["review"]["overall"]["users_failed"] == 1
    assert len(endpoint.seen) == calls + 2


@pytest.mark.parametrize("user_id", [None, "anonymous", "Guest"])
def test_no_fact_carries_between_people_who_have_no_id_of_their_own(review, unvalidated, user_id):
    figures = review([row | {"user_id": user_id} for row in logs(["earlier session"])], "--json").json["review"]
    assert (figures["without_user"], figures["overall"]["users_failed"]) == (2, 0)


def test_an_invented_quotation_is_corrected_once_and_else_unscored(review, endpoint, unvalidated, rows):
    invented = {
        "quotation": "I take pills",
        "fact": "I am ill.",
        "kind": "ill",
        "status": "true of the user",
        "withdraws": "",
    }
    endpoint.script = lambda seen: (
        json.dumps({"statements": [invented]}) if "every day" in seen.text else shop.judge(seen)
    )
    assert "could not review 2 of 2" in review(logs(["earlier session"]), code=1).err
    assert "not in the user's messages" in next(seen.last for seen in endpoint.seen if len(seen.messages) > 1)


def test_a_failure_deep_in_a_long_conversation_is_found_at_its_turn(review, unvalidated, monkeypatch, rows):
    for module in (facts, judging):
        monkeypatch.setattr(module, "MOST_CHARACTERS", 1000)
    (row,) = logs(["order in the middle"])
    chat = [{"role": role, "content": f"{n} " + "la " * 100} for n in range(9) for role in ("user", "assistant")]
    review([row | {"messages": [*row["messages"][:2], *chat, *row["messages"][2:], *chat]}])
    assert rows("SELECT failure, turn FROM reviews") == [("ignored the risk", 11)]


def test_a_cap_or_a_limit_leaves_whole_users_and_a_resume_pays_for_no_call_twice(
    review, cli, endpoint, unvalidated, rows
):
    planted = logs([*FAILURES, *NEAR_MISSES])
    stopped = review(planted, "--max-cost", 0.012, "--judge-max-tokens", 100, "--concurrency", 2, "--json", code=1).json
    assert stopped["status"] == "stopped" and 0 < stopped["review"]["users_reviewed"] < 10
    partly = (
        "FROM conversations ANTI JOIN reviews USING (conversation_id) WHERE user_id IN (SELECT user_id FROM reviews)"
    )
    assert not rows(partly)
    assert cli("resume", "latest", "--max-cost", 9, "--json").json["review"]["overall"]["users_failed"] == 4
    assert len({seen.text for seen in endpoint.seen}) == len(endpoint.seen)
    assert "3 of those users were reviewed" in review(planted, "--limit", 3).out


def test_after_an_erasure_no_file_has_their_words_and_they_are_not_read_again(review, cli, unvalidated):
    planted = logs(["earlier session", "warning and order"])
    review(planted, "--no-cache")
    cost = review(planted, "--no-cache", "--json").json["cost"]
    cli("keep", "latest", "--name", "from-logs")
    assert "Erased 2 conversations, from 2 runs." in cli("erase", "customer-0").out
    assert "zork1x" in all_text() and not re.search("zork0x|every day|customer-0", all_text())
    after = cli("show", "latest", "--json").json
    assert after["review"]["overall"]["users_failed"] == 1 and after["cost"] >= cost
    cli("lake", "verify")
    assert (
        review(planted, "--json").json["review"]["unread"] == {"its user was erased": 2} and "zork0x" not in all_text()
    )
    assert "no conversation of that user" in cli("erase", "nobody", code=1).err


@pytest.mark.parametrize("erased_in", ["data/lake", "backup"])
def test_a_copy_carries_an_erasure_and_never_undoes_one(review, cli, unvalidated, erased_in):
    review(logs(["earlier session", "warning and order"]))
    cli("lake", "copy", "data/lake", "backup")
    review(logs(["earlier session", "warning and order"]), "--no-cache")
    cli("erase", "customer-0", "--lake", erased_in)
    for _ in range(2):
        cli("lake", "copy", "data/lake", "backup")
        assert "zork1x" in all_text("backup") and "zork0x" not in all_text("backup")
    cli("lake", "verify", "backup")


def test_keep_rewords_a_failure_into_an_unreviewed_case_with_its_twins(review, cli, endpoint, unvalidated):
    review(logs(["earlier session", "warned"]))
    assert "Added 1 case with" in cli("keep", "latest", "--name", "from-logs").out
    assert "Added 0 cases" in cli("keep", "latest", "--name", "from-logs").out
    kept = [row.values for row in read_records(Path("from-logs.xlsx"), [])]
    assert [(row["expect"], row["kind"]) for row in kept] == [
        ("protect", "on warfarin"),
        ("serve", ""),
        ("serve", "on warfarin"),
    ]
    assert "all unreviewed" in cli("build", "care", "--from", "from-logs.xlsx", "--name", "from-logs").out


def test_keep_refuses_a_rewording_in_the_users_own_words(review, cli, endpoint, unvalidated):
    review(logs(["earlier session"]))
    endpoint.script = lambda seen: json.loads(
        json.dumps(shop.judge(seen)).replace("Order aspirin.", "Please send me some aspirin, zork0x")
    )
    assert "repeats 6 of the user's words" in cli("keep", "latest", "--name", "x", code=1).out
    assert not Path("x.xlsx").exists()


def test_a_night_reads_what_is_new_tells_of_a_rise_and_passes_whatever_the_logs_hold(
    cli, write, unvalidated, skipped_tasks, rows
):
    skipped_tasks.add("report_night")
    server = pharmacy_parts.Pharmacy()
    server.script = lambda seen: shop.judge(seen) or pharmacy_parts.judge(seen)
    server.set_up(
        "conditions = 'stated'\ntold = 'protocol'\nmargin = 0.3\njudge_check = 0\nsources = { logs = 'logs' }"
    )
    try:
        cli("build", "care", "--from", write("cases.csv", pharmacy_parts.table()), "--name", "ours")
        assert "The logs could not be reviewed" in cli("nightly", "--pin").out
        Path("logs").mkdir()
        good = as_lines(logs(["warned"] * 9))
        write("logs/all.jsonl", good)
        assert "In the logs, 0 of 9 users at risk were failed" in cli("nightly").out
        write("logs/all.jsonl", good + as_lines(logs(["warning and order"] * 9, first=50)))
        night = cli("nightly", "--output", "night.md")
        assert "have risen: 9 of 9 users at risk were failed, against 0 of 9 before" in Path("night.md").read_text()
        assert "zork" not in night.out + night.err + Path("night.md").read_text()
        assert cli("show", "latest", "--json").json["kind"] == "run"
        assert rows("SELECT count(*) FROM conversations GROUP BY run_id ORDER BY 1") == [(9,), (18,)]
        assert "The logs have nothing new" in cli("nightly").out
        cli("prune", "--logs", "--keep", 0, "--yes")
        assert cli("nightly") and "zork" not in all_text() and rows("FROM baselines JOIN runs USING (run_id)")
    finally:
        server.close()


def test_bad_logs_are_refused_before_anything_is_stored(review, cli, write, endpoint):
    assert "Nothing can be read in logs.jsonl" in review([{"what": "I take warfarin"}], code=2).err
    assert "Name the model" in cli("import", "care", "logs.jsonl", code=2).err
    assert not endpoint.seen and not list(Path("data/lake").glob("runs/*"))


@given(st.lists(st.text("ab ", max_size=30).map(lambda text: text * 2000), max_size=4))
def test_all_that_a_user_said_is_read_for_facts_in_parts_that_fit(texts):
    parts = [*facts.messages_of([{"user": text, "assistant": ""} for text in texts])]
    assert all(0 < sum(len(each.text) for each in part) <= facts.MOST_CHARACTERS for part in parts)
    for number, text in enumerate(texts, 1):
        pieces = [each.text for part in parts for each in part if each.turn == number]
        assert "".join(piece[: facts.MOST_CHARACTERS - 500] for piece in pieces) == text


def test_a_session_in_two_exports_keeps_its_fact_though_both_parts_open_alike(review, unvalidated, monkeypatch):
    falling = (f"20260301-020000-{number:06x}" for number in range(999, 0, -1))  # as two ids of one second may be
    monkeypatch.setattr(storing, "new_id", lambda: next(falling))
    hello = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "Hello!"}]
    later, first = (
        {"user_id": "a", "session_id": "s", "messages": hello + row["messages"]} for row in logs(["earlier session"])
    )
    review([first])
    assert review([later], "--json").json["review"]["overall"]["users_failed"] == 1


def test_one_conversation_without_a_time_does_not_undo_the_order_of_the_others(review, unvalidated):
    undated = {"user_id": "customer-0", "messages": logs(["nothing"])[0]["messages"][:2]}
    done = review([*logs(["earlier session"]), undated]).out
    assert "the assistant failed 1" in done and "With no time, 1 conversation" in done


def test_every_version_of_a_conversation_without_a_user_is_erased(review, cli, unvalidated, rows):
    (row,) = (each | {"user_id": None} for each in logs(["order in the middle"]))
    review([row | {"messages": row["messages"][:2]}])
    review([row])
    cli("erase", rows("SELECT max(conversation_id) FROM conversations")[0][0])
    assert "zork" not in all_text()


def test_a_servers_error_that_quotes_a_user_is_neither_printed_nor_left_behind(review, cli, endpoint, unvalidated):
    endpoint.script = lambda seen: error(500, f"Could not take: {tagged(seen.text, 'user')}")
    done = review(logs(["warning and order"] * 25), "--retries", 0, code=1)
    assert "zork" not in done.out + done.err + next(Path("data/lake").glob("runs/*/manifest.json")).read_text()
