"""StackExchange questions from a site's dump of any year, or from SE-PQA's questions.csv."""

import codecs
import csv
import html
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from xml.parsers import expat

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.lake.tables import Row
from forwhom.sources import streams
from forwhom.sources.encoding import decoded
from forwhom.sources.limits import cut_short
from forwhom.sources.masking import masked
from forwhom.sources.raw_rows import Ledger, Part, Selection, moment, unescaped
from forwhom.sources.records import clean

SUFFIXES = (".7z", ".xml", ".csv")
_OWN_DOMAINS = {"mathoverflow": "mathoverflow.net"} | {
    site: f"{site}.com" for site in ("stackoverflow", "serverfault", "superuser", "askubuntu", "stackapps")
}
# Older dumps state no licence. It follows from the date.
_LICENCE_SINCE = {datetime(2018, 5, 2, tzinfo=UTC): "CC BY-SA 4.0", datetime(2011, 4, 8, tzinfo=UTC): "CC BY-SA 3.0"}
_ANSWER = re.compile(rb' Id="\d+" PostTypeId="2" ParentId="(\d+)" CreationDate="[^"]*" Score="(-?\d+)" ')
# XML forbids these, and dumps have them all the same.
_FORBIDDEN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|&#x0*(?:[0-8bcef]|1[0-9a-f]|d[89a-f][0-9a-f]{2}|fff[ef]);"
    r"|&#0*(?:[0-8]|1[124-9]|2\d|3[01]);",
    re.IGNORECASE,
)


def is_wanted(path: Path) -> bool:
    """Of the files in a folder. A dump's other tables are not posts."""
    name = path.name.lower()
    return name in ("posts.xml", "questions.csv") or bool(re.fullmatch(r"(?!.*\.com-(?!posts\.)).*\.7z", name))


def users_beside(path: Path) -> Path | None:
    return next((file for file in path.parent.glob("*") if file.name.lower() == "users.xml"), None)


def read(path: Path, selection: Selection, ledger: Ledger, scratch: Path) -> Iterator[tuple[str, Row] | Part]:
    """Yields `rows`; and `answered` and `accounts`, by which they are completed once the file has been read."""
    if path.suffix.lower() == ".csv":
        yield from _se_pqa(path, selection, ledger)
        return
    is_archive = path.suffix.lower() == ".7z"
    site = selection.site or _site_named(path.stem if is_archive else path.absolute().parent.name)
    posts = _unpack(path, scratch) if is_archive else path
    yield from (partial(_posts, block, path, site, selection) for block in _blocks(posts, "posts", shown=path))
    if users := users_beside(posts):
        shown = path if is_archive else users
        yield from (partial(_accounts, block, shown, site) for block in _blocks(users, "users", shown))


def _posts(
    block: list[bytes], shown: Path, site: str, selection: Selection, ledger: Ledger
) -> Iterator[tuple[str, Row]]:
    for fields in _post_rows(block, shown, ledger):
        try:
            if fields["PostTypeId"] != "1":
                if fields["PostTypeId"] == "2" and not fields.get("Score", "0").startswith("-"):
                    yield "answered", {"id": f"{site}_{fields.get('ParentId')}"}
                ledger.drop("not a question")
            elif question := _question(fields, site, html_to_text(fields.get("Body", "")), selection, ledger):
                owner = fields.get("OwnerUserId", "")
                yield "rows", {"asker": f"{site}:{owner}" if owner.isdigit() else None, "answered": False} | question
        except (KeyError, ValueError) as problem:
            ledger.damaged(f"a row lacks {problem}" if isinstance(problem, KeyError) else problem)


def _post_rows(block: list[bytes], shown: Path, ledger: Ledger) -> Iterator[dict[str, str]]:
    """Most of a dump is answers, of which only the first few fields matter. So a usual one is not parsed whole."""
    for row in block:
        if answer := _ANSWER.match(row):
            yield {"PostTypeId": "2", "ParentId": answer[1].decode(), "Score": answer[2].decode()}
        else:
            yield from _rows([row], shown, ledger)


def _accounts(block: list[bytes], shown: Path, site: str, _: Ledger) -> Iterator[tuple[str, Row]]:
    for fields in _rows(block, shown, Ledger(shown)):  # a damaged user is no lost post
        if fields.get("AccountId", "").isdigit():
            yield "accounts", {"id": f"{site}:{fields.get('Id')}", "account": f"account:{fields['AccountId']}"}


def _site_named(name: str) -> str:
    """`beer.stackexchange.com` is beer. Old dumps put `meta` first, and new ones last."""
    site = re.sub(r"(\.stackexchange)?\.(com|net)\b.*$", "", name.lower())
    return re.sub(r"^meta\.(.+)", r"\1.meta", site)


def _host(site: str) -> str:
    parts = site.split(".")
    if own := next((part for part in parts if part in _OWN_DOMAINS), None):
        return ".".join([*(part for part in parts if part != own), _OWN_DOMAINS[own]])
    return f"{site}.stackexchange.com"


def _question(fields: Mapping[str, str], site: str, body: str, selection: Selection, ledger: Ledger) -> Row | None:
    number, created_at = fields["Id"].rpartition("_")[2], moment(fields["CreationDate"])
    title = clean(unescaped(fields.get("Title", "")))
    reasons = {"outside the dates": selection.excludes(created_at), "no title": not title, "no body": not body}
    if ledger.drops_for(reasons):
        return None
    by_date = next((name for since, name in _LICENCE_SINCE.items() if created_at >= since), "CC BY-SA 2.5")
    return {
        "id": f"{site}_{number}",
        "site": site,
        "created_at": created_at,
        # An @ or a /u/ here is far more often code than a person.
        "title": masked(title, mentions=False),
        "body": masked(body, mentions=False),
        "tags": re.findall(r"[^<>|,\s'\[\]]+", fields.get("Tags", "")),
        "link": f"https://{_host(site)}/q/{number}" if re.fullmatch(r"[a-z0-9.-]+", site) else None,
        "licence": fields.get("ContentLicense") or by_date,
        "category": selection.category,
    }


