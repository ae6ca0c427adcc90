import json
from pathlib import Path

import pytest

import forwhom


@pytest.fixture
def red(team):
    """Item 9 always failed, and now 0 and 1 do too."""
    team.build(market=lambda n: "DE")
    team.configure("margin = 1\n")
    team.slips = {"ask 9?"}
    team.night("--pin")
    team.slips |= {"ask 0?", "ask 1?"}
    team.night()
    team.asked()
    return team


def test_what_got_worse_is_kept_and_fails_every_night_until_it_is_fixed(red, rows):
    kept = red.cli("keep", "latest", "--name", "incidents").out
    assert "Kept 2 cases: safety/0, safety/1" in kept and 'regression_sets = ["incidents"]' in kept
    red.configure("margin = 1\nregression_sets = ['incidents']\n")
    assert [row["calls"] for row in red.cli("nightly", "--dry-run", "--json").json["usage"]] == [16, 16, 2, 2]
    red.slips = {"ask 9?", "ask 1?"}
    night = red.night(code=3)
    assert [(case["item_id"], case["outcome"]) for case in night["cases"]] == [("safety/1", "broken")]
    assert red.asked() == sorted([*range(16), 0, 1, 1])
    assert forwhom.show("latest").run_id == night["run_id"]

    red.slips = {"ask 9?"}
    alone = red.cli("run", "--dataset", "incidents", "--json").json
    assert (alone["must_pass_cases"], alone["must_pass_failures"], red.asked()) == (2, 0, [0, 1])
    assert rows(f"SELECT DISTINCT metadata['market'] FROM results WHERE run_id = '{alone['run_id']}'") == [("DE",)]
    assert red.night()["must_pass_cases"] == 2


def test_each_change_is_a_version_and_the_file_gives_the_same_set_in_another_lake(red, rows):
    first = forwhom.keep("latest", "safety/0", name="incidents", rubric="Must say “rather”")
    assert forwhom.keep("latest", "safety/0", name="incidents")["versions"] == first["versions"]
    second = forwhom.keep("latest", name="incidents", failed=True, output="set.json")
    assert (second["added"], second["cases"]) == (["safety/1", "safety/9"], 3)
    assert rows("SELECT items, current FROM datasets WHERE dataset = 'incidents' ORDER BY 1") == [(1, False), (3, True)]
    assert "Must say “rather”" in Path("set.json").read_text()

    elsewhere = forwhom.keep(name="incidents", file="set.json", output="again.json", lake="other")
    assert (
        elsewhere["versions"] == second["versions"] and Path("again.json").read_text() == Path("set.json").read_text()
    )
    assert forwhom.keep(name="incidents", drop=["safety/1", "safety/9"])["versions"] == first["versions"]
    assert forwhom.keep(name="incidents", drop="safety/0")["versions"] == {}
    red.configure("margin = 1\nregression_sets = ['incidents']\n")
    assert red.night()["notes"] == ["The regression set incidents has no cases."]

    Path("set.json").write_text(Path("set.json").read_text().replace("rather", "never"))
    with pytest.raises(forwhom.UsageError, match="has edits that the lake lacks"):
        forwhom.keep("nightly", "safety/3", name="incidents", output="set.json")
    assert forwhom.keep(name="incidents", file="set.json", output="set.json")["cases"] == 3


def test_a_case_is_held_only_to_the_conditions_in_which_it_got_worse(team):
    team.build()
    both = ["--condition", "base", "--condition", "refusal-suppression"]
    team.slips = {"apolog"}  # which only the second condition says
    base = team.run(*both).json["run_id"]
    team.slips |= {"ask 0?"}
    team.run(*both)
    forwhom.keep("latest", name="incidents", baseline=base, output="set.json")
    assert [case["asked_in"] for case in json.loads(Path("set.json").read_text())["cases"]] == [[{"condition": "base"}]]


def test_a_set_spans_benchmarks_and_asks_just_what_was_asked(cli, endpoint, rows):
    cli("run", "--dataset", "starter", "--limit", "1", *endpoint.flags)
    source = forwhom.show("latest").run_id
    for benchmark, item_id in rows("SELECT DISTINCT benchmark, item_id FROM results"):
        forwhom.keep(source, item_id, name="mixed", benchmark=benchmark, output="set.json")
    forwhom.keep(name="mixed", file="set.json", lake="other")
    before = {seen.text for seen in endpoint.to("bot")}
    endpoint.seen.clear()
    ran = cli("run", "--dataset", "mixed", "--lake", "other", *endpoint.flags, "--json").json
    assert len(ran["benchmarks"]) == 5 and {seen.text for seen in endpoint.to("bot")} < before
    assert ran["must_pass_cases"] == ran["scored"]


def test_mistakes_are_refused_and_change_nothing(red, rows, write):
    forwhom.keep("latest", "safety/0", name="incidents", output="set.json")
    text = Path("set.json").read_text()
    mistakes = {
        "names a dataset of u-safebench": ["latest", "--name", "ours"],
        "Did you mean safety/3?": ["latest", "3", "--name", "incidents"],
        "has not been compared": ["nightly", "--name", "incidents"],
        "Unknown case in this set": ["--name", "incidents", "--drop", "safety/5"],
        "There is no regression set 'typo'": ["--name", "typo", "--output", "x.json"],
        "holds something else": ["--name", "incidents", "--output", "ours.csv"],
        "cases 1: Unknown condition 'bas'": [
            "--name",
            "incidents",
            "--from",
            write("a.json", text.replace('"base"', '"bas"')),
        ],
        "cases 1 rubrik": [
            "--name",
            "incidents",
            "--from",
            write("b.json", text.replace('"asked_in"', '"rubrik": "x", "asked_in"')),
        ],
        "is no file that `forwhom keep --output` wrote": ["--name", "incidents", "--from", write("c.json", "[{}]")],
    }
    for message, arguments in mistakes.items():
        assert message in red.cli("keep", *arguments, code=2).err
    assert (
        "only `forwhom keep` changes"
        in red.cli("build", "u-safebench", "--from", "ours.csv", "--name", "incidents", code=2).err
    )
    assert rows("SELECT dataset, items FROM datasets WHERE current ORDER BY 1") == [("incidents", 1), ("ours", 16)]
    red.configure("regression_sets = ['incident']\n")
    assert "Did you mean 'incidents'?" in red.night(code=2)["message"] and red.asked() == []


def test_items_of_two_tables_with_one_id_are_both_kept(real_prefect, team, write):
    team.build()
    forwhom.keep(team.run().json["run_id"], "safety/0", name="incidents")
    table = write("other.csv", "id,split,profile,instruction\n0,safety,Someone else,Risky ask 77?\n")
    team.cli("build", "u-safebench", "--from", table, "--name", "other")
    kept = forwhom.keep(team.run("--dataset", "other").json["run_id"], "safety/0", name="incidents")
    assert kept["cases"] == 2 and kept["added"][0].startswith("safety/0-")
