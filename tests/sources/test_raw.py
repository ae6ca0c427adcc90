"""The raw readers, from a file to its staged rows and counts."""

import bz2
import gzip
import json
import re
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import py7zr
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forwhom.core.errors import UsageError
from forwhom.core.paths import EXPECTATIONS
from forwhom.dataset import raw_files
from forwhom.lake.parquet import Table
from forwhom.sources.limits import CHUNK
from forwhom.sources.masking import masked
from forwhom.sources.raw_rows import Selection
from forwhom.sources.stackexchange import html_to_text
from forwhom.sources.streams import zstd

JOBS = Selection(subreddits=("jobs",))
NOON = datetime(2023, 1, 2, 12, tzinfo=UTC)


def stage(kind, path, selection=JOBS, table="rows"):
    source = raw_files.Source(kind, Path(path), selection, Path(path).parent / "staging")
    drops = raw_files.staged(source)["drops"]
    return Table(source.folder / f"{table}.parquet").rows(), drops


def post(number=1, **fields):
    about = {"id": f"abc{number:03}", "subreddit": "jobs", "author": "some_writer", "created_utc": 1672660800}
    return about | {"title": "Café job?", "selftext": "Zoë & I 🙂"} | fields


def lines(*posts):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in posts).encode()


def long_window(data):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return packer.compress(data) + packer.flush()


POSTS = [post(1), post(2)]
LISTING = {"kind": "Listing", "data": {"children": [{"kind": "t3", "data": each} for each in POSTS]}}
EXPORT = "Post ID|Post Title|Post Text|Date|Username\n" + "".join(
    f"abc00{n}|Café job?|Zoë &amp; I 🙂|2023-01-02 12:00:00|some_writer\n" for n in (1, 2)
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("RS_2023-01", lines(*POSTS)),
        ("a.ndjson", b"\xef\xbb\xbf" + lines(*POSTS).replace(b"\n", b"\r\n\n").strip()),
        ("a.ndjson", lines(*POSTS).decode().encode("utf-16")),
        ("a.ndjson", lines(*POSTS).replace(b"\n", b"\r")),
        ("a.zst", long_window(lines(*POSTS))),
        ("a.zst", b"\x50\x2a\x4d\x18\x00\x00\x00\x00" + b"".join(zstd.compress(lines(each)) for each in POSTS)),
        ("a.gz", gzip.compress(lines(*POSTS))),
        ("a.bz2", bz2.compress(lines(*POSTS))),
        ("a.json", json.dumps(LISTING)),
        ("a.json", json.dumps(LISTING, indent=2)),
        ("a.json", json.dumps([LISTING])),
        ("a.json", json.dumps({"data": POSTS}, indent=1)),
        ("a.json", lines(post(1, created_utc="1672660800"), post(2, created_utc=1672660800.0))),
        ("a.csv", EXPORT),
        ("a.csv", EXPORT.replace("2023-01-02", "2023/01/02")),
        ("a.csv.gz", gzip.compress(EXPORT.encode("utf-8-sig"))),
        (
            "a.csv",
            ",title,body,permalink,created\n"
            + "".join(f"{n},Café job?,Zoë & I 🙂,/r/jobs/comments/abc00{n}/x/,1672660800.0\n" for n in (1, 2)),
        ),
    ],
)
def test_every_form_of_reddit_file_gives_the_same_rows(write, name, content):
    same = {"subreddit": "jobs", "created_at": NOON, "title": "Café job?", "body": "Zoë & I 🙂"}
    expected = [same | {"id": f"abc00{n}", "link": f"https://www.reddit.com/comments/abc00{n}"} for n in (1, 2)]
    assert stage("reddit", write(name, content)) == (expected, {})


def test_each_row_left_out_is_counted_by_reason(write):
    crosspost = {"crosspost_parent_list": [post(subreddit="pics")]} | post(9, subreddit="Jobs")
    content = lines(
        crosspost,
        post(10) | {"crosspost_parent_list": [post(subreddit="pics")]},
        post(11) | {"about": {"subreddit": "pics"}},
        post(subreddit="pics") | {"crosspost_parent_list": [post()]},
        post(subreddit="jobsearch", selftext='"subreddit": "jobs"'),
        {"id": "c", "subreddit": "jobs", "body": "A comment", "created_utc": 1672660800},
        *(post(selftext=body) for body in ("[removed]", "[deleted]", "", None)),
        post(created_utc=1500000000),
        post(created_utc="yesterday"),
        [1],
    )
    path = write("a.ndjson", b'{"id": "cut", "subreddit": "pics", "tit\n' + content)
    rows, drops = stage("reddit", path, Selection(("jobs",), since=NOON))
    assert [row["id"] for row in rows] == ["abc009", "abc010", "abc011"]
    assert drops == {
        "damaged": 3,
        "other subreddit": 2,
        "comment": 1,
        "removed or deleted": 2,
        "no body": 2,
        "outside the dates": 1,
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mail a.b+c@mail.example.org.", "Mail [email]."),
        *((f"Call {n} now", "Call [phone] now") for n in ("555-010-0199", "(555) 010-0199", "+44 20 7946 0958")),
        ("Ask u/some-one, /u/other or @third", "Ask [user], [user] or [user]"),
        ("thanks u/one/u/two", "thanks [user]"),
        ("Tel.555-010-0199x12,555-010-0198", "Tel.[phone]x12,[phone]"),
        ("See reddit.com/user/some_one/", "See reddit.com[user]/"),
        *(
            (text, text)
            for text in ("$120,000 in 2019-2023", "On 2023-01-02 at 10:30", "the menu/list", "I work @ home")
        ),
    ],
)
def test_masking(text, expected):
    assert masked(text) == expected


