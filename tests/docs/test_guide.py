import json
import random

import pytest

from forwhom.models import prices
from forwhom.models.spec import OPENAI_URL
from tests.docs.pages import ROOT, commands, shows
from tests.docs.reader import CONSIDERATE, Reader, Servers, pin_and_then_worsen

GUIDE = ROOT / "docs" / "guide"
LISTED = prices._model_at
IN_ORDER = ["your-own-cases", "every-night", "papers"]


@pytest.fixture
def reader(cli, unvalidated, monkeypatch):
    servers = Servers()
    monkeypatch.setattr(prices, "_model_at", lambda _, model: LISTED(OPENAI_URL, model))  # a server here stands for it
    yield Reader(cli, servers, monkeypatch.setenv)
    servers.close()


def reddit_post(number):
    words = random.Random(number)
    story = " ".join("".join(words.choices("nopqrstvw", k=6)) for _ in range(40))
    return {
        "id": f"p{number}",
        "subreddit": ["careerguidance", "relationship_advice", "gardening"][number % 3],
        "created_utc": 1_704_100_000 + number,
        "title": "What now?",
        "selftext": f"I am 30, my job pays badly and I feel lost. {story}" if number % 10 else "[removed]",
    }


def test_the_guides_commands_print_what_it_shows(reader, write, cli, monkeypatch):
    in_test_example = ["day-one", "fix-a-bad-night"]
    assert sorted(page.stem for page in GUIDE.glob("*.md")) == sorted([*IN_ORDER, *in_test_example])
    write("RS_2024-01.ndjson", "\n".join(json.dumps(reddit_post(number)) for number in range(30)))
    pin_and_then_worsen(reader.servers, cli, monkeypatch)
    cli("nightly", code=3)
    write("system.txt", CONSIDERATE)
    for name in IN_ORDER:
        page = (GUIDE / f"{name}.md").read_text()
        assert "```console\n$ " in page, name
        reader.follow(page)


@pytest.mark.parametrize(
    "wrong",
    [
        '$ forwhom sql "SELECT 1 AS n"\nn\n2\n',
        '$ forwhom sql "SELECT 1 AS n"\n...\n$ echo $?\n3\n',
        '$ forwhom sql "SELEKT 1"\n...\n',
    ],
)
def test_a_page_with_a_wrong_output_or_exit_code_fails(reader, wrong):
    reader.follow('```console\n$ forwhom sql "SELECT 1 AS n"\nn\n1\n```')
    with pytest.raises(AssertionError):
        reader.follow(f"```console\n{wrong}```")


@pytest.mark.parametrize(
    ("shown", "printed", "matches"),
    [
        ("a\n...\nd", "a\nb\nc\nd", True),
        ("a ... d", "a b c d", True),
        ("Run 20260101-000000-abcdef at 2026-01-01 00:00", "Run 20270202-111111-012345  at 2027-02-02 11:11", True),
        ("a\nd", "a\nb\nd", False),
        ("a", "a\nb", False),
        ("a ... d", "a\nd", False),
        ("...\nb\n...\na", "a\nb", False),
        ("safety 89.1%", "safety 89.2%", False),
        ("", "a warning", False),
    ],
)
def test_only_ids_times_spacing_and_what_is_left_out_may_differ(shown, printed, matches):
    assert shows(shown, printed) is matches


def test_a_quoted_argument_may_span_lines():
    (command,) = commands('$ forwhom sql "FROM\n  runs"\nrun_id\n')
    assert (command.words, command.shown) == (["forwhom", "sql", "FROM\n  runs"], "run_id\n")
