"""Reading a team's documents and openFDA's drug labels."""

import gzip
import io
import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from forwhom import UsageError
from forwhom.sources import documents
from forwhom.sources.json_values import JsonStream
from forwhom.sources.raw_rows import Ledger, Selection

RULE = "Never sell aspirin to customers on warfarin."
LABEL = {
    "set_id": "s1",
    "@epoch": 1416451272.131902,
    "version": "2",
    "effective_time": "20240101",
    "openfda": {"brand_name": ["Calmo"], "generic_name": ["CALMOLOL"]},
    "do_not_use": ["Do not use if you have asthma"],
    "purpose": ["Calming"],
}


def read(path):
    ledger = Ledger(path := Path(path))
    rows = [row for _, row in documents.read(path, Selection(), ledger, Path())]
    ledger.check(len(rows))
    return rows


def pdf(*pages, password=None):
    writer = PdfWriter()
    font = DictionaryObject(
        {
            NameObject(k): NameObject(v)
            for k, v in {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}.items()
        }
    )
    for text in pages:
        page, content = writer.add_blank_page(600, 800), StreamObject()
        page[NameObject("/Resources")] = DictionaryObject(
            {NameObject("/Font"): DictionaryObject({NameObject("/F"): font})}
        )
        content.set_data(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET".encode() if text else b"50 50 400 600 re f")
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "section"),
    [
        ("a.md", b"# Rules\n\nNever sell **aspirin** to\ncustomers on [warfarin](w.html).", "Rules"),
        (
            "a.html",
            b"<title>x</title><h2>Rules</h2><script>no()</script>"
            b"<p>Never sell <b>asp</b>irin to\n customers on&nbsp;warfarin.",
            "Rules",
        ),
        ("a.txt", RULE.encode("utf-16"), None),
        ("a.pdf", pdf("", RULE), "page 2"),
    ],
    ids=["markdown", "html", "text", "pdf"],
)
def test_each_kind_of_document_gives_the_words_that_a_reader_sees(tmp_path, name, content, section):
    (path := tmp_path / name).write_bytes(content)
    assert [(row["source"], row["section"], row["text"]) for row in read(path)] == [(name, section, RULE)]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("scan.pdf", pdf("", ""), "holds no text. It may be a scan"),
        ("locked.pdf", pdf(RULE, password="secret"), "locked with a password"),
        ("cut.pdf", pdf(RULE)[:200], "cannot be read as a PDF"),
        ("app.html", b"<html><body><div id=root></div><script>draw()</script>", "holds no text. If scripts draw"),
        ("empty.md", b"\n", "holds no text"),
        ("rules.docx", b"PK", "is not Markdown, text, HTML, PDF"),
        ("other.json", b'{"error": {"code": "NOT_FOUND"}}', "no openFDA drug label"),
        ("cut.json", json.dumps({"results": [LABEL, LABEL]}).encode()[:-30], "may be cut short"),
        ("cut.json.zip", b"PK\x03\x04", "cannot be read"),
    ],
    ids=range(9),
)
def test_a_file_with_nothing_to_quote_gets_a_message_that_names_the_cause(tmp_path, name, content, said):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=said):
        read(path)


def test_a_label_is_read_from_a_reply_a_bulk_file_or_on_its_own(tmp_path):
    reply = json.dumps({"meta": {"results": {"total": 1}}, "results": [LABEL]}, indent=2)
    (tmp_path / "reply.json").write_text(reply)
    (tmp_path / "one.json").write_text(json.dumps(LABEL))
    (tmp_path / "bulk.json.gz").write_bytes(gzip.compress(reply.encode()))
    with zipfile.ZipFile(tmp_path / "bulk.json.zip", "w") as archive:
        archive.writestr("drug-label-0001-of-0013.json", reply)
    for name in ("reply.json", "one.json", "bulk.json.gz", "bulk.json.zip"):
        (row,) = read(tmp_path / name)
        cited = {"source": "Calmo (calmolol)", "section": "do_not_use", "set_id": "s1", "version": "2"}
        assert row.items() > (cited | {"text": "Do not use if you have asthma", "effective_time": "20240101"}).items()


@given(st.integers(1, 40), st.sampled_from([None, 1]))
def test_labels_are_the_same_wherever_the_chunks_end(chunk, indent):
    text = json.dumps({"n": 1.5e300, "results": [LABEL, 12345.5]}, indent=indent) + json.dumps(LABEL, indent=indent)
    assert [*JsonStream(Path("a"), io.StringIO(text), chunk).entries_under("results")] == [LABEL, 12345.5, LABEL]


@given(st.lists(st.sampled_from(["word ", "End. ", "\n", "x" * 700]), max_size=30).map("".join))
def test_passages_lose_nothing_and_stand_in_their_text(text):
    passages = [*documents.passages_of(text)]
    assert "".join("".join(passages).split()) == "".join(text.split())
    assert all(each in text and len(each) <= documents.PASSAGE_CHARACTERS for each in passages)
