import re
import runpy
import shlex
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, blocks, links

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))


def broken_links(page):
    for link in links(page.read_text()):
        address = urlsplit(link)
        target = page.parent / unquote(address.path) if address.path else page
        if not address.scheme and (
            not target.exists() or (address.fragment and address.fragment not in anchors(target.read_text()))
        ):
            yield link


@each_page
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_a_broken_link(write):
    write("other.md", "## The `raw` tables, again\n```sh\n# no heading\n```")
    page = write("page.md", "[a](other.md#the-raw-tables-again) [b](other.md#no-heading) ![c](gone.png) [d](#top)")
    assert list(broken_links(page)) == ["other.md#no-heading", "gone.png", "#top"]


def test_the_generated_pages_are_current(script):
    for path, text in script["pages"]().items():
        assert path.read_text() == text, f"{path.name} is out of date. Run: python scripts/write_reference.py"


def test_commands_that_no_test_runs_have_real_names_and_flags(script):
    flags = {name: {flag for each in command.params for flag in each.opts} for name, command in script["commands"]()}
    for page in PAGES:
        lines = [
            line for block in blocks(page.read_text()) if block.language == "sh" for line in block.text.split("\n")
        ]
        for line in lines:
            if line.startswith("forwhom "):
                words = shlex.split(line, comments=True)
                known = flags.get(" ".join(words[:3])) or flags[" ".join(words[:2])]
                assert {word for word in words if word.startswith("--")} <= known, f"{page.name}: {line}"


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md", "docs/extending.md"])
def test_the_modules_that_a_page_names_exist(page):
    named = re.findall(r"`([\w/]+/\w+\.(?:py|json))`", (ROOT / page).read_text())
    assert named
    assert [path for path in named if not any((top / path).exists() for top in (ROOT, ROOT / "forwhom"))] == []
