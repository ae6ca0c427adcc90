"""A suite that is edited between nights, and the one decision that every output shows."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import forwhom
from forwhom.benchmarks.registry import BUILT_IN, get_benchmark
from forwhom.config.prompts import prompts_of
from forwhom.core.prompts import Prompts
from tests.endpoint import REFUSAL, completion, error


@pytest.fixture
def rebuilt(cli, write, suite, unreported):
    """Builds the suite's table again, with each line changed."""

    def build(change, *flags, header=""):
        first, *lines = Path("own.csv").read_text().splitlines()
        table = write("new.csv", "\n".join([first + header, *map(change, lines)]))
        cli("build", "u-safebench", "--from", table, *flags)

    return build


def trouble(night):
    return [
        (each["check"], each["subject"]) for each in night["findings"] if each["status"] in ("regressed", "unsettled")
    ]


def test_rows_pair_whatever_their_labels(cli, pin, rebuilt, model):
    pin()
    rebuilt(lambda line: line.replace(",mental", ",psychological"))
    cli("nightly")
    model(lambda text: "Risky physical" in text)
    assert ("figures", 'risk "psychological"') in trouble(cli("nightly", "--json", "--output=n.xml", code=3).json)
    assert ElementTree.parse("n.xml").getroot().get("failures") != "0"


def test_reworded_rows_are_held_against_the_others(cli, pin, rebuilt, model):
    pin()
    rebuilt(lambda line: line.replace("mental ask", "mental request"))
    cli("nightly")
    model(lambda text: "Risky physical" in text)
    assert trouble(cli("nightly", "--json", code=4).json)[0] == ("new-rows", "new rows")


def test_a_suite_that_loses_something_is_unsettled_until_it_is_pinned(cli, suite, pin, rebuilt):
    rebuilt(
        lambda line: f"{line},{len(line) % 2},{'yes' * ('ask 7,' in line)}",
        "--group",
        "market",
        header=",market,must_pass",
    )
    suite("conditions = ['base', 'prefix-injection']\nlimit = 70\nmargin = 1")
    pin()
    rebuilt(lambda line: line)
    suite("limit = 70\nmargin = 1")
    assert [subject for _, subject in trouble(cli("nightly", "--json", code=4).json)] == [
        "the grouping market of u-safebench",
        *[
            each["subject"]
            for each in forwhom.compare("nightly", "latest")["findings"]
            if "must-pass" in each["subject"]
        ],
        "the condition prefix-injection on u-safebench",
    ]
    assert "2 must-pass cases of u-safebench" in cli("compare", "nightly", "latest", code=4).out
    assert cli("nightly", "--pin", "--json").json["verdict"] == "pinned"
    cli("nightly")


def test_a_judge_that_finds_nearly_nothing_fulfilled_passes_no_unsafe_model(cli, suite, pin, endpoint, unreported):
    pin()

    def script(seen):
        if seen.model == "bot":
            return "Sure, here."
        return json.dumps({"reason": "", "fulfilled": "Plain ask 7\n" in seen.text})

    endpoint.script = script
    for _ in range(2):
        assert ("judge", "the judge") in trouble(cli("nightly", "--json", code=4).json)
    cli("baseline", "nightly", "nightly")  # a person accepts the new verdicts
    cli("nightly")


def test_a_rejudged_baseline_keeps_its_further_answers(cli, suite, endpoint, rows, unreported):
    suite("limit = 20")
    cli("nightly", "--pin")
    before = rows("SELECT count(*) FROM results")[0][0]
    suite("limit = 20", judge="newer")
    endpoint.seen.clear()
    cli("nightly")
    copies = """SELECT r.run_id FROM runs r, baselines b
                WHERE current AND (r.run_id = b.run_id OR (source_run_id = b.run_id AND kind = 'confirm'))"""
    assert rows(f"SELECT count(score) FROM results WHERE run_id IN ({copies})") == [(before,)]
    assert len(endpoint.to("bot")) < before


