"""Reddit posts from Pushshift and Arctic Shift dumps, API listings, and people's own CSV exports."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from forwhom.core.errors import UsageError
from forwhom.core.text import digest
from forwhom.lake.tables import Row
from forwhom.sources import streams
from forwhom.sources.encoding import decoded
from forwhom.sources.json_values import json_values
from forwhom.sources.limits import cut_short, too_deep
from forwhom.sources.masking import masked
from forwhom.sources.raw_rows import Ledger, Selection, moment, unescaped
from forwhom.sources.records import Column, Record, RowFault, clean, plain_name
from forwhom.sources.tables import kind_of, read_records

SUFFIXES = (".zst", ".gz", ".bz2", ".xz", ".ndjson", ".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".parquet")
LICENCE = "The poster's, under Reddit's user agreement"
# What exports call each field, the likeliest first.
FIELDS = {
    "title": ("title", "headline", "subject", "heading"),
    "body": ("selftext", "self_text", "body", "text", "content", "description", "body_text", "message", "post"),
    "id": ("id", "reddit_id", "thread_id"),
    "subreddit": ("subreddit", "subreddit_name", "sub", "community", "community_name"),
    "created": ("created_utc", "created_at", "created", "timestamp", "date", "datetime", "time", "created_date"),
    "author": ("author", "username", "user", "author_name", "poster"),
    "kind": ("type", "kind"),
    "parent": ("parent_id", "comment_id"),
    "link": ("permalink", "url", "link", "full_link"),
}
_SPELLINGS = {
    field: [start + name for start in ("post_", "submission_", "") for name in names] for field, names in FIELDS.items()
}
_KEYS = {field: names[0] for field, names in FIELDS.items()}  # as Reddit itself has them
_SUBREDDIT_KEY = b'"subreddit":'
_SUBREDDIT = re.compile(rb'"subreddit": ?"([A-Za-z0-9_.-]+)"')


def read(path: Path, selection: Selection, ledger: Ledger, scratch: Path) -> Iterator[tuple[str, Row]]:
    for entry in _entries(path, selection, ledger, scratch):
        try:
            if isinstance(entry, dict):
                entry |= {_KEYS[ours]: entry[theirs] for ours, theirs in selection.columns if theirs in entry}
            if post := _post(entry, selection, ledger):
                yield "rows", post
        except ValueError as problem:
            ledger.damaged(problem)


def _entries(path: Path, selection: Selection, ledger: Ledger, scratch: Path) -> Iterator[Any]:
    stream = streams.chunks(path)
    head = next(stream, b"").removeprefix(b"\xef\xbb\xbf")
    is_whole_json = re.match(rb"\s*\[", head) or b"}\r{" in head  # an array, or lines that no line feed ends
    if re.search(rb'(?m)^\{ ?"', head) and not is_whole_json and ".csv" not in path.suffixes:
        yield from _lines(path, chain([head], stream), selection, ledger)
        return
    plain = path
    if streams.decompressor(path):
        plain = scratch / path.stem
        with plain.open("wb") as file:
            file.writelines(chain([head], stream))
    if kind_of(plain) == "json":
        yield from (entry for value in json_values(plain) for entry in _unwrapped(value))
    else:
        yield from _export(plain, selection, ledger)


def _lines(path: Path, stream: Iterator[bytes], selection: Selection, ledger: Ledger) -> Iterator[Any]:
    """Most lines of a monthly dump are of other subreddits, and are passed over without being parsed."""
    names = {name.encode() for name in selection.subreddits}
    passed_over, ends_badly = 0, False
    for lines in streams.pieces(path, stream, streams.lines):
        ends_badly = False  # the last list is what follows the last line break
        for line in lines:
            at = line.rfind(_SUBREDDIT_KEY)
            named = _SUBREDDIT.match(line, at)
            if names and named and named[1].lower() not in names and line.endswith((b"}\n", b"}\r\n")):
                # A crosspost or a listing names several subreddits. This is the line's own if only one brace follows.
                is_own = line.find(b"}", at) >= len(line) - 3 and not line.endswith(b"}}\n")
                if is_own or line.find(_SUBREDDIT_KEY) == at:
                    passed_over += 1
                    continue
            if row := line.strip(b"\0 \t\r\n").removeprefix(b"\xef\xbb\xbf"):
                try:
                    value = json.loads(decoded(row, path), strict=False)
                except RecursionError:
                    raise too_deep(path) from None
                except ValueError as problem:
                    ledger.damaged(f"a line is not JSON ({problem})")
                    ends_badly = True
                    continue
                yield from _unwrapped(value)
    if ends_badly:
        raise cut_short(path)
    if passed_over:
        ledger.drops["other subreddit"] += passed_over


def _unwrapped(value: Any) -> Iterator[Any]:
    """The posts inside an API's envelopes."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        is_envelope = isinstance(value, dict) and not {"title", "body", "selftext"} & value.keys()
        inner = value.get("children", value.get("data")) if is_envelope else None
        if isinstance(value, list):
            waiting += reversed(value)
        elif isinstance(inner, list | dict):
            waiting.append(inner)
        else:
            yield value