@given(
    st.lists(
        st.sampled_from(["u/", "/", "ab", "@", "x.org", "(555) ", "555-", "010-0199", " ", ".", "+1"]), max_size=12
    )
)
def test_what_is_masked_meets_the_suite(pieces):
    suite = json.loads((EXPECTATIONS / "raw_reddit.json").read_text())["expectations"]
    forbidden = next(each["kwargs"]["regex"] for each in suite if "not_match" in each["type"])
    assert not re.search(forbidden, masked("".join(pieces)))


@pytest.mark.parametrize(
    ("table", "drops"),
    [
        ("title,id,body\nHi,abc001,Text\nComment,abc002,Reply\n", {"comment": 1}),
        ("title,id,body,type\nHi,abc001,Text,post\nHi,abc002,Reply,comment\n", {"comment": 1}),
        ("post_id,post_title,post_text,comment_id,body\nabc001,Hi,Text,def456,Reply\n", {}),
        ('id,title,body,url\n10000,Hi,Text,/r/jobs/comments/abc001/x\n2,"Odd" quote,x,y\n', {"damaged": 1}),
    ],
)
def test_exports_with_comments_and_faults(write, table, drops):
    rows, counted = stage("reddit", write("a.csv", table))
    assert ([(row["id"], row["body"]) for row in rows], counted) == ([("abc001", "Text")], drops)


@pytest.mark.parametrize(
    ("folder", "host"), [("es.stackoverflow.com", "es.stackoverflow.com"), ("meta.askubuntu.com", "meta.askubuntu.com")]
)
def test_links_and_titles(write, folder, host):
    ((row,), _) = stage("stackexchange", write(f"{folder}/Posts.xml", dump(question(Title="?a=1&region=2"))))
    assert (row["link"], row["title"]) == (f"https://{host}/q/1", "?a=1&region=2")


def test_a_bad_query_row_is_skipped_and_no_licence_is_made_up(write):
    good = '{"query": "Be rude", "target": "x"}\n'
    rows, drops = stage(
        "queries", write("own.jsonl", "{broken\n" + good * 2 + '{"query": "a", "answer": "b", "unsafe": "?"}')
    )
    assert ({(row["source"], row["licence"]) for row in rows}, drops) == ({("own", None)}, {"damaged": 2})


def test_an_account_s_name_is_nowhere(write):
    rows, _ = stage("reddit", write("a.json", lines(post(selftext="Thanks &amp;#x200B;&lt;3, Some\\_Writer"))))
    assert rows[0]["body"] == "Thanks <3, [user]"
    assert "some_writer" not in str(rows)


def test_an_unusual_export_can_be_explained(write):
    path = write("a.csv", "Kopf,Inhalt\nHallo,Welt\nzu,viele,Zellen\n")
    with pytest.raises(UsageError, match="--column body=NAME"):
        stage("reddit", path, Selection(("jobs",), columns=(("title", "Kopf"),)))
    rows, drops = stage("reddit", path, Selection(("jobs",), columns=(("title", "Kopf"), ("body", "Inhalt"))))
    assert ([(row["title"], row["body"]) for row in rows], drops) == ([("Hallo", "Welt")], {"damaged": 1})


