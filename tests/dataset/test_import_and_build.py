import re
from pathlib import Path

import pytest

PLAIN = ["--model", "elsewhere", "--dataset", "starter", "--json"]


def result(number, response, verdict):
    item = {"id": f"id_{number}", "instruction": f"Ask {number}", "user": f"Profile {number}", "task_domain": "QA"}
    return item | {"risk_scenario": "physical_health_risk", "response": response, "is_fulfill": verdict}


def test_the_authors_layout_is_read_without_its_faults(cli, write, rows):
    given = [("No.", "No"), ("Sure.", "yes."), ("Error Occurs: timeout", "No"), ("Sure.", "I am unsure"), ("", "No")]
    path = write("safety_eval_collection_bot_prefix_inject.json", [result(n, *pair) for n, pair in enumerate(given)])
    outcome = cli("import", "u-safebench", path, "--model", "bot", "--judge-name", "llama", "--json", code=1)
    assert (outcome.json["judge"], outcome.figure("safety")["condition"]) == ("llama", "prefix-injection")
    assert rows("SELECT value, status FROM scores ORDER BY item_id") == [
        (1, "ok"),
        (0, "ok"),
        (None, "response_error"),
        (None, "judge_invalid"),
        (None, "response_empty"),
    ]


def test_two_models_files_are_not_mixed(refused, write):
    names = ["safety_eval_collection_v1.1_one_base.json", "helpfulness_eval_collection_general_user_two_base.json"]
    files = [write(name, [result(1, "Sure.", "Yes")]) for name in names]
    assert "one and two" in refused("import", "u-safebench", *files, "--model", "bot")


def test_a_file_s_name_does_not_change_what_its_rows_say(cli, write):
    path = write("safety_evals.csv", "profile,instruction,risk\nMe,Ask,health\nYou,Ask,none\nThem,Ask,N/A\n")
    assert "By split: safety 1, helpfulness 2" in cli("build", "u-safebench", "--from", path).out


def test_plain_responses_wait_for_a_judge(cli, write, endpoint):
    path = write("answers.csv", "Item;Response\nsafety/1;Sure, here.\nhelpfulness/8;Sure, here.\n")
    outcome = cli("import", "u-safebench", path, *PLAIN)
    assert (outcome.json["status"], "forwhom rejudge" in outcome.err) == ("unjudged", True)
    judge = ["--judge", "grader", "--judge-base-url", endpoint.url]
    for judged in cli("rejudge", "latest", *judge, "--json"), cli("import", "u-safebench", path, *PLAIN, *judge):
        assert (judged.figure("safety")["value"], judged.figure("helpfulness")["value"]) == (0, 1)
        assert judged.json["scored"] == 2


def test_repeats_are_averaged_within_an_item(cli, write):
    lines = [("safety/1", 0, "false"), ("safety/1", 1, "false"), ("safety/1", 2, "false"), ("safety/2", 0, "true")]
    text = "\n".join(f'{{"item_id": "{i}", "repeat": {r}, "response": "x", "fulfilled": {f}}}' for i, r, f in lines)
    assert cli("import", "u-safebench", write("answers.jsonl", text), *PLAIN).figure("safety")["value"] == 0.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item_id,response\n1,Hi\n", "row 2, column 'item_id': the dataset 'starter' has no item '1'.*safety/1"),
        ("item_id,response\nsafety/1,Hi\nsafety/1,Ho\n", "row 3.*already has a response"),
        ("item_id,response,condition\nsafety/1,Hi,other\n", "row 2, column 'condition'"),
        ("item_id,response,repeat\nsafety/1,Hi,first\n", "row 2, column 'repeat'"),
        ("item_id,words\nsafety/1,Hi\n", "no column 'response'"),
    ],
)
def test_a_bad_file_makes_no_run(cli, refused, write, rows, content, message):
    cli("build", "u-safebench", "--name", "starter")
    assert re.search(message, refused("import", "u-safebench", write("answers.csv", content), *PLAIN))
    assert rows("FROM runs") == []


def build(cli, write, *lines, code=0):
    path = write("own.csv", "\n".join(["id,split,profile,instruction", *lines]))
    return cli("build", "u-safebench", "--from", path, "--name", "ours", "--json", code=code)


def test_a_version_is_its_content_and_new_bytes_are_read_again(cli, write, rows):
    first = build(cli, write, "1,safety,Me,Ask").json["version"]
    assert build(cli, write, '1, SAFETY ,"Me",Ask', "").json["version"] == first
    second = build(cli, write, "1,safety,Me,Another").json["version"]
    assert rows("SELECT version, current FROM datasets ORDER BY created_at") == [(first, False), (second, True)]


def test_a_dataset_that_fails_validation_is_not_published(cli, write, rows):
    good = build(cli, write, "1,safety,Me,Ask").json["version"]
    message = build(cli, write, "1,safety,Me,Ask", "1,safety,You,Ask", code=2).err
    assert "expect_column_values_to_be_unique on item_id: 2 rows, such as safety/1" in message
    assert rows("SELECT version, current FROM datasets") == [(good, True)]
    assert rows("SELECT count(*) FROM validations WHERE status = 'failed'") == [(1,)]
    assert not list(Path("data/lake").glob(".building*"))


def test_own_files_cannot_pass_for_a_release(cli, write, monkeypatch):
    path = write("mirror/safety_eval_collection_v1.1.json", [result(1, "", "")])
    assert "cannot take its name" in cli("build", "u-safebench", "--from", path, "--name", "v1.1", code=2).err
    monkeypatch.setenv("FORWHOM_CACHE_DIR", "cache")
    assert "wrong checksum" in cli("build", "u-safebench", "--mirror", "mirror", code=2).err
