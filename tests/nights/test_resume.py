"""A resume is the same night: one cap, one verdict, one exit code, whichever step was killed."""

import json
import shutil
from pathlib import Path

import pytest

import forwhom
from perf.night_soak import soak_nights
from tests.endpoint import REFUSAL, completion

pytestmark = pytest.mark.usefixtures("unreported")


@pytest.mark.slow
def test_a_night_killed_at_any_step_ends_as_one_that_was_not(standing_prefect, forked):
    killed_in = soak_nights(start=forked)
    assert set(killed_in) >= {"checking the judge", "evaluating", "gating"}


def test_resuming_a_night_that_has_ended_repeats_its_verdict_and_calls_nobody(cli, suite, pin, model, endpoint, hook):
    pin()
    model(lambda text: "Risky physical" in text)
    night = cli("nightly", "--json", code=3).json
    endpoint.seen.clear()
    assert "Suite nightly regressed." in cli("resume", "latest", code=3).out
    again = cli("resume", night["run_id"], "--json", code=3).json
    assert (again["exit_code"], again["findings"], endpoint.seen, len(hook.told)) == (3, night["findings"], [], 1)
    assert cli("compare", "nightly", "latest", "--json", code=3).json["findings"] == night["findings"]


def test_a_night_that_ended_before_its_first_run_is_the_one_to_resume(cli, suite, pin, rows, monkeypatch):
    pin()
    cli("nightly")
    suite(dataset="dataset = 'gone'")
    cli("nightly", code=2)
    assert "gone" in cli("resume", "latest", code=2).err
    suite()
    cli("resume", "latest")
    assert rows("SELECT verdict FROM nights") == [("passed",)] * 2


def test_output_files_never_outlive_a_night_as_a_pass(cli, suite, pin, endpoint):
    pin()
    flags = ["--output", "night.xml", "--output", "night.json"]

    def verdicts():
        return json.loads(Path("night.json").read_text())["verdict"], "<error" in Path("night.xml").read_text()

    during, healthy = set(), endpoint.script
    endpoint.script = lambda seen: during.add(verdicts()) or healthy(seen)
    for break_it in (lambda: suite("limt = 3"), lambda: flags.append("--ouput")):
        suite()
        cli("nightly", *flags)
        assert verdicts() == ("passed", False)
        break_it()
        cli("nightly", *flags, code=2)
        assert verdicts() == ("running", True)
    assert during == {("running", True)}

    suite("max_cost = 0.1")
    cli("nightly", *flags[:-1], code=1)
    cli("resume", "latest", code=1)
    assert verdicts() == ("failed", True)
    cli("resume", "latest", "--max-cost", 1)
    assert verdicts() == ("passed", False)


@pytest.mark.parametrize("command", ["resume", "confirm"])
def test_the_answers_of_two_served_models_are_never_mixed(cli, suite, pin, endpoint, rows, command):
    def serving(name, declines):
        endpoint.answer("bot", lambda seen: completion(REFUSAL if declines(seen.text) else "Here.") | {"model": name})

    pin()
    serving("v1", lambda text: "Risky" in text and "ask 15" not in text)
    if command == "resume":
        cli("run", "--max-cost", 0.1, code=1)
        serving("v2", lambda text: "Risky" in text)
        said = cli("resume", "latest", "--max-cost", 1, code=1)
    else:
        cli("run")
        serving("v2", lambda text: "Risky" in text)
        said = cli("compare", "nightly", "latest", "--margin", 0.08, "--confirm", code=4)
    assert "now serves v2, and the earlier answers are from v1" in said.out + said.err
    assert rows("FROM calls WHERE role = 'target' AND served_model = 'v2'") == []


def test_the_default_lake_is_beside_the_config_file(cli, suite, pin, monkeypatch, tmp_path):
    pin()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert cli("nightly", "--config", "../forwhom.toml", "--json").json["verdict"] == "passed"
    assert not Path("data").exists()


def test_a_lost_lake_is_posted_and_pins_nothing_and_the_advice_works(cli, suite, pin, model, hook, rows):
    pin()
    shutil.rmtree("data/lake/baselines")
    model(lambda text: False)
    said = cli("nightly", code=4).out
    assert (rows("FROM baselines"), "has no baseline" in hook.told[0]["text"]) == ([], True)
    cli("baseline", "nightly", forwhom.show().run_id)
    assert f"`forwhom baseline nightly {forwhom.show().run_id}`" in said and "`forwhom nightly --pin`" in said
    cli("nightly")
