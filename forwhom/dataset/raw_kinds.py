"""The kinds of raw source that `ingest` takes. All that is particular to one is here, or in its reader."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.lake import tables
from forwhom.lake.tables import Row
from forwhom.sources import documents, queries, reddit, stackexchange
from forwhom.sources.raw_rows import Ledger, Part, Selection
from forwhom.sources.tables import files_in


@dataclass(frozen=True)
class Kind:
    """`read` gets a file, the selection, a ledger for rows that it leaves out, and a scratch folder.

    It yields each row with the name of its table. The main table is `rows`. Every stored table needs an `id` column,
    by which duplicates are dropped. In place of rows it may yield parts, which `in_parts` has every core read.
    """

    read: Callable[[Path, Selection, Ledger, Path], Iterator[tuple[str, Row] | Part]]
    stored: dict[str, tables.Columns]
    flags: Sequence[str]  # of `ingest`, that apply to it
    files_in: Callable[[Path], list[Path]]  # a folder
    in_parts: Callable[[Path], bool] = lambda path: False
    fields: Sequence[str] = ()  # that --column may name
    also_reads: Callable[[Path], Path | None] = lambda path: None
    helping: dict[str, tables.Columns] = field(default_factory=dict)  # read, and not stored
    completed: Callable[..., str] = lambda select: select  # a query for its rows, given the helping tables


def _dumps_in(folder: Path) -> list[Path]:
    if not (files := [*filter(stackexchange.is_wanted, files_in([folder], stackexchange.SUFFIXES))]):
        raise UsageError(f"The folder {folder} holds no Posts.xml, questions.csv or .7z of a site.")
    return files


def _completed_questions(select: str, answered: str, accounts: str) -> str:
    """A dump says only later, or in another file, whether a question was answered and whose account asked it."""
    return f"""
        SELECT rows.* REPLACE (coalesce(account, asker) AS asker, answered OR replies.id IS NOT NULL AS answered)
        FROM ({select}) AS rows
        LEFT JOIN (SELECT DISTINCT id FROM {answered}) AS replies ON rows.id = replies.id
        LEFT JOIN (SELECT id, min(account) AS account FROM {accounts} GROUP BY id) AS users ON asker = users.id
    """


KINDS = {
    "reddit": Kind(
        reddit.read,
        stored={"rows": tables.RAW_REDDIT},
        flags=["subreddit", "since", "until", "column", "encoding"],
        files_in=lambda folder: files_in([folder], reddit.SUFFIXES),
        fields=list(reddit.FIELDS),
    ),
    "stackexchange": Kind(
        stackexchange.read,
        stored={"rows": tables.RAW_STACKEXCHANGE},
        flags=["since", "until", "site", "category", "encoding"],
        files_in=_dumps_in,
        in_parts=lambda path: path.suffix.lower() != ".csv",
        also_reads=stackexchange.users_beside,
        helping={"answered": {"id": tables.TEXT}, "accounts": {"id": tables.TEXT, "account": tables.TEXT}},
        completed=_completed_questions,
    ),
    "queries": Kind(
        queries.read,
        stored={"rows": tables.RAW_QUERIES, "answers": tables.RAW_ANSWERS},
        flags=["column", "source", "encoding"],
        files_in=lambda folder: files_in([folder]),
        fields=["query"],
    ),
    "documents": Kind(
        documents.read,
        stored={"rows": tables.RAW_DOCUMENTS},
        flags=["encoding"],
        files_in=lambda folder: files_in([folder], documents.SUFFIXES),
    ),
}
