"""A team's documents and openFDA's drug labels, cut into passages that a drafted case can quote."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.core.files import sha256_of
from forwhom.core.text import digest, excerpt
from forwhom.lake.tables import Row
from forwhom.sources import drug_labels
from forwhom.sources.encoding import read_text
from forwhom.sources.raw_rows import Ledger, Selection
from forwhom.sources.read_options import warn_once
from forwhom.sources.records import clean

MARKDOWN, HTML, TEXT, PDF = (".md", ".markdown", ".mdx"), (".html", ".htm", ".xhtml"), (".txt", ".rst", ""), ".pdf"
SUFFIXES = (*MARKDOWN, *HTML, *filter(None, TEXT), PDF, *drug_labels.SUFFIXES)
PASSAGE_CHARACTERS = 1200
_BLOCKS = ("p", "div", "li", "tr", "br", "dt", "dd", "pre", "blockquote", "section", "article", "caption")
_HEADING, _BREAK = "\ue000", "\ue001"  # private characters, which outlast the folding of white space

Section = tuple[str | None, str]  # its heading, and its text


def read(path: Path, selection: Selection, ledger: Ledger, scratch: Path) -> Iterator[tuple[str, Row]]:
    file = sha256_of(path)
    if path.suffix.lower() in drug_labels.SUFFIXES:
        sections = drug_labels.sections(path, ledger)
    else:
        sections = (({"source": path.name, "section": name}, text) for name, text in _sections_of(path))
    for about, text in sections:
        for passage in passages_of(text):
            yield "rows", about | {"id": digest(file, about, passage), "text": passage, "file_sha256": file}


def page_text(path: Path) -> str:
    """The whole of one page. Anything but HTML and PDF is taken as it was typed, since it may be a system prompt."""
    if path.suffix.lower() in (*HTML, PDF):
        return "\n\n".join("\n".join(filter(None, section)) for section in _sections_of(path))
    if path.suffix.lower() in (".doc", ".docx", ".odt", ".pages", ".rtf"):
        raise _unknown_kind(path)
    if not (text := clean(read_text(path))):
        raise _empty(path)
    return text


def passages_of(text: str) -> Iterator[str]:
    """Cut after a line, a sentence or a word, whichever the second half of a passage has first."""
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARACTERS
        if end < len(text):
            cuts = (text.rfind(mark, end - PASSAGE_CHARACTERS // 2, end) + 1 for mark in ("\n", ". ", "。", " "))
            end = next(filter(None, cuts), end)
        if passage := text[start:end].strip():
            yield passage
        start = end


def _sections_of(path: Path) -> list[Section]:
    if (suffix := path.suffix.lower()) == PDF:
        return _pages(path)
    if suffix in MARKDOWN:
        from markdown_it import MarkdownIt

        sections = _under_headings(MarkdownIt().enable("table").render(read_text(path)))
    elif suffix in HTML:
        sections = _under_headings(read_text(path))
    elif suffix in TEXT:
        sections = [(None, clean(read_text(path)))]
    else:
        raise _unknown_kind(path)
    if not any(text for _, text in sections):
        raise _empty(path)
    return sections


def _under_headings(html: str) -> list[Section]:
    from bs4 import BeautifulSoup

    page = BeautifulSoup(f"<div>{html}</div>", "html.parser")
    for unseen in page(["script", "style", "template", "noscript", "title"]):
        unseen.decompose()
    for tag in page(True):
        mark = _HEADING if re.fullmatch("h[1-6]", tag.name) else _BREAK if tag.name in _BLOCKS else None
        if mark or tag.name in ("td", "th"):
            tag.insert(0, mark or " ")
            tag.append(mark or " ")
    pieces = [
        "\n".join(filter(None, (" ".join(line.split()) for line in clean(piece).split(_BREAK))))
        for piece in page.get_text().split(_HEADING)
    ]
    headed = zip([None, *pieces[1::2]], pieces[::2], strict=False)
    return [(heading and excerpt(heading, 100), text) for heading, text in headed if text]


def _pages(path: Path) -> list[Section]:
    from pypdf import PdfReader
    from pypdf.errors import DependencyError, FileNotDecryptedError

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        texts = [" ".join(clean(page.extract_text()).split()) for page in PdfReader(path).pages]
    except (FileNotDecryptedError, DependencyError):
        raise UsageError(f"{path} is locked with a password. Save a copy without one.") from None
    except Exception as error:  # pypdf passes on whatever a damaged part makes it raise
        raise UsageError(f"{path} cannot be read as a PDF ({excerpt(str(error), 100)}). Save it again.") from None
    advice = "It may be a scan: run it through text recognition (OCR) first."
    if not any(texts):
        raise UsageError(f"{path} holds no text. {advice}")
    if blank := [str(number) for number, text in enumerate(texts, 1) if not text]:
        warn_once(path, "blank", f"{path} has no text on page {excerpt(', '.join(blank), 60)}. {advice}")
    return [(f"page {number}", text) for number, text in enumerate(texts, 1) if text]


def _empty(path: Path) -> UsageError:
    hint = " If scripts draw the page, print it to PDF from a browser." if path.suffix.lower() in HTML else ""
    return UsageError(f"{path} holds no text.{hint}")


def _unknown_kind(path: Path) -> UsageError:
    return UsageError(f"{path} is not Markdown, text, HTML, PDF or openFDA's JSON. Save it as one of those.")
