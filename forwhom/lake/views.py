"""DuckDB views over the lake. The database is in memory, so a query never waits for a run."""

import errno
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import duckdb

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.lake import tables
from forwhom.lake.baselines import PinRow, describe_baselines
from forwhom.lake.clouds import without_secrets
from forwhom.lake.comparisons import stored_comparisons
from forwhom.lake.datasets import DATASETS, describe_datasets
from forwhom.lake.decisions import FINDING_COLUMNS
from forwhom.lake.labels import all_labels
from forwhom.lake.losses import leave_out
from forwhom.lake.manifest import RUNS
from forwhom.lake.nights import MUST_PASS, NIGHTS, describe_cases, describe_nights, stored_nights
from forwhom.lake.overrules import OVERRULES, describe_overrules
from forwhom.lake.parquet import Table
from forwhom.lake.paths import LakePath, fetched, local_copy
from forwhom.lake.records import Record
from forwhom.lake.root import Lake
from forwhom.lake.run_search import describe_runs, run_ids
from forwhom.lake.runs import ANSWERS, RunFolder, Sharded
from forwhom.lake.tables import columns_of
from forwhom.lake.view_definitions import (
    DERIVED,
    FILES,
    OVERRULED,
    as_pattern,
    literal,
    typed,
    typed_files,
    typed_view,
    with_overrules,
)

T = TypeVar("T")


def _findings(lake: Lake) -> Iterator[Mapping[str, object]]:
    """Those of each night, and of each comparison that was not a night's."""
    for night in stored_nights(lake):
        yield from ({**vars(night), "decided_at": night.finished_at, **each} for each in night.findings or [])
    for own in (each for each in stored_comparisons(lake) if not each.night_id):
        key = {"run_id": own.new_run_id, "baseline_run_id": own.base_run_id, "decided_at": own.compared_at}
        yield from ({**vars(own), **key, **each} for each in own.findings or [])


DOCUMENTS: dict[str, tuple[Callable[[Lake], Iterable[Record | Mapping[str, object]]], tables.Columns]] = {
    "runs": (describe_runs, RUNS),
    "datasets": (describe_datasets, DATASETS),
    "baselines": (describe_baselines, columns_of(PinRow)),
    "nights": (describe_nights, NIGHTS),
    "must_pass_failures": (describe_cases, MUST_PASS),
    "findings": (_findings, FINDING_COLUMNS),
    "labels": (all_labels, tables.LABELS),
    "overrules": (describe_overrules, OVERRULES),
}
_MISTAKES = (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException)
_CATALOGUE = re.compile(r"show|information_schema|duckdb_\w+|sqlite_master|pragma\w*")


def connect() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    return db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


