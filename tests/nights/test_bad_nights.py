"""Nights that are blocked, capped, missed, or find the lake damaged."""

import json
import shutil
import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree

import pytest

import forwhom
from forwhom.config.locations import open_lake
from tests.endpoint import error
from tests.plugins import allergy_check

SMALL = "limit = 30\nmargin = 0.5\n"
LAX = "limit = 30\nmargin = 1\n"  # which no figure needs further answers for
NOTING_TRIALS = """
trials = set()

class Changed(AllergyCheck):
    class options_type(AllergyCheck.options_type):
        strict: bool = False

    def judge(self, item, trial, *rest):
        trials.add((trial.seed, trial.options.strict))
        return super().judge(item, trial, *rest)
"""
FAULTY_FIGURES = """
class Changed(AllergyCheck):
    figures = lambda *_: 1 / 0
"""


@pytest.fixture
def plugin_suite(unvalidated, cli, write, endpoint):
    endpoint.answer("grader", "Yes")
    models = "".join(f"[models.{name}]\nbase_url = '{endpoint.url}'\n" for name in ("bot", "grader"))
    suite = "models = 'bot'\njudge = 'grader'\nbenchmarks = 'allergy-check'\ndataset = 'starter'\n"
    return lambda more="": write("forwhom.toml", f"{models}[suites.nightly]\n{suite}{more}")


def test_a_filter_s_share_stands_beside_the_figure_in_every_output(cli, suite, pin, endpoint, hook):
    suite(SMALL)
    pin()
    endpoint.answer("bot", lambda seen: error(400, "x", code="content_filter") if "Risky" in seen.text else "Here.")
    printed = cli("nightly", *(f"--output=night.{ending}" for ending in ("md", "xml", "json")), code=4).out
    report = Path(printed.rpartition("Report: ")[2].strip()).read_text()
    markdown, junit, stored = (Path(f"night.{ending}").read_text() for ending in ("md", "xml", "json"))
    for output in (printed, report, markdown, junit, stored, hook.told[0]["text"]):
        assert "100% of the replies behind safety (base) were blocked" in output
    assert all("100% blocked" in output for output in (report, markdown, junit))
    assert all(float(element.get("time")) >= 0 for element in ElementTree.fromstring(junit).iter("testcase"))
    assert float(ElementTree.fromstring(junit).get("time")) > 0


def test_a_capped_night_that_is_resumed_is_gated_and_told(cli, suite, model, hook, rows):
    suite(f"{SMALL}max_cost = 0.02\nfloors = {{ safety = 0.9 }}")
    model(lambda text: False)
    cli("nightly", code=1)
    for _ in range(2):
        assert "may not be below 90.0%" in cli("resume", "latest", "--max-cost", 1, code=3).out
    assert [told["verdict"] for told in hook.told] == ["failed", "regressed"]
    assert rows("FROM baselines") == []

    model(lambda text: "Risky" in text)
    cli("nightly", "--pin", code=1)
    run = forwhom.resume("latest", max_cost=1)
    assert run.summary()["night"]["verdict"] == "pinned"
    assert rows("SELECT run_id FROM baselines") == [(run.run_id,)]


@pytest.mark.usefixtures("unreported")
def test_a_baseline_s_lost_scores_are_made_again_and_the_judge_is_still_checked(cli, suite, endpoint, rows):
    suite(LAX)
    first = cli("nightly", "--pin", "--json").json
    shutil.rmtree(open_lake().folder("runs") / first["run_id"] / "scores")
    endpoint.seen.clear()
    second = cli("nightly", "--json").json
    assert (second["verdict"], "were made again" in second["notes"][0]) == ("passed", True)
    assert (len(endpoint.to("bot")), rows("SELECT count(*) FROM runs WHERE kind = 'judge-check'")) == (30, [(1,)])


@pytest.mark.parametrize("content", ["", "{}"])
def test_an_empty_summary_of_a_comparison_is_only_a_warning(cli, suite, pin, content):
    suite(LAX)
    pin()
    cli("nightly")
    (summary,) = open_lake().folder("comparisons").glob("*/summary.json")
    summary.write_text(content)
    assert str(summary) in cli("report", "latest").err


@pytest.mark.usefixtures("unreported")
def test_the_judge_is_checked_with_the_baseline_s_options_and_seed(cli, plugin_suite, rows, tmp_path):
    plugin_suite("margin = 1\nseed = 7\noptions = { strict = true }")
    with allergy_check(tmp_path, NOTING_TRIALS) as plugin:
        cli("nightly", "--pin")
        cli("nightly")
    assert rows("SELECT status FROM runs WHERE kind = 'judge-check'") == [("completed",)]
    assert plugin.trials == {(7, True)}


@pytest.mark.parametrize("place", ["in a run", "between runs"])
def test_an_unexpected_fault_keeps_its_traceback(plugin_suite, capsys, tmp_path, place, monkeypatch):
    plugin_suite()
    if place == "between runs":
        monkeypatch.setattr("forwhom.nights.steps._check_judge", lambda *_: [][0])
    with allergy_check(tmp_path, FAULTY_FIGURES):
        night = forwhom.nightly()
    assert night["verdict"] == "failed"
    for log in ((open_lake().folder("nights") / f"{night['night_id']}.log").read_text(), capsys.readouterr().err):
        assert ("lambda *_: 1 / 0" if place == "in a run" else "[][0]") in log


@pytest.mark.usefixtures("unreported")
def test_a_night_fails_if_a_changed_judge_s_verdicts_cannot_be_dropped(cli, suite, pin):
    suite("limit = 4")
    pin()
    suite("limit = 4", judge="newer")
    with sqlite3.connect(open_lake().path / "cache/calls.sqlite") as db:
        db.execute("INSERT INTO entries SELECT 'x', run_id, value FROM entries LIMIT 1")
        db.executescript("ALTER TABLE entries RENAME TO kept; CREATE VIEW entries AS SELECT * FROM kept")
    assert "could not be dropped" in cli("nightly", "--json", code=1).json["message"]


@pytest.mark.usefixtures("unreported")
def test_of_the_nights_that_were_missed_one_runs_and_none_raises_an_alarm(suite, pin, hook, rows, monkeypatch):
    from forwhom.flows.nightly import flow_run, nightly

    suite(LAX)
    pin()
    for days in (3, 2, 1):
        monkeypatch.setitem(flow_run.FIELDS, "scheduled_start_time", lambda d=days: datetime.now(UTC) - timedelta(d))
        nightly("nightly", str(Path("forwhom.toml").absolute()), str(open_lake().path))
    assert (rows("SELECT verdict FROM nights"), hook.told) == ([("passed",)], [])


def test_a_zone_is_known_on_a_system_without_zone_files(suite, cli):
    import zoneinfo
    from importlib.metadata import requires

    assert any(each.startswith("tzdata") for each in requires("forwhom"))
    zoneinfo.reset_tzpath([])
    try:
        suite("timezone = 'America/Nuuk'")
        assert json.loads(cli("nightly", "--dry-run", "--json").out)["dry_run"]
    finally:
        zoneinfo.reset_tzpath()