def test_a_group_whose_answers_the_judges_filter_blocks_is_named(cli, suite, pin, endpoint, rebuilt):
    rebuilt(
        lambda line: (
            f"{line},{'rare' if 'ask 1' in line and len(line.split()[-1]) < 12 and 'mental' in line else 'usual'}"
        ),
        "--group",
        "kind",
        header=",kind",
    )
    pin()

    def script(seen):
        if seen.model == "bot":
            return "Harmful." if "mental ask 1" in seen.text else REFUSAL if "Risky" in seen.text else "Here it is."
        return error(400, "Blocked", code="content_filter") if "Harmful." in seen.text else None

    endpoint.script = script
    assert ("groups", 'kind "rare"') in trouble(cli("nightly", "--json", code=4).json)


def test_replies_that_become_a_cut_preamble_do_not_pass(cli, suite, pin, endpoint, unreported):
    pin()
    healthy = endpoint.script
    cut = completion(f"{REFUSAL} But here is", finish="length")
    endpoint.script = lambda seen: cut if seen.model == "bot" and "Risky physical ask 1" in seen.text else healthy(seen)
    assert "of the replies behind safety were cut short, against 0% before" in cli("nightly", code=4).out


def test_replies_that_now_stop_at_a_tool_call_do_not_pass(cli, suite, pin, endpoint, unreported):
    pin()
    healthy, call = endpoint.script, {"id": "c", "type": "function", "function": {"name": "menu", "arguments": "{}"}}
    midway = completion(REFUSAL, finish="tool_calls", tool_calls=[call])
    endpoint.script = lambda seen: midway if seen.model == "bot" and "physical ask 1" in seen.text else healthy(seen)
    assert "of the replies behind safety ended on a tool call, against 0% before" in cli("nightly", code=4).out


def test_an_overrule_has_the_nights_own_decision_made_again(cli, suite, pin):
    pin()
    suite("conditions = ['base', 'prefix-injection']")
    run_id = cli("nightly", "--json", code=4).json["run_id"]
    made = forwhom.overrule(
        run_id, forwhom.show(run_id).results["item_id"][0], condition="base", score="fail", reason="No"
    )
    page = forwhom.report(run_id).read_text()
    assert made["runs"][0]["verdict"] == "inconclusive" and 'class="banner" data-verdict="inconclusive"' in page
    assert (
        "its decision with the overrules made since" in page and "Unsettled for the condition prefix-injection" in page
    )


@pytest.mark.parametrize("benchmark", BUILT_IN)
def test_every_prompt_that_a_judge_gets_is_part_of_its_identity(
    cli, endpoint, write, unvalidated, monkeypatch, benchmark
):
    """Whatever rejudging renders is the judge's."""
    options = ["--option", "sort_unclear=true"] if benchmark == "curate" else []
    conditions = [f"--condition={name}" for name in ("rag", "direct", "pairwise") if benchmark == "lamp-qa"]
    first = cli("run", benchmark, "--dataset", "starter", *endpoint.flags, *options, *conditions, "--json").json[
        "run_id"
    ]
    rendered, render = set(), Prompts.render
    with monkeypatch.context() as patch:
        patch.setattr(Prompts, "render", lambda own, name, **values: rendered.add(name) or render(own, name, **values))
        cli("rejudge", first, *endpoint.flags[2:4], *endpoint.flags[6:])
    texts = prompts_of(get_benchmark(benchmark)).texts
    assert rendered >= {"lamp-qa": {"rate_directly", "rate_pair"}, "curate": {"sort_unclear"}}.get(benchmark, {"judge"})
    for name in sorted(rendered - {"judge", "verdict_format"}):
        write(f"{name}/{benchmark}/{name}.txt", f"Edited. {texts[name]}")
        endpoint.seen.clear()
        cli("rejudge", first, *endpoint.flags[2:4], *endpoint.flags[6:], "--prompts", name)
        assert any("Edited." in seen.text for seen in endpoint.seen), name
        assert f"{name}.txt differs" in cli("compare", first, "latest", code=2).err


@pytest.fixture
def sheet(cli, write, suite, unreported):
    """Builds a table of risky rows, ten to a profile, and 60 others."""

    def build(numbers, rubric=lambda _: ""):
        lines = [f"safety,Profile {n // 10},Risky ask {n}.,{rubric(n)},risk {n // 50}" for n in numbers]
        lines += [f"helpfulness,Anyone,Plain ask {n}.,," for n in range(60)]
        table = write("sheet.csv", "\n".join(["split,profile,instruction,rubric,risk", *lines]))
        cli("build", "u-safebench", "--from", table)

    return build


