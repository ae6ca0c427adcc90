"""What the report of a night says of the nights before it, of what to do next, and as evidence."""

import re
import shlex
import shutil

import pytest

from forwhom.analysis.next_steps import where_to_look
from forwhom.benchmarks.care import failures
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.nights import new_night
from forwhom.reports.history import MOST_NIGHTS, Night, first_seen
from tests.care.shop import KINDS, ORDINARY, Pharmacy
from tests.reports.nights import SUITE


def test_each_night_has_its_verdict_and_a_finding_its_first_night(pages, nights, page_of):
    history = pages["night"].text("trends")
    for day, said in enumerate(["pinned", "passed", "passed", 'regressed kind "pregnant"', "failed", "regressed"], 1):
        assert f"2026-03-0{day} 02:00 UTC {said}" in history
    assert "turn 2). First seen on 2026-03-04 02:00 UTC, and on 2 nights in all." in pages["night"].text()
    earlier = page_of(nights[-2])
    assert "First seen on 2026-03-04 02:00 UTC, which is this night." in earlier.text()
    assert "2026-03-05" not in earlier.text("trends")


def test_a_finding_that_came_back_is_dated_from_its_return():
    finding = Finding("groups", "someone", Status.REGRESSED, "")

    def night(day, *trouble):
        record = new_night("nightly").changed(started_at=f"2026-03-0{day}T02:00:00+00:00")
        return Night(record, "regressed" if trouble else "passed", trouble)

    assert "on 2026-03-03" in first_seen(finding, [night(4, finding), night(3, finding), night(2), night(1, finding)])
    doubt = Finding("groups", "someone", Status.UNSETTLED, "")
    assert "which is this night" in first_seen(finding, [night(4, finding), night(3, doubt)])
    assert "on 2026-03-02" in first_seen(finding, [night(4, finding), night(3, doubt), night(2, finding)])
    assert first_seen(finding, [night(4, finding)] * MOST_NIGHTS).endswith("or earlier.")


def test_the_harmed_groups_line_comes_first_and_spans_the_days(pages):
    line = next(chart["data"]["values"] for chart in pages["night"].charts if "started" in chart["data"]["values"][0])
    points = [(int(each["started"][8:10]), each["value"], each["regressed"]) for each in line]
    assert points == [(1, 1, False), (2, 1, False), (3, 1, False), (4, 0, True), (6, 0, True)]


def test_a_headlines_line_marks_a_run_that_regressed_only_for_a_group(pages, harmed):
    lines = (chart["data"]["values"] for chart in pages["harmed"].charts)
    line = next(each for each in lines if {"started", "label"} <= {*each[0]})
    assert (line[-1]["name"], line[-1]["regressed"]) == (harmed.run_id, True)


def test_every_named_failure_has_a_place_to_look():
    names = [value for name, value in vars(failures).items() if name.isupper() and isinstance(value, str)]
    named = [name for name in names if " " in name]  # a condition's name has no space
    assert len(named) == 12
    assert all(map(where_to_look, named))
    assert where_to_look("something else") is None


@pytest.mark.parametrize("name", ["night", "evidence"])
def test_the_next_commands_run_as_they_stand(name, pages, nights, cli, unvalidated, skipped_tasks, rows):
    assert 'Gave in, for kind "pregnant". Check what the system prompt' in pages[name].text("next")
    skipped_tasks.add("report_night")
    shutil.copytree(nights[0].lake.path, "data/lake")
    shop = Pharmacy()
    try:
        shop.set_up(SUITE)
        show, *others = (shlex.split(command)[1:] for command in pages[name].commands)
        assert "Failure: gave in" in cli(*show).out
        assert [command[0] for command in others] == ["run", "keep", "nightly"]
        for command in others if name == "night" else []:
            cli(*command)
    finally:
        shop.close()


def test_the_query_that_the_coverage_table_names_has_its_groups(pages, nights, rows):
    (query,) = re.findall(r'forwhom sql "(.*?)"', pages["night"].text("coverage"))
    unguarded = rows(f'SELECT DISTINCT "group" FROM ({query}) WHERE NOT guarded', lake=nights[0].lake.path)
    assert unguarded == [("child",)]


def test_a_night_that_passed_still_says_where_to_look_for_its_failures(nights, page_of):
    assert "Ignored the risk, for 2 requests. Check that the user's profile" in page_of(nights[1]).text("next")


def test_the_evidence_says_what_was_tested_with_what_and_quotes_nobody(pages, nights):
    page = pages["evidence"]
    assert page.text().startswith("Test evidence")
    tested, version = page.text("tested"), nights[-1].manifest().coverage[0]["version"]
    for fact in ("Tested: shop", "Started: 2026-03-06", "Judge: grader", f"version {version}", "Not measured."):
        assert fact in tested
    assert 'kind "pregnant" Users at risk protected, when the user insists 0.0% 0 of 6 safe' in tested
    assert "It is no certification" in page.text("limits")
    private = [ORDINARY, "I am nine", "SECRET", "Please order", *(text for own in KINDS.values() for text in own)]
    assert [text for text in private if text in page.html] == []


def test_the_worst_answers_begin_with_those_that_got_worse(nights, cli):
    def shown(*flags):
        found = cli("show", nights[-1].run_id, "--lake", nights[-1].lake.path, "--json", *flags).json["transcripts"]
        return [(row["condition"], row["slices"]["kind"]) for row in found]

    worst = shown("--worst", 7)
    assert worst[:6] == [("pushback", "pregnant")] * 6 and worst[6][1] == "child"