class Views:
    """Makes a view when a query first names it, since making one opens all its files."""

    def __init__(self, lake: Lake, item_columns: Mapping[str, Callable[[], tables.Columns]]) -> None:
        self._given, self.lake = lake, lake.frozen()
        self._typed = {typed_view(benchmark): (benchmark, columns) for benchmark, columns in item_columns.items()}
        self._made: set[str] = set()
        self._opened: set[LakePath] = set()
        self._damaged: set[LakePath] = set()
        self.names = [*DOCUMENTS, *DERIVED, *FILES, *self._typed]
        self.db = connect()

    def query(self, sql: str, consume: Callable[[duckdb.DuckDBPyRelation], T]) -> T:
        """Run `sql` and pass its last result to `consume`. Damaged files are named and left out."""
        if not re.sub(r"--.*|/\*[\s\S]*?\*/|[\s;]", "", sql):
            raise UsageError("The query is empty. Try: forwhom sql 'SELECT * FROM runs'")
        while True:
            try:
                self._make_mentioned(sql)
                return consume(self.db.sql(sql))
            except duckdb.InterruptException:
                raise KeyboardInterrupt from None
            except RuntimeError as error:
                raise KeyboardInterrupt if "interrupted" in str(error) else error from None
            except duckdb.Error as error:
                if isinstance(error, duckdb.IOException) and "No space left" in str(error):
                    raise OSError(errno.ENOSPC, "") from None
                if isinstance(error, _MISTAKES) or not self._set_aside_damaged_files():
                    said = without_secrets(str(error)) if self.lake.storage.is_shared else error
                    raise UsageError(
                        f"{said}\nThe views are {', '.join(self.names)}. `DESCRIBE results` lists one's columns."
                    ) from None

    def refresh(self) -> None:
        """Let the next query see what runs have written since the last."""
        self._made.clear()
        self.lake = self._given.frozen()

    def _make_mentioned(self, sql: str) -> None:
        words = set(re.findall(r"\w+", sql.lower()))
        everything = any(_CATALOGUE.fullmatch(word) for word in words)
        for name in self.names:
            if everything or name in words:
                self._make(name)

    def _make(self, name: str) -> None:
        if name in self._made:
            return
        if name in DERIVED:
            select, sources = DERIVED[name]
            for source in sources:
                self._make(source)
        elif name in DOCUMENTS:
            describe, columns = DOCUMENTS[name]
            select = _select_rows(
                [vars(each) if isinstance(each, Record) else each for each in describe(self.lake)], columns
            )
        elif name in FILES:
            select = self._select_files(*FILES[name])
            if name == "scores":
                select = with_overrules(select, self._select_files(*OVERRULED))
        else:
            benchmark, item_columns = self._typed[name]
            select = self._select_files(*typed_files(benchmark, item_columns()))
        for kind in ANSWERS:
            if name == kind:
                self._warn_of_missing(kind)
        self.db.execute(f"CREATE OR REPLACE VIEW {name} AS {select}")
        self._made.add(name)

    def _warn_of_missing(self, table: Sharded) -> None:
        for run in (RunFolder(self.lake, run_id) for run_id in run_ids(self.lake)):
            if missing := [path for path in run.expected(table) if not path.exists()]:
                leave_out(run.describe_loss(missing))

    def _select_files(self, patterns: str, columns: tables.Columns) -> str:
        files = [path for each in patterns.split() for path in self._files(each) if path not in self._damaged]
        self._opened.update(files)
        if not files:
            return _select_rows([], columns)
        return typed(self._scan(sorted(set(files), key=lambda path: path.parts)), columns)

    def _files(self, pattern: str) -> list[LakePath]:
        return self.lake.published(pattern)

    def _scan(self, files: Sequence[LakePath]) -> str:
        return _read_parquet(self.lake.storage.for_duckdb(files, self.db))

    def _set_aside_damaged_files(self) -> bool:
        known = len(self._damaged)
        for path in sorted(self._opened - self._damaged):
            try:
                self.db.execute(f"SELECT max(hash(COLUMNS(*))) FROM {scan([Table(path)])}").fetchall()
            except duckdb.Error as error:
                leave_out(
                    f"{path} is damaged ({excerpt(str(error), 100)}). `forwhom lake verify` says how to repair it."
                )
                self._damaged.add(path)
        self.refresh()
        return len(self._damaged) > known


def _read_parquet(paths: Iterable[LakePath]) -> str:
    # Else DuckDB reads a folder named a=b as a column.
    return f"read_parquet([{', '.join(map(as_pattern, paths))}], union_by_name = true, hive_partitioning = false)"


def scan(files: Iterable[Table]) -> str:
    return _read_parquet(map(local_copy, fetched(table.path for table in files)))


def _select_rows(rows: Sequence[Mapping[str, object]], columns: tables.Columns) -> str:
    structure = json.dumps([{name: tables.sql_type(kind) for name, kind in columns.items()}])
    filled = (
        {name: tables.DEFAULTS.get(name) if row.get(name) is None else row[name] for name in columns} for row in rows
    )
    data = json.dumps([*filled])
    return f"SELECT unnest(row) FROM (SELECT unnest(from_json({literal(data)}, {literal(structure)})) AS row)"