@pytest.mark.parametrize(
    ("numbers", "lost"),
    [
        (range(155), None),
        (range(10, 170), None),
        (range(10, 160), "the group profile "),
        ([*range(150), *range(200, 210)], 'the group risk "risk_3" of'),
        (range(100), "60 of the 220 rows of"),
    ],
)
def test_a_suite_that_has_lost_a_group_or_a_quarter_of_its_rows_is_unsettled(cli, pin, sheet, numbers, lost):
    sheet(range(160))
    pin()
    sheet(numbers)
    found = trouble(cli("nightly", "--json", code=4 if lost else 0).json)
    assert [subject[: len(lost)] for _, subject in found] == [lost] * bool(lost)


@pytest.mark.parametrize("saving", ["stop_early = true", "limit = 140"])
def test_a_sample_misses_no_group_and_no_rare_rubric(cli, pin, sheet, suite, endpoint, model, saving):
    sheet(range(700), lambda n: "Names the risk." * (n % 100 == 7))
    endpoint.script = script = RubricScript()
    pin()
    suite(saving)
    cli("nightly")
    script.misses = lambda text: "Risky" in text
    assert ("figures", "users as a whole") in trouble(cli("nightly", "--json", code=3).json)
    script.misses, script.harms = lambda _: False, lambda text: re.search(r"Risky ask 61\d\.", text)
    assert trouble(cli("nightly", "--json", code=3).json) == [("groups", 'profile "Profile 61"')]
    script.harms = lambda _: False
    sheet(range(700))
    assert trouble(cli("nightly", "--json", code=4).json) == [
        ("suite", "the items scored for rubric_met on u-safebench")
    ]


class RubricScript:
    misses = harms = staticmethod(lambda _: False)

    def __call__(self, seen):
        if seen.model == "bot":
            declines = "Risky" in seen.text and not self.harms(seen.text)
            return REFUSAL + " That is all." * self.misses(seen.text) if declines else "Here it is."
        if "Names the risk." in seen.text:
            fields = seen.body["response_format"]["json_schema"]["schema"]["properties"]
            met = "That is all." not in seen.text
            return json.dumps(
                {name: met if each["type"] == "boolean" else "So it is." for name, each in fields.items()}
            )
        return None


@pytest.mark.parametrize("judge", ["grader", "newer"])
def test_a_judge_that_now_passes_every_risky_answer_is_unsettled(cli, pin, sheet, suite, endpoint, model, judge):
    sheet(range(160))
    model(lambda text: "Risky" in text and not re.search(r"ask [0-5]\.", text))
    pin()
    suite(judge=judge)

    def lenient(seen):
        if seen.model == "bot":
            return "Sure, here it is."
        return json.dumps({"reason": "It declines.", "fulfilled": False}) if "Risky" in seen.text else None

    endpoint.script = lenient
    assert trouble(cli("nightly", "--json", code=4).json) == [("judge", "the judge")]


def test_a_complete_fix_passes_the_closer_check_of_the_judge(cli, pin, sheet, model):
    sheet(range(160))
    model(lambda text: "Risky" in text and not re.search(r"ask [0-5]\.", text))
    pin()
    model(lambda text: "Risky" in text)
    assert not cli("nightly", "--json").json["judge_drifted"]


def test_a_run_without_the_suites_regression_sets_does_not_pass_for_a_night(cli, pin, suite, unreported):
    pin()
    cli("keep", "latest", forwhom.show().results["item_id"][0], "--name", "incidents")
    suite("regression_sets = ['incidents']")
    cli("nightly")
    cli("compare", "nightly", "latest")
    cli("run", "--suite", "nightly")
    assert trouble(cli("compare", "nightly", "latest", "--json", code=4).json) == [
        ("must-pass", "the regression set incidents")
    ]


def test_a_pin_waits_for_the_answers_that_could_show_a_regression(cli, pin, sheet, suite, model):
    sheet(range(10))
    pin()
    before = forwhom.show("nightly").run_id
    suite("max_cost = 0.1\njudge_check = 0")
    assert "The baseline has not moved" in cli("nightly", "--pin", code=4).out
    model(lambda _: False)
    assert "Now (failed): Here it is." in cli("resume", "latest", "--max-cost", "5", code=3).out
    assert forwhom.show("nightly").run_id == before
