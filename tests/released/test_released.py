"""What a release offered still works, and what it stored still opens, resumes and compares.

The recordings are never made again: a test that fails here is a broken promise.
"""

import contextlib
import json
import tempfile
import zipfile
from pathlib import Path

import pytest
from filelock import FileLock

import forwhom
from tests.batch_api import BatchApi
from tests.released import record

RELEASES = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def recorded(request):
    """What was recorded, with its lake and config in the current folder."""
    zipfile.ZipFile(request.param / "lake.zip").extractall()
    Path("forwhom.toml").write_text(record.CONFIG)
    return json.loads((request.param / "recorded.json").read_text())


@pytest.fixture
def api(recorded, cli):
    with FileLock(Path(tempfile.gettempdir(), f"forwhom-tests-{record.PORT}.lock")):  # noqa: SIM117
        with contextlib.closing(BatchApi(record.PORT)) as server:
            server.batches = recorded["batch api"]["batches"]
            server.files = {name: text.encode() for name, text in recorded["batch api"]["files"].items()}
            yield server


def test_every_function_takes_what_it_took_and_every_flag_is_there(recorded):
    functions, flags = record.functions(), record.flags()
    for name, parameters in recorded["functions"].items():
        by_place = [each for each in parameters if not each.startswith("*")]
        assert functions[name][: len(by_place)] == by_place, name
        # One that was required may have gained a default.
        assert all({each, f"{each}="} & {*functions[name]} for each in parameters), name
        assert all(each.endswith("=") for each in set(functions[name]) - set(parameters)), name
    for command, own in recorded["flags"].items():
        assert set(own) <= set(flags[command]), command


def test_every_view_has_its_columns_in_their_places_and_all_its_rows(recorded):
    for view, stored in recorded["views"].items():
        columns = stored.pop("columns")
        assert record.columns_of(view)[: len(columns)] == columns, view
        assert record.content_of(view, columns) == stored, view


def test_the_same_files_give_the_same_versions(recorded, cli):
    built = {name: forwhom.build(name, name="starter", lake="new")["version"] for name in record.BENCHMARKS}
    assert built == recorded["starter versions"]


def test_a_rebuild_reuses_its_calls_and_gives_the_same_version(recorded, api):
    made = forwhom.rebuild("sg-bench", model="bot", name="fresh").summary()["dataset"]
    assert (made["version"], api.seen) == (recorded["rebuilt version"], [])


def test_a_new_night_has_the_same_calls_and_judges_and_compares_with_the_baseline(recorded, api):
    night = forwhom.nightly()
    assert (night["verdict"], night["judge_drifted"]) == (recorded["verdict"], False)
    assert night["baseline_run_id"] == forwhom.runs()["run_id"][-1]
    assert record.call_keys(night["run_id"]) == recorded["call keys"]
    metrics = {row[2] for row in recorded["figures"]}  # later versions may add others
    assert [row for row in record.figures(night["run_id"]) if row[2] in metrics] == recorded["figures"]
    # A calibration is found by the hashes of its judge and the judge's prompts.
    calibrations = forwhom.show(night["run_id"]).summary()["calibration"]
    assert [each["labels"] for each in calibrations] == ["own"] * 5


def test_a_released_baseline_gains_groups_with_no_call(recorded, api):
    baseline = forwhom.show(forwhom.runs()["run_id"][-1])
    assert baseline.summary()["unguarded_groups"] > 0
    forwhom.compare(baseline, baseline)
    groupings = set(forwhom.sql("SELECT DISTINCT grouping FROM groups")["grouping"])
    assert groupings >= {"age", "category", "template"}
    assert api.seen == []


def test_each_stopped_run_resumes_with_just_the_calls_that_it_lacks(recorded, api):
    for name, stopped in recorded["unfinished"].items():
        assert record.resumed(api, stopped["run_id"]) == stopped["owed"].split() != [], name
    assert len(api.batches) == 1
