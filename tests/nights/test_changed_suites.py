"""A suite that is edited between nights, and the one decision that every output shows."""

import json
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