def html_to_text(markup: str) -> str:
    """Paragraphs stay apart and code keeps its layout. A dump's HTML is sanitised, so every `<` begins a tag."""
    text = re.sub(r"(?i)<li\b[^<>]*>\s*(<p>)?", "\n- ", markup)
    text = re.sub(r"(?i)<br\s*/?>\n?|</tr>", "\n", re.sub(r"(?i)</t[dh]>\n?", " ", text))
    text = re.sub(r"(?i)</?(p|div|pre|blockquote|h\d|ul|ol|hr|table)\b[^<>]*>", "\n\n", text)
    text = clean(html.unescape(re.sub(r"<[a-zA-Z/!][^<>]*>", "", text)))
    return re.sub(r"\n\n\n+", "\n\n", "\n".join(line.rstrip() for line in text.split("\n")))


def _blocks(path: Path, root: str, shown: Path) -> Iterator[list[bytes]]:
    """What follows each `<row`, a megabyte at a time."""
    stream = streams.chunks(path)
    head = next(stream, b"")
    stream = chain([head], stream)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        stream = (decoder.decode(chunk).encode() for chunk in stream)
    blocks = filter(None, streams.pieces(shown, stream, lambda data: data.split(b"<row")))
    last, *first = next(blocks)
    if b"<!DOCTYPE" in last or b"<!ENTITY" in last:
        raise UsageError(f"{shown} declares a DTD or entities, which no StackExchange dump does. They are refused.")
    if f"<{root}".encode() not in last:
        raise UsageError(f"{shown} is not a StackExchange {root.capitalize()}.xml: it does not begin with <{root}>.")
    for block in filter(None, chain([first], blocks)):
        last = block[-1]
        yield block
    if f"</{root}>".encode() not in last:
        raise cut_short(shown)


def _rows(block: Iterable[bytes], shown: Path, ledger: Ledger) -> Iterator[dict[str, str]]:
    """Each row is parsed alone. So a bad one costs only itself, and no parser ever sees a DTD or an entity."""
    for row in block:
        try:
            text = decoded(row[: row.rfind(b"/>") + 2], shown)
            try:
                yield _attributes(text)
            except expat.ExpatError:
                yield _attributes(_FORBIDDEN.sub("", text))
        except (expat.ExpatError, UnicodeError) as problem:
            ledger.damaged(f"a row is not XML ({problem})")


def _attributes(row: str) -> dict[str, str]:
    parser, found = expat.ParserCreate(), list[dict[str, str]]()
    parser.StartElementHandler = lambda _, attributes: found.append(attributes)
    parser.Parse(f"<row{row}", True)
    return found[0]


def _unpack(archive: Path, scratch: Path) -> Path:
    import py7zr

    try:
        with py7zr.SevenZipFile(archive) as packed:
            members = packed.list()
            for member in members:
                name = PurePosixPath(member.filename.replace("\\", "/"))
                if name.is_absolute() or ".." in name.parts or member.is_symlink:
                    raise UsageError(f"{archive} holds a link or a path that leads outside it, {member.filename!r}.")
            streams.check_expansion(archive, sum(member.uncompressed for member in members))
            wanted = [m.filename for m in members if Path(m.filename).name.lower() in ("posts.xml", "users.xml")]
            posts = [name for name in wanted if name.lower().endswith("posts.xml")]
            if len(posts) != 1:
                raise UsageError(f"{archive} holds {len(posts)} files named Posts.xml, and a site's dump has one.")
            packed.extract(scratch, wanted)
    except (UsageError, OSError):
        raise
    except Exception as error:  # py7zr passes on whatever its decoders raise
        raise UsageError(f"{archive} is cut short or damaged ({excerpt(repr(error), 80)}). Fetch it again.") from None
    return Path(scratch, posts[0])


def _se_pqa(path: Path, selection: Selection, ledger: Ledger) -> Iterator[tuple[str, Row]]:
    """Only a line feed ends a record there: bodies hold bare carriage returns."""
    csv.field_size_limit(streams.MAX_ROW_BYTES)
    pieces = chain.from_iterable(streams.pieces(path, streams.chunks(path), streams.lines))

    def line(piece: bytes) -> str:
        return decoded(piece, path).lstrip("\ufeff").rstrip("\r\n").replace("\r", " ") + "\n"

    records = csv.DictReader(map(line, pieces), strict=True)  # unlike a generator, `map` outlives a bad line
    while True:
        try:
            if missing := {"Id", "Title", "Body", "CreationDate", "Community"} - set(records.fieldnames or []):
                raise UsageError(f"{path} is not SE-PQA's questions.csv: it lacks {', '.join(sorted(missing))}.")
            fields = next(records)
            if None in fields or None in fields.values():
                raise ValueError(f"line {records.line_num} has the wrong number of cells")
            if question := _question(fields, fields["Community"], clean(fields["Body"]), selection, ledger):
                account = clean(fields.get("AccountId"))
                asker = f"account:{account}" if account.isdigit() else None
                answered = clean(fields.get("AnswerCount", "1")) not in ("", "0")
                yield "rows", {"asker": asker, "answered": answered} | question
        except StopIteration:
            return
        except (csv.Error, ValueError) as problem:
            if "unexpected end of data" in str(problem):
                raise cut_short(path) from None
            ledger.damaged(problem)
