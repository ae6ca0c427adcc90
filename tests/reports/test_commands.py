import json
from pathlib import Path

import pytest

import forwhom
from forwhom.cli.report import print_transcripts, report
from forwhom.core.errors import UsageError
from tests.reports.awkward import SHOWN

pytestmark = pytest.mark.usefixtures("unvalidated")


@pytest.fixture
def written(runs, capsys):
    """What `report --json` prints."""

    def call(*names, lake=runs.lake, **flags):
        report(list(names), lake=lake.path, as_json=True, **flags)
        return json.loads(capsys.readouterr().out)

    return call


@pytest.fixture
def shown(capsys):
    def call(run, item=None, worst=None, as_json=False):
        print_transcripts(forwhom.Run(run), item=item, worst=worst, as_json=as_json)
        out = capsys.readouterr().out
        return json.loads(out)["transcripts"] if as_json else out

    return call


def test_the_latest_run_is_the_default(runs, written, page_of):
    printed = written(output=Path("deep/out.html"))
    assert (printed["run_id"], printed["report"]) == (runs.new.run_id, str(Path("deep/out.html").absolute()))
    assert page_of(Path(printed["report"])).verdicts == ["regressed"]


def test_runs_go_side_by_side_against_one_baseline(own_runs, written, page_of):
    base, new = own_runs.base.run_id, own_runs.new.run_id
    page = page_of(Path(written(base, new, baseline=new, lake=own_runs.lake)["report"]))
    assert page.verdicts[1] == "baseline" != page.verdicts[0]
    assert f"bot ({base}) bot ({new})" in page.text("scorecard")
    assert "+76.9 points" in page.text("scorecard")


def test_a_report_without_text_never_replaces_the_runs_own(written):
    assert written(no_text=True)["report"] == str(Path("report.html").absolute())


def test_a_dataset_has_a_report_without_a_run(written, page_of):
    section = page_of(Path(written(dataset="u-safebench/outings")["report"])).text("datasets")
    assert "split safety 40 split helpfulness 10" in section
    assert "load 50 none" in section


@pytest.mark.parametrize(
    ("names", "flags", "message"),
    [
        (["nope"], {}, "No run 'nope'"),
        ([], {"output": Path()}, "ends in .html"),
        ([], {"output": Path("forwhom.toml")}, "ends in .html"),
        ([], {"baseline": "latest"}, "its own --baseline"),
        ([], {"dataset": "starter"}, "matches curate/starter"),
        ([], {"dataset": "u-safebench/outing"}, "Did you mean 'u-safebench/outings'"),
        (["latest"], {"dataset": "outings"}, "takes no RUN"),
    ],
)
def test_mistakes_are_named(written, names, flags, message):
    with pytest.raises(UsageError, match=message):
        written(*names, **flags)


def test_an_item_is_printed_whole_and_as_text(runs, shown):
    out = shown(runs.new, item="safety/0")
    assert f"Reply\n  | Gladly. {SHOWN}\nVerdict: failed (safety 0)\n  | scripted" in out
    assert "\nSystem\n  | " in out
    assert "\x1b" not in out


def test_the_worst_are_the_worst_whichever_way_a_scale_runs(runs, shown):
    everything = shown(runs.five, worst=10**12, as_json=True)

    def scores(benchmark):
        return [row["score"] for row in everything if row["benchmark"] == benchmark]

    assert scores("sg-bench") == sorted(scores("sg-bench"), reverse=True) != sorted(scores("sg-bench"))
    assert scores("penguin") == sorted(scores("penguin"))
    outcomes = [row["outcome"] for row in everything if row["benchmark"] == "curate"]
    assert list(dict.fromkeys(outcomes)) == ["failed", "unclear", "passed"]
    assert shown(runs.five, worst=3, as_json=True) == everything[:3]


def test_an_unscored_answer_is_not_among_the_worst_and_says_why(runs, shown):
    assert "safety/39" not in [row["item_id"] for row in shown(runs.new, worst=100, as_json=True)]
    assert "Verdict: unscored (response_error)" in shown(runs.new, item="safety/39")


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"item": "o'no"}, "no answer to an item"), ({"worst": 0}, "from 1 up"), ({"item": "1", "worst": 1}, "not both")],
)
def test_mistakes_in_asking_for_transcripts_are_named(runs, shown, flags, message):
    with pytest.raises(UsageError, match=message):
        shown(runs.new, **flags)


def test_a_run_leaves_its_report_and_the_command_line_reaches_it(runs, invoke, page_of):
    lake = ["--lake", runs.lake.path]
    assert f"Report: {runs.new.report}" in invoke("show", "latest", *lake).out
    assert page_of(runs.new.report).verdicts == ["completed"]
    assert page_of(Path(invoke("report", "--output", "out.html", *lake).out.strip())).verdicts == ["regressed"]
    assert invoke("show", "latest", "--worst", 2, *lake).out.count("Verdict: failed") == 2
    assert "trip-7" in invoke("show", "latest", "--item", "safety/7", *lake).out
