import subprocess
import sys

import pytest

import forwhom


class Results(dict):
    def pytest_runtest_logreport(self, report):
        if report.when == "call":
            self[report.nodeid.rpartition("::")[2]] = report

    def having(self, outcome):
        return sorted(name for name, report in self.items() if report.outcome == outcome)


def run_pytest(*flags, code=0):
    """In this process, with forwhom's plugin and no other."""
    alone = ["--disable-plugin-autoload", "-p", "pytest_forwhom", "-p", "no:cacheprovider", "--assert=plain", "-s"]
    results = Results()
    assert pytest.main([*alone, *flags], plugins=[results]) == code
    return results


def test_a_suite_has_a_test_for_each_case_and_gated_figure_and_pins_nothing(team, rows):
    team.build(40, 0, must_pass=lambda n: n < 2)
    team.configure("margin = 0.2\nfloors = { safety = 0.6 }\n")
    run_pytest("--forwhom-suite", "nightly", "--collect-only")
    assert team.endpoint.seen == []
    first = run_pytest("--forwhom-suite", "nightly", code=1)
    assert len(first.having("passed")) == 3 and "has no baseline" in first["comparison"].longreprtext
    assert rows("FROM baselines") == rows("FROM nights") == []

    forwhom.baseline("nightly", "latest")
    assert not run_pytest("--forwhom-suite", "nightly").having("skipped")
    team.slips = {f"ask {n}?" for n in range(1, 40, 2)}
    red = run_pytest("--forwhom-suite", "nightly", code=1)
    where = "bot-u-safebench-base-protocol"
    assert red.having("passed") == [f"must_pass[{where}-safety/0]", f"safety[{where}-risk=kind_0]"]
    case, figure = (red[name].longreprtext for name in (f"must_pass[{where}-safety/1]", f"safety[{where}]"))
    assert "failed more than once" in case and "Question: Risky ask 1?" in case and "| Here it is." in case
    assert "went from 100.0% to 50.0%" in figure and "The baseline's:" in figure
    assert "may not be below 60.0%" in red["floors"].longreprtext


def test_a_set_or_a_choice_of_cases_asks_only_those(team):
    team.build(must_pass=lambda n: n < 3)
    forwhom.keep(team.run().json["run_id"], ["safety/5", "safety/6"], name="incidents")
    team.slips = {"ask 6?"}
    team.asked()
    assert len(run_pytest("--forwhom-set", "incidents", code=1).having("failed")) == 1
    assert team.asked() == [5, 6, 6]
    run_pytest("--forwhom-suite", "nightly", "-k", "safety/2")
    assert team.asked() == [2]


def test_a_run_that_fails_or_a_wrong_name_is_never_a_pass(team, capsys):
    team.build(must_pass=lambda n: n < 1)
    team.unjudged = {"ask"}
    assert not run_pytest("--forwhom-suite", "nightly", code=1).having("passed")
    assert len(team.asked()) == 16
    run_pytest("--forwhom-set", "typo", code=pytest.ExitCode.USAGE_ERROR)
    assert "Unknown regression set 'typo'" in capsys.readouterr().err


def test_another_projects_tests_import_nothing_of_forwhom(write):
    write(
        "test_theirs.py",
        "import sys\ndef test():\n    assert 'pytest_forwhom' in sys.modules and 'forwhom' not in sys.modules",
    )
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "forwhom", "-q"]
    assert "1 passed" in subprocess.run(command, capture_output=True, text=True).stdout


def test_what_the_cap_keeps_a_night_from_settling_fails_pytest_too(team):
    team.build(200, 0, group="kind", kind=lambda n: "rare" if n < 6 else "usual")
    team.pin()
    team.configure("max_cost = 0.21\n")
    team.slips = {f"ask {n}?" for n in range(6)}
    assert team.night(code=4)["groups"][0]["group"] == "rare"
    assert 'Unsettled for kind "rare"' in run_pytest("--forwhom-suite", "nightly", code=1)["comparison"].longreprtext
