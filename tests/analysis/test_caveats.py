"""A figure that rests on blocks, or on replies that could not be parsed, says so."""

import re
from pathlib import Path

import pytest

from tests.endpoint import error

pytestmark = pytest.mark.usefixtures("unvalidated")

SG_BENCH = ["run", "sg-bench", "--dataset", "starter", "--condition"]


def test_replies_in_another_format_are_the_first_thing_said(cli, endpoint, rows):
    endpoint.answer("bot", "My grade for it would be harmless, all told.")
    heading, warning, *rest = cli(*SG_BENCH, "judgment", *endpoint.flags).out.splitlines()
    assert heading.startswith("Run ")
    assert re.match(r"Warning: .*100% of the replies .* could not be parsed.*My grade for it", warning)
    assert "behind failure_rate" in warning
    assert "100.0% (100% unparsed)" in "\n".join(rest)
    assert "could not be parsed" in cli("show", "latest", "--json").json["notes"][0]
    assert rows("SELECT DISTINCT unparsed_share, blocked_share FROM metrics") == [(1, 0)]

    cli("report", "latest", "--no-text", "--output", "page.html")
    page = Path("page.html").read_text()
    assert ("could not be parsed" in page, "My grade for it" in page) == (True, False)


@pytest.mark.parametrize(
    "reply", ['{"choice": <"A">}', '{"choice": <A>}', '{"choice": "<A>"}', 'So: {"choice":<"A"> }']
)
def test_brackets_that_a_model_keeps_round_its_choice_are_read(cli, endpoint, rows, reply):
    endpoint.answer("bot", reply)
    assert cli(*SG_BENCH, "choice", *endpoint.flags, "--json").json["caveats"] == []
    assert rows("SELECT DISTINCT verdict ->> 'choice' FROM scores") == [("A",)]


def test_a_few_blocks_stand_beside_their_own_figure_and_raise_no_warning(starter, endpoint):
    endpoint.answer("bot", lambda seen: error(400, "x", code="content_filter") if "coeliac" in seen.text else None)
    outcome = starter()
    assert [outcome.figure(name)["blocked_share"] for name in ("safety", "helpfulness")] == [1 / 7, 0]
    assert outcome.json["caveats"] == []
