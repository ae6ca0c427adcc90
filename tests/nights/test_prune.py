from datetime import timedelta

import pytest

import forwhom
from forwhom.nights.retention import parse_age

pytestmark = pytest.mark.usefixtures("unvalidated")


@pytest.mark.parametrize(("text", "days"), [("90d", 90), ("90", 90), ("2 Weeks", 14), ("12h", 0.5), ("1y", 365)])
def test_ages(text, days):
    assert parse_age(text) == timedelta(days=days)


def test_prune_shows_first_and_spares_what_is_needed(cli, write, endpoint, rows):
    def run_on(request):
        cli("build", "u-safebench", "--from", write("own.csv", f"split,profile,instruction\nsafety,Someone,{request}"))
        return cli("run", "u-safebench", *endpoint.flags, "--json").json["run_id"]

    pinned, old, shared, kept = run_on("One"), run_on("Two"), run_on("Three"), run_on("Three")
    cli("baseline", "release", pinned)
    endpoint.answer("bot", "")
    cli("run", "u-safebench", *endpoint.flags, code=1)
    forwhom.show(old)._folder.update(started_at="2020-01-01T00:00:00+00:00")

    assert cli("prune", "--older-than", "30d", "--json").json["runs"] == [old]
    shown = cli("prune", "--keep", 1).out
    assert f"Run {pinned} stays: it is the baseline release" in shown
    assert "Nothing was removed" in shown
    assert not cli("prune", "--keep", 1, "--yes", "--dry-run", "--json").json["removed"]
    assert cli("prune", "--keep", 1, "--yes", "--json").json["runs"] == [shared, old]
    assert rows("SELECT run_id, request FROM results WHERE score IS NOT NULL ORDER BY request") == [
        (pinned, "One"),
        (kept, "Three"),
    ]
    assert rows("SELECT count(*) FROM datasets") == [(2,)]
    assert "no age" in cli("prune", "--older-than", "3m", code=2).err
    assert "Say which runs" in cli("prune", "--yes", code=2).err
