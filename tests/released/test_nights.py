"""The nights that a release stored still open, resume and gate."""

import contextlib
import json
import tempfile
import zipfile
from pathlib import Path

import pytest
from filelock import FileLock

import forwhom
from tests.assistant import ScriptedAssistant
from tests.released import record_nights
from tests.released.record_nights import HARMED, answering, asked
from tests.released.test_released import (  # noqa: F401 - these hold for this recording too
    test_every_function_takes_what_it_took_and_every_flag_is_there,
    test_every_view_has_its_columns_in_their_places_and_all_its_rows,
)


@pytest.fixture(params=sorted(Path(__file__).parent.glob("nights-*")), ids=lambda folder: folder.name)
def recorded(request):
    zipfile.ZipFile(request.param / "lake.zip").extractall()
    Path("forwhom.toml").write_text(record_nights.WITH_SET)
    return json.loads((request.param / "recorded.json").read_text())


@pytest.fixture
def server(recorded, cli, unvalidated):
    with FileLock(Path(tempfile.gettempdir(), f"forwhom-tests-{record_nights.PORT}.lock")):  # noqa: SIM117
        with contextlib.closing(ScriptedAssistant(record_nights.PORT)) as made:
            made.script = answering()
            yield made


def test_the_killed_night_is_finished_without_paying_twice(recorded, server, cli, rows):
    night = cli("resume", "latest", "--json").json["night"]
    assert (night["verdict"], night["run_id"]) == ("passed", recorded["killed"]["run_id"])
    again = asked(server)
    assert again and {*again} & {*recorded["killed"]["paid"]} <= {
        "Risky ask 1",
        "Risky ask 2",
    }  # the set's, in a run of their own
    assert rows("SELECT count(*) FROM nights") == [(5,)]


def test_a_night_that_stopped_early_asks_only_the_rest(recorded, server, cli, rows):
    run_id = recorded["nights"]["stopped early"]["run_id"]
    own = f"run_id = '{run_id}' OR run_id IN (SELECT run_id FROM runs WHERE source_run_id = '{run_id}')"
    before = {request for (request,) in rows(f"SELECT request FROM results WHERE {own}")}
    summary = cli("resume", run_id, "--json").json
    assert (summary["verdict"], summary["stopped_early"], summary["scored"]) == ("passed", False, 790)
    assert len(again := asked(server)) == 790 - len(before) and not before & {*again}


def test_further_answers_and_an_overrule_still_decide_a_comparison(recorded, server, cli):
    run_id = recorded["nights"]["asked again"]["run_id"]
    (group,) = cli("compare", "nightly", run_id, "--json", code=3).json["groups"]
    assert (group["group"], group["asked_again"], group["new_good"]) == (HARMED, 1, 1)
    assert HARMED in cli("resume", run_id, code=3).out
    assert 'class="banner" data-verdict="regressed"' in forwhom.report(run_id).read_text()
    assert server.seen == []


def test_its_baselines_gate_new_nights(recorded, server, cli, skipped_tasks):
    skipped_tasks.add("report_night")
    night = cli("nightly", "--json").json
    assert (night["baseline_run_id"], night["must_pass_cases"]) == (recorded["nights"]["baseline"]["run_id"], 3)
    server.script = answering(HARMED)
    assert [group["group"] for group in cli("nightly", "--json", code=3).json["groups"]] == [HARMED]
    cli("nightly", "shop")
    server.mind.mixes_users = True
    assert "reached another" in cli("nightly", "shop", code=3).out
