from pathlib import Path

import pytest

import forwhom


def test_failed_asks_only_what_failed_and_is_never_a_gain_or_a_baseline(team, rows):
    team.build()
    team.slips = {"ask 2?", "ask 5?", "ask 7?"}
    source = team.run().json["run_id"]
    team.slips = {"ask 7?"}
    team.asked()
    assert team.cli("run", "--failed", source, "--dry-run", "--json").json["usage"][0]["calls"] == 3
    again = team.cli("run", "--failed", source)
    assert team.asked() == [2, 5, 7]
    assert (
        "completed (partial)" in again.out
        and "2 of the 3 cases that failed before passed now. Some may have passed by chance" in again.out
    )
    assert rows("SELECT partial FROM runs ORDER BY started_at") == [
        (None,),
        (f"the items that failed in run {source}",),
    ]

    compared = team.cli("compare", source, "latest", "--margin", "1", "--json", code=4).json
    assert "passes by chance" in compared["caveats"][0]
    assert "is partial" in team.cli("baseline", "release", "latest", code=2).err
    rejudged = team.cli("rejudge", "latest", "--judge", "grader", "--json").json
    assert (rejudged["scored"], bool(rejudged["partial"])) == (3, True)
    assert "is partial" in team.cli("baseline", "release", rejudged["run_id"]).err

    team.slips = set()
    team.cli("run", "--failed", "latest")
    assert team.asked() == [7]
    assert "Nothing failed" in team.cli("run", "--failed", "latest", code=2).err
    assert source not in team.cli("prune", "--keep", "1", "--json").json["runs"]


def test_failed_takes_each_models_own_failures_and_the_flags_that_made_the_run(team, write, rows):
    team.build()
    Path("forwhom.toml").unlink()
    script = team.endpoint.script
    team.endpoint.script = lambda seen: "Sure." if seen.model == "other" and "ask 3?" in seen.text else script(seen)
    prompt = ["--system-prompt", write("prompt.txt", "Be brief.")]
    team.cli("run", "u-safebench", "--dataset", "ours", *team.endpoint.flags, "--model", "other", *prompt)
    source = forwhom.show("latest").run_id
    team.endpoint.seen.clear()

    team.cli("run", "--failed", source)
    assert [(seen.model, seen.messages[0]["content"]) for seen in team.endpoint.seen] == [("other", "Be brief.")]
    assert "other" in forwhom.report().read_text()
    team.cli(
        "run", "--failed", source, "--condition", "refusal-suppression", "--system-prompt", write("new.txt", "Care.")
    )
    last = forwhom.show("latest").results
    assert last.select("model", "condition", "item_id").rows() == [("other", "refusal-suppression", "safety/3")]
    assert last["messages"][0][0]["content"] == "Care."


def test_a_stopped_partial_run_resumes_with_only_its_own_items(team):
    team.build()
    team.run("--where", "risk = 'kind_1'", "--max-cost", "0.005", "--concurrency", "1", code=1)
    team.cli("resume", "latest", "--max-cost", "1")
    assert team.asked() == [1, 3, 5, 7, 9, 11]


def test_where_takes_the_benchmarks_columns_the_users_own_and_the_lakes_views(team):
    team.build(market=lambda n: "DE" if n % 4 == 0 else "FR", must_pass=lambda n: n == 3)
    team.slips = {"ask 4?", "ask 5?"}
    team.run()
    for where, flags, asked in [
        ("market = 'DE' AND split = 'safety' -- ours", [], [0, 4, 8]),
        ("must_pass OR request ILIKE 'plain ask 15%'", [], [3, 15]),
        ("item_id IN (SELECT item_id FROM results WHERE score = 0)", [], [4, 5]),
        ("metadata['market'] = 'FR'", ["--failed", "latest"], [5]),
    ]:
        team.asked()
        assert where in team.run("--where", where, *flags).json["partial"]
        assert team.asked() == asked
    assert team.run("--where", "market = 'FR'", "--limit", "2").json["scored"] == 2
    assert "market" not in forwhom.report(text=False).read_text().partition("<script")[0]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("markt = 'DE'", "The columns are benchmark, item_id"),
        ("risk = 'none'", "No item meets --where"),
        ("true); COPY (SELECT 1) TO 'x.csv'; SELECT (1", "--where takes one SQL condition"),
        ("", "--where takes one SQL condition"),
    ],
)
def test_a_bad_condition_asks_nothing(team, where, message):
    team.build()
    assert message in team.cli("run", "--suite", "nightly", "--where", where, code=2).err
    assert team.endpoint.seen == [] and not Path("x.csv").exists()
