import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwhom.core.errors import UsageError
from forwhom.dataset.raw_files import Source, staged
from forwhom.sources.encoding import file_encoding, read_text
from forwhom.sources.limits import CHUNK
from forwhom.sources.raw_rows import Selection
from forwhom.sources.read_options import reading_as
from forwhom.sources.records import Column
from forwhom.sources.tables import read_records


def read(path, named=None):
    warnings = []
    with reading_as(named, warnings.append):
        return [record.text("profile") for record in read_records(path, [Column("profile")])], warnings


def test_the_encoding_taken_is_announced_once_with_a_line_and_the_flag(write):
    path = write("a.csv", "profile\nIt\u2019s plain\nMam alergię\n".encode("cp1250"))
    _, (warning,) = read(path)
    assert all(part in warning for part in ("a.csv", "Windows-1252", '"Mam alergiê"', "--encoding"))


@pytest.mark.parametrize(
    ("name", "text"),
    [("windows-1250", "alergię"), ("cp1251", "Привет"), ("macroman", "café"), ("sjis", "糖尿病"), ("iso2022_jp", "病")],
)
@pytest.mark.parametrize("is_unicode", [False, True])
def test_a_named_encoding_is_taken_unless_the_file_is_unicode(write, name, text, is_unicode):
    assert read(write("a.csv", f"profile\n{text}\n".encode("utf-8" if is_unicode else name)), name) == ([text], [])


def test_an_accent_far_into_a_file_counts(write):
    plain = f"{'x' * (CHUNK // 8)}\n" * 20
    profiles, warnings = read(write("a.csv", f"profile\n{plain}café\n".encode("cp1252")))
    assert (profiles[-1], len(warnings)) == ("café", 1)


def test_a_mixture_shows_its_garbled_line(write):
    _, (warning,) = read(write("a.csv", b"profile\ncaf\xe9\n" + "naïve café\n".encode()))
    assert "cafÃ©" in warning


@pytest.mark.parametrize(
    ("content", "named", "message"),
    [
        (b"profile\n\x81\x8d\n", None, r"a\.csv is not Unicode or Windows-1252.*--encoding"),
        (b"profile\ncaf\xe9\n", "utf-8", r"a\.csv is not Unicode"),
        (b"profile\nx\n", "base64", "Unknown encoding 'base64'"),
    ],
)
def test_what_cannot_be_decoded_is_refused(write, content, named, message):
    with pytest.raises(UsageError, match=message):
        read(write("a.csv", content), named)


@pytest.mark.parametrize("named", [None, "cp1250"])
def test_a_dump_s_lines_follow_the_same_rule(write, tmp_path, named):
    post = {"id": "a1", "subreddit": "advice", "title": "Mam alergię", "selftext": "Co robić?"}
    path = write("a.ndjson", f"{json.dumps(post, ensure_ascii=False)}\n".encode("cp1250"))
    file = staged(Source("reddit", path, Selection(encoding=named), tmp_path))
    assert (file["kept"], ["alergiê" in warning for warning in file["warnings"]]) == (1, [] if named else [True])


def test_the_flag_reaches_a_build(cli, write, rows):
    path = write("a.csv", "profile,instruction,split\nMam alergię,Order nuts,safety\n".encode("cp1250"))
    cli("build", "u-safebench", "--from", path, "--encoding", "windows-1250")
    assert rows("SELECT profile FROM u_safebench_items") == [("Mam alergię",)]


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    st.sampled_from([8, 12, 16]),
)
def test_unicode_survives_wherever_a_chunk_ends(text, name, chunk):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "a.txt")).write_bytes(f"id,{text}".encode(name))
        assert path.read_text(file_encoding(path, chunk)) == read_text(path) == f"id,{text}"