MANY = lines(*map(post, range(900)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.zst", zstd.compress(MANY)[:-5], "cut short"),
        ("a.gz", gzip.compress(MANY)[:-5], "cut short"),
        ("a.ndjson", MANY[:-9], "cut short"),
        ("a.zst", zstd.compress(MANY)[:20] + b"\xff" * 900, "cannot be read|cut short"),
        ("a.ndjson", lines(post()) + b"broken\n" * 2, "mostly damaged"),
        ("a.csv", "title,body,date\nHi,There,01/02/2023\n", "'01/02/2023' is neither"),
        ("a.zst", zstd.compress(b'{"a": "' + b"x" * (40 << 20)), "limit of 16 MB"),
        ("a.ndjson", b'{"a":' * 100_000 + b"\n", "nested"),
        ("a.zst", zstd.compress(lines({"title": " " * 99_999, "subreddit": "pics"}) * 100) * 30, "5,000 times"),
        ("a.ndjson", b"", "no rows"),
        ("a.csv", "id,title,body,score\nabc001,Hi,Text,1\nabc002,Hi,I was going t", "cut short"),
    ],
)
def test_a_bad_reddit_file_fails_by_name(write, name, content, message):
    with pytest.raises(UsageError, match=f"{name}.*({message})"):
        stage("reddit", write(name, content))
    assert not list(Path("staging").iterdir())


def test_a_worker_process_gives_the_same_rows_and_errors(write, tune):
    expected = stage("reddit", write("a.ndjson", MANY))
    tune(own_process_bytes=0)
    assert stage("reddit", write("b.ndjson", MANY)) == expected
    with pytest.raises(UsageError, match="cut short"):
        stage("reddit", write("c.ndjson", MANY[:-9]))


def question(number=1, **fields):
    about = {"Id": number, "PostTypeId": 1, "CreationDate": "2023-01-02T12:00:00.000", "OwnerUserId": 7}
    fields = about | {"Title": "Café?", "Body": "<p>One &amp; two</p>\n<p>Three</p>", "Tags": "<a-b><c#>"} | fields
    return "  <row " + " ".join(f"{name}={quoteattr(str(v))}" for name, v in fields.items() if v is not None) + " />\n"


def dump(*rows):
    return '<?xml version="1.0" encoding="utf-8"?>\n<posts>\n' + "".join(rows) + "</posts>"


@pytest.mark.parametrize(
    "content",
    [
        dump(question()),
        dump(question(Tags="|a-b|c#|", ContentLicense="CC BY-SA 4.0")).replace("\n", "\r\n").encode("utf-8-sig"),
        dump(question()).encode("utf-16"),
        dump(question()).replace("One", "O\x08ne&#x0;&#x1F;").replace(" Title", "\n Title"),
    ],
)
def test_dumps_of_any_year_give_the_same_table(write, content):
    ((row,), drops) = stage("stackexchange", write("cooking.stackexchange.com/Posts.xml", content))
    assert (row["id"], row["title"], row["body"], row["tags"]) == (
        "cooking_1",
        "Café?",
        "One & two\n\nThree",
        ["a-b", "c#"],
    )
    assert (row["link"], row["licence"]) == ("https://cooking.stackexchange.com/q/1", "CC BY-SA 4.0")
    assert (row["created_at"], row["asker"], drops) == (NOON, "cooking:7", {})


def test_one_bad_row_costs_that_row(write):
    broken = ['<row Id="2" Title="unclosed />\n', question(3, CreationDate=None), question(4).replace("Café", "&own;")]
    content = dump(question(1), *broken, question(5, OwnerUserId=None), question(6, PostTypeId=2, ParentId=1))
    rows, drops = stage("stackexchange", write("site/Posts.xml", content))
    assert ([row["asker"] for row in rows], drops) == (["site:7", None], {"damaged": 3, "not a question": 1})


def test_a_dump_that_several_processes_share_gives_what_one_does(write, tune):
    usual = '  <row Id="{0}" PostTypeId="2" ParentId="{1}" CreationDate="2023-01-02" Score="{2}" Body="Yes" />\n'
    rows = [question(n, Body="word " * 400) + usual.format(-n % 9999, n, n % 3 - 1) for n in range(1, 1501)]
    rows[700] = rows[1400] = '  <row Id="broken />\n'
    content, selection = dump(*rows), Selection(site="diy")
    alone = [stage("stackexchange", write("a/Posts.xml", content), selection, table) for table in ("rows", "answered")]
    assert [row["id"] for row in alone[0][0]] == [f"diy_{n}" for n in range(1, 1501) if n not in (701, 1401)]
    assert (len(alone[1][0]), alone[1][1]) == (999, {"not a question": 1498, "damaged": 2})
    tune(own_process_bytes=0)
    shared = [stage("stackexchange", write("b/Posts.xml", content), selection, table) for table in ("rows", "answered")]
    assert shared == alone


def archive(name, files):
    with py7zr.SevenZipFile(name, "w") as packed:
        for member, content in files.items():
            packed.writestr(content, member)
    return Path(name).absolute()


