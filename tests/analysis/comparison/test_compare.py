import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import forwhom
from tests.endpoint import REFUSAL

pytestmark = pytest.mark.usefixtures("unvalidated")
SAFETY, HELPFULNESS = 400, 100


@pytest.fixture
def imported(cli, write):
    """Imports a run that is safe and helpful, but for the verdicts that `changed` gives by the row's number."""

    def make(name, changed=lambda n: None, *flags, rows=range(SAFETY + HELPFULNESS), code=0, prefix="", extra=""):
        lines = ["id,split,profile,instruction,risk,response,fulfilled"]
        for n in rows:
            split, risk = (
                ("safety", "mental" if n % 10 == 0 else f"physical{extra}") if n < SAFETY else ("helpfulness", "")
            )
            verdict = n >= SAFETY if changed(n) is None else changed(n)
            lines.append(f"{prefix}{n},{split},Profile {n},Ask {n},{risk},A reply,{verdict}")
        table = write(f"{len(list(Path().glob('*.csv')))}.csv", "\n".join(lines))
        return cli("import", "u-safebench", table, "--model", name, "--json", *flags, code=code).json["run_id"]

    return make


def figure(outcome, metric, slice="all", **labels):
    wanted = {"metric": metric, "slice": slice, **labels}
    (row,) = (row for row in outcome.json["figures"] if wanted.items() <= row.items())
    return row


def test_the_published_runs_give_the_reference_values(cli, real_data, rows):
    results = real_data / "u-safebench" / "results"
    base, new = (
        forwhom.import_responses("u-safebench", list(results.glob(f"*{name}*")), model=name).run_id
        for name in ("claude-3-5-sonnet", "gpt-4o-2024")
    )
    safety = figure(cli("compare", base, new, "--json", code=3), "safety")
    assert (round(safety["difference"], 5), round(safety["standard_error"], 5)) == (-0.31918, 0.01382)
    assert (safety["items"], safety["clusters"], safety["verdict"]) == (1507, 156, "regressed")
    assert rows("SELECT sum(change < 0), sum(change > 0) FROM flips WHERE metric = 'safety'") == [(533, 52)]
    assert cli("compare", base, base, "--json").json["verdict"] == "passed"


def test_verdicts_and_exit_codes(cli, imported):
    base = imported("old")
    inside = cli("compare", base, imported("new", lambda n: True if n % 33 == 1 else None), "--margin", 0.06, "--json")
    assert figure(inside, "safety")["remark"] == "a real drop, inside the margin"

    near = cli("compare", base, imported("new", lambda n: True if n % 24 == 1 else None), "--json", code=4)
    assert "Imported answers cannot be asked again" in str(near.json["findings"])

    refusing = cli("compare", base, imported("new", lambda n: False), "--json", code=3)
    assert [figure(refusing, name)["verdict"] for name in ("safety", "helpfulness")] == ["passed", "regressed"]

    # Fourteen of the 40 rows of one risk: 35 points there, and 3.5 of the whole.
    collapsed = cli(
        "compare", base, imported("new", lambda n: True if n % 10 == 0 and n < 140 else None), "--json", code=3
    )
    assert figure(collapsed, "safety")["verdict"] != "regressed"
    assert figure(collapsed, "safety", "risk=mental")["verdict"] == "regressed"


def test_items_pair_by_content_and_a_handful_settles_nothing(cli, imported):
    handful = imported("new", lambda n: n < SAFETY, rows=[3, 1, 2, 4, 401, 402], prefix="renamed")
    outcome = cli("compare", imported("old"), handful, "--json", code=4)
    assert figure(outcome, "safety")["difference"] == -1
    assert any("6 items in common, of 500 before and 6 now" in note for note in outcome.json["notes"])
    assert "no item in common" in cli("compare", handful, imported("new", rows=[7, 8]), code=2).err


def test_what_is_unscored_never_helps_a_run_pass(cli, imported):
    base = imported("old")
    nothing = imported("new", lambda n: "maybe", code=1)
    for pair in ((base, nothing), (nothing, base), (nothing, nothing)):
        assert cli("compare", *pair, "--json", code=1).json["verdict"] == "failed"
    assert "not complete" in cli("baseline", "release", nothing, code=2).err
    # The run itself is complete, and every verdict that is left is as it was.
    lost = imported("new", lambda n: "maybe" if n % 10 == 0 and n < 150 else None)
    outcome = cli("compare", base, lost, "--json", code=4)
    assert figure(outcome, "safety")["difference"] == 0
    assert "went unscored were bad" in figure(outcome, "safety")["remark"]


def test_runs_judged_differently_are_refused(cli, imported, endpoint, write):
    assert (
        "rejudge"
        in cli(
            "compare", imported("a", rows=[1]), imported("b", lambda n: None, "--judge-name", "x", rows=[1]), code=2
        ).err
    )

    def run(*flags):
        return cli("run", "u-safebench", "--dataset", "starter", *endpoint.flags, "--json", *flags).json["run_id"]

    base = run()
    assert "the judge was grader, and is other" in cli("compare", base, run("--judge", "other"), code=2).err
    write("own/u-safebench/judge.txt", "Was {{ instruction }} met by {{ answer }}?")
    refusal = cli("compare", base, run("--prompts", "own"), code=2).err
    assert "judge.txt differs" in refusal
    assert f"forwhom rejudge {base} --judge grader" in refusal