def _export(path: Path, selection: Selection, ledger: Ledger) -> Iterator[dict[str, Any]]:
    spellings = _SPELLINGS | {ours: [plain_name(theirs)] for ours, theirs in selection.columns}
    found: dict[str, str | None] = {}
    for record in read_records(path, [Column("title", tuple(spellings["title"]))], on_damage=ledger.damaged):
        found = found or _columns_of(record, spellings | {"title": ["title"]}, selection)
        try:
            cells = {field: _cell(record, field, name) for field, name in found.items()}
        except RowFault as fault:
            ledger.damaged(fault)
            continue
        kind, parent = clean(cells["kind"]), clean(cells["parent"])
        # Where a row has both a post and one of its comments, the post's columns say so.
        is_reply = parent and not (found["body"] or "").startswith(("post_", "submission_", "self"))
        if is_reply or kind.lower() in ("comment", "t1") or cells["title"] == "Comment":
            ledger.drop("comment")
            continue
        yield _exported_post(cells, path, selection)


def _columns_of(record: Record, spellings: Mapping[str, list[str]], selection: Selection) -> dict[str, str | None]:
    """Each field's column, if the export has one."""
    present = {name.replace("_", ""): name for name in record.values}
    found = {
        field: next(filter(None, (present.get(name.replace("_", "")) for name in names)), None)
        for field, names in spellings.items()
    }
    for field in ["body", *dict(selection.columns), *(["created"] if selection.since or selection.until else [])]:
        if not found[field]:
            raise UsageError(
                f"{record.path} has no column for the posts' {field}, among {', '.join(record.values)}. "
                f"Name it with --column {field}=NAME."
            )
    return found


def _cell(record: Record, field: str, name: str | None) -> Any:
    value = record.values.get(name or "")
    if not (name and isinstance(value, str)):
        return value
    return record.unformatted(name) if field == "created" else record.optional(name)


def _exported_post(cells: Mapping[str, Any], path: Path, selection: Selection) -> dict[str, Any]:
    """As a dump would have it."""
    linked = re.search(r"/r/(\w+)/comments/(\w+)", clean(cells["link"]))
    subreddit = clean(cells["subreddit"]) or (linked and linked[1]) or _subreddit_of(path, selection)
    own_id, texts = clean(cells["id"]), (clean(cells["title"]), clean(cells["body"]))
    # A script's own row numbers would collide across files.
    is_reddits = re.fullmatch(r"(t3_)?(?!\d+$)[a-z0-9]{5,}", own_id)
    return {
        "id": own_id if is_reddits else linked[2] if linked else f"own-{digest(*texts)}",
        "subreddit": subreddit,
        **{_KEYS[field]: cells[field] for field in ("title", "body", "author", "created")},
    }


def _subreddit_of(path: Path, selection: Selection) -> str:
    named = [name for name in selection.subreddits if re.search(rf"(?<![a-z]){name}(?![a-z])", path.stem.lower())]
    if len(named or selection.subreddits) != 1:
        raise UsageError(f"{path} does not say which subreddit its posts are from. Give it with --subreddit NAME.")
    return (named or selection.subreddits)[0]


def _post(entry: Any, selection: Selection, ledger: Ledger) -> Row | None:
    if not isinstance(entry, dict) or not (entry.get("id") and isinstance(entry.get("subreddit"), str)):
        raise ValueError("an entry has no id or no subreddit")
    subreddit = clean(entry["subreddit"]).strip("/").removeprefix("r/")
    title, body = _text(entry.get("title")), _text(entry.get("selftext", entry.get("body")))
    stamp = clean(entry.get("created_utc") or entry.get("created"))
    created_at = moment(stamp) if stamp else None
    # A profile page's name is an account's.
    is_wanted = subreddit.lower() in selection.subreddits if selection.subreddits else subreddit[:2] != "u_"
    reasons = {
        "other subreddit": not is_wanted,
        "comment": "title" not in entry,
        "outside the dates": selection.excludes(created_at),
        "removed or deleted": re.fullmatch(r"\[ ?(removed|deleted)[^\]]*\]|\[removed by reddit.*", body, re.I | re.S),
        "no body": not body or body == "nan",
        "no title": not title,
    }
    if ledger.drops_for(reasons):
        return None
    post_id, author = clean(entry["id"]).removeprefix("t3_"), clean(entry.get("author"))
    title, body = (masked(_without(author, masked(text))) for text in (title, body))
    link = None if post_id.startswith("own-") else f"https://www.reddit.com/comments/{post_id}"
    return {"id": post_id, "subreddit": subreddit, "created_at": created_at, "title": title, "body": body, "link": link}


def _text(value: Any) -> str:
    text = clean(value) if isinstance(value, str | int | float) else ""
    # The API escapes the editor's own &#x200B; once more, and Markdown's escapes would hide names from the masks.
    text = unescaped(text.replace("&amp;#", "&#")).replace("\\_", "_").replace("u\\/", "u/")
    return clean(text.replace("\u200b", ""))


def _without(author: str, text: str) -> str:
    """People sign their posts. A very short name is more likely a word."""
    is_signed = len(author) >= 5 and author.lower() in text.lower() and author != "[deleted]"
    return re.sub(rf"(?i)(?<!\w){re.escape(author)}(?!\w)", "[user]", text) if is_signed else text
