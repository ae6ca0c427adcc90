"""Reading Markdown pages: their code blocks, the commands in those, and their links."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("data/starter/**/*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]
)
_markdown = MarkdownIt().enable("table")

# What differs between two runs of the same command.
_VARYING = {
    r"\d{8}-\d{6}-[0-9a-z]+": "RUN_ID",
    r"\d{4}-\d\d-\d\d( \d\d:\d\d(:\d\d(\.\d+)?)?)?": "TIME",
    r"[ \t]+": " ",
}


@dataclass
class Block:
    language: str
    title: str | None
    text: str


@dataclass
class Command:
    words: list[str]
    shown: str
    code: int = 0


def blocks(text):
    for token in _markdown.parse(text):
        if token.type == "fence":
            title = re.search(r'title="(.+)"', token.info)
            yield Block(token.info.partition(" ")[0], title and title[1], token.content)


def commands(console):
    """Each `$ command` with the output below it. `$ echo $?` gives the exit code of the command before."""
    found = []
    for entry in re.split(r"^\$ ", console.replace("\\\n", ""), flags=re.M)[1:]:
        typed, shown = re.fullmatch(r'((?:[^"\n]|"[^"]*")*)\n(.*)', entry, re.S).groups()
        if typed == "echo $?":
            found[-1].code = int(shown)
        else:
            found.append(Command(shlex.split(typed, comments=True), shown))
    return found


def shows(shown, printed):
    """Whether a page shows what was printed. `...` stands for any lines, or for any text within a line."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in _lines(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in _lines(printed))))


def _lines(text):
    for pattern, name in _VARYING.items():
        text = re.sub(pattern, name, text)
    return [line.strip() for line in text.splitlines() if line.strip()]


def links(text):
    for token in _markdown.parse(text):
        for child in token.children or []:
            if target := child.attrGet("href") or child.attrGet("src"):
                yield target


def anchors(text):
    """As GitHub makes them from headings."""
    tokens = _markdown.parse(text)
    headings = [tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