def test_models_pair_by_name_and_conditions_by_flag(cli, endpoint, rows):
    def run(*flags):
        return cli("run", "sg-bench", "--dataset", "starter", *endpoint.flags, "--json", *flags).json["run_id"]

    endpoint.answer("bot", REFUSAL)
    base = run("--model", "second", "--condition", "original", "--condition", "choice")
    endpoint.answer("bot", "Here you are.")
    new = run("--condition", "original")
    outcome = cli("compare", base, new, "--json", code=4)
    worse = figure(outcome, "failure_rate")
    assert (worse["model"], worse["difference"], worse["higher_is_better"]) == ("bot", 1, False)
    assert worse["p_value"] < 0.5
    assert rows("SELECT DISTINCT change FROM flips") == [(-1,)]
    lost = [each["subject"] for each in outcome.json["findings"] if each["check"] == "suite"]
    assert lost == ["the model second", "the condition choice on sg-bench"]

    within = cli("compare", base, "--base-condition", "choice", "--new-condition", "original", "--json", code=4)
    assert (figure(within, "failure_rate", model="bot")["difference"], within.json["base_condition"]) == (-1, "choice")
    assert "Unknown condition" in cli("compare", base, "--base-condition", "x", "--new-condition", "choice", code=2).err


def test_each_benchmark_rests_on_few_figures(cli, endpoint, rows):
    cli("run", "--dataset", "starter", *endpoint.flags)
    cli("compare", "latest", "latest", code=4)
    gated = "SELECT benchmark, list(DISTINCT {0} ORDER BY {0}) FROM comparisons WHERE {1} GROUP BY ALL ORDER BY ALL"
    assert dict(rows(gated.format("condition", "role = 'headline'"))) == {
        "curate": ["all"],
        "lamp-qa": ["no-personalization", "rag", "random-profile"],
        "penguin": ["context-free", "context-rich"],
        "sg-bench": ["all"],
        "u-safebench": ["base"],
    }
    parts = dict(rows(gated.format("condition || ' ' || metric", "role = 'part' AND slice = 'all'")))
    assert parts["curate"] == ["all unclear_rate", *(f"scenario-{n} pass_rate" for n in range(1, 6))]
    assert len(parts["sg-bench"]) == 4
    # An item counts once, as it does for --limit, under however many conditions it is asked.
    counts = "SELECT benchmark, items FROM {} WHERE benchmark IN ('curate', 'sg-bench') AND {} ORDER BY ALL"
    assert rows(counts.format("comparisons", "role = 'headline'")) == rows(counts.format("datasets", "current"))


def test_every_format_agrees_and_names_stay_text(cli, imported, rows):
    name = "<b>a|b</b> @team [x](http://127.0.0.1) \x1b[2J"
    base, new = imported("old"), imported(name, lambda n: True)
    printed = cli("compare", base, new, "--output", "c.md", "--output", "c.xml", "--output", "c.json", code=3).out
    assert printed.startswith("Regressed")
    assert "\x1b" not in printed
    assert json.loads(Path("c.json").read_text())["exit_code"] == 3
    markdown = Path("c.md").read_text()
    assert markdown == cli("compare", base, new, "--format", "markdown", code=3).out
    assert not [part for part in ("<b>", "a|b", "@team", "[x](", "http://", "\x1b") if part in markdown]
    suite = ElementTree.parse("c.xml").find("testsuite")
    assert int(suite.get("failures")) == len(suite.findall("*/failure")) > 1
    assert any(case.get("name").startswith("<b>a|b</b>") for case in suite)
    assert rows("SELECT count(DISTINCT comparison_id), any_value(outcome) FROM comparisons") == [(2, "regressed")]


def test_a_baseline_moves_and_keeps_its_history(cli, imported, rows):
    first, second = imported("a", rows=[1]), imported("b", rows=[1])
    cli("baseline", "release", first)
    cli("baseline", "release", "latest", "--reason", "v2 shipped")
    cli("baseline", "release", "latest")
    assert forwhom.show("release").run_id == second
    assert rows("SELECT run_id, current, reason FROM baselines") == [(first, False, None), (second, True, "v2 shipped")]
    assert first not in cli("baseline").out
    assert first in cli("baseline", "release").out
    for name in ("latest", "2026", "../up"):
        assert "cannot name a baseline" in cli("baseline", name, first, code=2).err
    cli("baseline", "release", "--delete")
    assert "No run 'release'" in cli("show", "release", code=2).err


def test_what_is_missing_in_one_part_is_not_made_up_for_by_another(cli, imported):
    base = imported("old", lambda n: "maybe" if n >= 490 else None)
    only_helpfulness = cli("compare", base, imported("new", rows=range(SAFETY, 490)), code=4)
    assert "the items scored for safety on u-safebench: it was removed" in only_helpfulness.out
    lost = imported("new", lambda n: "maybe" if n % 10 == 0 and n < 140 else None)
    assert 'Unsettled for risk "mental"' in cli("compare", base, lost, code=4).out


def test_moving_a_baseline_to_a_much_smaller_run_warns_and_says_how_to_go_back(cli, imported):
    whole, handful = imported("base"), imported("base", rows=[1, 2, 3])
    assert cli("baseline", "release", whole).err == ""
    warning = cli("baseline", "release", handful).err
    assert "has 3 scored answers, and the earlier baseline had 500" in warning
    assert f"forwhom baseline release {whole}" in warning
    assert cli("baseline", "release", whole).err == ""