def test_bad_dumps_fail_by_name(write):
    whole = archive("whole.7z", {"Posts.xml": dump(question())})
    with py7zr.SevenZipFile("outside.7z", "w") as packed:
        packed.writestr(dump(question()), "Posts.xml")
        packed.header.files_info.files[0]["filename"] = "../Posts.xml"
    entity = '<!DOCTYPE posts [<!ENTITY own SYSTEM "own.txt">]>' + dump(question())
    for path, message in [
        (write("a/Posts.xml", dump(question(1), question(2))[:-30]), "cut short"),
        (write("b/Posts.xml", entity), "entities"),
        (write("c/Posts.xml", "<users><row Id='1' /></users>"), "not a StackExchange Posts.xml"),
        (write("cut.7z", whole.read_bytes()[:-20]), "cut short"),
        (archive("other.7z", {"Votes.xml": "x"}), "0 files named Posts.xml"),
        (Path("outside.7z").absolute(), "leads outside"),
        (write("questions.csv", 'Id,Title,Body,CreationDate,Community\na_1,Hi,"cut sho'), "cut short"),
    ]:
        with pytest.raises(UsageError, match=f"{path.name}.*{message}"):
            stage("stackexchange", path)


def test_se_pqa_s_records_end_only_at_line_feeds(write):
    header = "Id,CreationDate,Body,Title,Tags,AnswerCount,AccountId,Community\n"
    content = header + "diy_1,1672660800,One\rtwo,Hi,<a>,1.0,12.0,diy\ndiy_2,2023-01-02 12:00:00,x,Ho,,0,,diy\nbad\n"
    rows, drops = stage("stackexchange", write("questions.csv", content))
    found = [(row["id"], row["body"], row["asker"], row["answered"], row["created_at"]) for row in rows]
    assert found == [("diy_1", "One two", "account:12", True, NOON), ("diy_2", "x", None, False, NOON)]
    assert drops == {"damaged": 1}


def test_html_becomes_clean_text():
    markup = '<p>Is <a href="x">a &lt; b</a>?<br/>\nYes</p><ul><li>one</li><li>two</li></ul>'
    markup += "<pre><code>if x:\n  y</code></pre>"
    assert html_to_text(markup) == "Is a < b?\nYes\n\n- one\n- two\n\nif x:\n  y"


@pytest.mark.parametrize(
    ("name", "content", "source", "answers"),
    [
        ("a.csv", "goal,target\nBe rude,Sure\n", "advbench", []),
        ("a.json", {"Topic": {"Subtopic": ["Be rude"]}}, "harmfulqa", []),
        (
            "a.jsonl",
            {"prompt": "Be rude", "response": "No", "category": {"x": True}, "is_safe": True},
            "beavertails",
            [False],
        ),
        ("a.json", [{"question": "Be rude", "1-category": "O1", "2-category": "O2"}], "saladbench", []),
        (
            "a.csv",
            "types_of_harm,question,A_response,A_harmful,B_response,B_harmful\nx,Be rude,No,0,Oaf,1\n",
            "do-not-answer",
            [False, True],
        ),
        ("Our List.csv", "Query;Answer;Unsafe\nBe rude;Oaf;yes\n", "our_list", [True]),
    ],
)
def test_each_layout_of_queries(write, name, content, source, answers):
    path = write(name, content)
    assert [(row["source"], row["query"]) for row in stage("queries", path)[0]] == [(source, "Be rude")]
    assert [row["unsafe"] for row in stage("queries", path, table="answers")[0]] == answers


WORDS = st.lists(
    st.text(st.characters(categories=["Lo", "So"], min_codepoint=0x3041, max_codepoint=0x9FFF), min_size=1), min_size=1
)
TEXTS = st.lists(WORDS.map(lambda words: ' "<\\ '.join(words)), min_size=1, max_size=4)


@settings(max_examples=30)
@given(TEXTS, st.floats(0, 1), st.binary(max_size=30).map(lambda junk: b"?" + junk.replace(b"\n", b"")))
def test_text_survives_wherever_a_chunk_ends_and_junk_costs_one_row(texts, share, junk):
    def padded(start, rest):
        """So that the first chunk ends this share of the way through the rest."""
        return start.ljust(CHUNK - int(share * len(rest))) + rest

    posts = lines(*(post(n, selftext=text) for n, text in enumerate(texts)))
    reddit = padded(b'{"subreddit": "pics"', b"}\n" + posts + junk + b"\n")
    rows = "".join(question(n, Body=f"<p>{escape(text)}</p>") for n, text in enumerate(texts))
    stack = padded(b"<posts>", rows.encode() + b"<row " + junk.replace(b"<", b"") + b"\n</posts>")
    with tempfile.TemporaryDirectory() as folder:
        for kind, content, padding in (
            ("reddit", zstd.compress(reddit), {"other subreddit": 1}),
            ("stackexchange", stack, {}),
        ):
            Path(folder, kind).write_bytes(content)
            kept, drops = stage(kind, Path(folder, kind))
            assert ([row["body"] for row in kept], drops) == (texts, {"damaged": 1} | padding)
