"""DuckDB views over the lake. The database is in memory, so a query never waits for a run."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import duckdb

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.lake import tables
from forwhom.lake.baselines import Pin, describe_baselines
from forwhom.lake.calibrations import CALIBRATIONS, DISAGREEMENTS
from forwhom.lake.comparisons import COMPARISONS, FLIPS, GROUPS
from forwhom.lake.datasets import DATASETS, describe_datasets
from forwhom.lake.findings import UNSTABLE
from forwhom.lake.groups import GROUP_METRICS
from forwhom.lake.labels import all_labels
from forwhom.lake.manifest import METRICS, REMEDIES, RUNS, WAYS
from forwhom.lake.nights import MUST_PASS, NIGHTS, describe_cases, describe_nights
from forwhom.lake.overrules import OVERRULES, describe_overrules
from forwhom.lake.parquet import Table
from forwhom.lake.root import Lake
from forwhom.lake.runs import ANSWERS, RunFolder, Sharded, describe_runs, run_ids
from forwhom.lake.tables import columns_of

log = logging.getLogger(__name__)
T = TypeVar("T")

_FILES: dict[str, tuple[str, tables.Columns]] = {
    "items": ("datasets/*/*/*/items.parquet", tables.ITEMS),
    "item_metadata": ("datasets/*/*/*/metadata.parquet", tables.METADATA),
    "pools": ("datasets/*/*/*/pools.parquet", tables.POOLS),
    "drops": ("datasets/*/*/*/drops.parquet raw/*/*/drops.parquet runs/*/drops.parquet", tables.DROPS),
    "lineage": ("datasets/*/*/*/lineage.parquet", tables.LINEAGE),
    "validations": ("validations/*.parquet", tables.VALIDATIONS),
    "calls": ("runs/*/calls/*.parquet", tables.CALLS),
    "responses": ("runs/*/responses/*.parquet", tables.RESPONSES),
    "scores": ("runs/*/scores/*.parquet", tables.SCORES),
    "unstable": ("runs/*/unstable.parquet", UNSTABLE),
    "metrics": ("runs/*/metrics.parquet", METRICS),
    "remedies": ("runs/*/remedies.parquet", REMEDIES),
    "ways": ("runs/*/ways.parquet", WAYS),
    "comparisons": ("comparisons/*/figures.parquet", COMPARISONS),
    "groups": ("comparisons/*/groups.parquet", GROUPS),
    "group_metrics": ("runs/*/groups.parquet", GROUP_METRICS),
    "flips": ("comparisons/*/flips.parquet", FLIPS),
    "calibrations": ("calibrations/*/figures.parquet", CALIBRATIONS),
    "disagreements": ("calibrations/*/disagreements.parquet", DISAGREEMENTS),
    "raw_reddit": ("raw/reddit/*/rows.parquet", tables.RAW_REDDIT),
    "raw_stackexchange": ("raw/stackexchange/*/rows.parquet", tables.RAW_STACKEXCHANGE),
    "raw_queries": ("raw/queries/*/rows.parquet", tables.RAW_QUERIES),
    "raw_answers": ("raw/queries/*/answers.parquet", tables.RAW_ANSWERS),
}
_MANIFESTS: dict[str, tuple[Callable[[Lake], Sequence[Mapping[str, object]]], tables.Columns]] = {
    "runs": (describe_runs, RUNS),
    "datasets": (describe_datasets, DATASETS),
    "baselines": (describe_baselines, columns_of(Pin)),
    "nights": (describe_nights, NIGHTS),
    "must_pass_failures": (describe_cases, MUST_PASS),
    "labels": (all_labels, tables.LABELS),
    "overrules": (describe_overrules, OVERRULES),
}
_KEY = ", ".join(tables.ANSWER_NAMES)
_SCORES = f"""
    SELECT judged.* REPLACE (coalesce(overruled.value, judged.value) AS value), judged.value AS judge_value, overrule_id
    FROM judged LEFT JOIN overruled USING ({_KEY}, metric)
"""
RESULTS = f"""
    SELECT {", ".join(tables.ANSWER_KEY)},
           dataset, version, asker, request, text, status, score, score_status, reason, scores,
           slices, truncated, prompt_cut, error, notes, messages, content_hash, item, tool_calls,
           coalesce(metadata, MAP {{}}) AS metadata, told, sessions,
           judge_score, overrule_ids, rubric, rubric_reason, coalesce(must_pass, false) AS must_pass
    FROM responses
    LEFT JOIN items USING (benchmark, dataset, version, item_id)
    LEFT JOIN item_metadata USING (benchmark, dataset, version, item_id)
    LEFT JOIN (
        SELECT {_KEY},
               any_value(value) FILTER (main) AS score,
               any_value(judge_value) FILTER (main) AS judge_score,
               list_sort(list(DISTINCT overrule_id) FILTER (overrule_id IS NOT NULL)) AS overrule_ids,
               any_value(reason) FILTER (metric = 'rubric_met') AS rubric_reason,
               any_value(status) FILTER (main) AS score_status,
               any_value(reason) FILTER (main) AS reason,
               map(list(metric ORDER BY metric), list(value ORDER BY metric)) AS scores
        FROM scores GROUP BY ALL
    ) USING ({_KEY})
"""
RESULTS_SOURCES = ("responses", "scores", "items", "item_metadata")
_PATHS = """
    SELECT run_id, model, dataset, version, item_id, repeat, request AS query, (notes['path']::JSON)::VARCHAR[] AS path,
           score, notes['tried']::BIGINT AS sets_tried
    FROM results WHERE benchmark = 'penguin' AND condition = 'search' AND score IS NOT NULL
"""
_ATTRIBUTE_GAINS = """
    SELECT run_id, model, replace(slice, 'domain=', '') AS domain,
           replace(condition, 'one-attribute:', '') AS attribute,
           rank() OVER (PARTITION BY run_id, model, told, slice ORDER BY value DESC) AS rank,
           value AS gain, low, high, scored, told
    FROM metrics
    WHERE metric = 'gain' AND condition LIKE 'one-attribute:%' AND (slice = 'all' OR slice LIKE 'domain=%')
"""
_DERIVED = {
    "results": (RESULTS, RESULTS_SOURCES),
    "paths": (_PATHS, ("results",)),
    "attribute_gains": (_ATTRIBUTE_GAINS, ("metrics",)),
}
_MISTAKES = (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException)
_CATALOGUE = re.compile(r"show|information_schema|duckdb_\w+|sqlite_master|pragma\w*")


def literal(text: str) -> str:
    """A SQL string. Bound parameters would make DuckDB import pandas, which doubles a query's start-up."""
    return "'" + text.replace("'", "''") + "'"


def connect() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    return db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


def typed_view(benchmark: str) -> str:
    return f"{benchmark.replace('-', '_')}_items"


class Views:
    """Makes a view when a query first names it, since making one opens all its files."""

    def __init__(self, lake: Lake, item_columns: Mapping[str, Callable[[], tables.Columns]]) -> None:
        self._lake = lake
        self._typed = {typed_view(benchmark): (benchmark, columns) for benchmark, columns in item_columns.items()}
        self._made: set[str] = set()
        self._opened: set[Path] = set()
        self._damaged: set[Path] = set()
        self.names = [*_MANIFESTS, *_DERIVED, *_FILES, *self._typed]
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
                if isinstance(error, _MISTAKES) or not self._set_aside_damaged_files():
                    raise UsageError(
                        f"{error}\nThe views are {', '.join(self.names)}. `DESCRIBE results` lists one's columns."
                    ) from None

    def refresh(self) -> None:
        """Let the next query see what runs have written since the last."""
        self._made.clear()

    def _make_mentioned(self, sql: str) -> None:
        words = set(re.findall(r"\w+", sql.lower()))
        everything = any(_CATALOGUE.fullmatch(word) for word in words)
        for name in self.names:
            if everything or name in words:
                self._make(name)

    def _make(self, name: str) -> None:
        if name in self._made:
            return
        if name in _DERIVED:
            select, sources = _DERIVED[name]
            for source in sources:
                self._make(source)
        elif name in _MANIFESTS:
            describe, columns = _MANIFESTS[name]
            select = _select_rows(describe(self._lake), columns)
        elif name in _FILES:
            select = self._select_files(*_FILES[name])
            if name == "scores":
                overruled = self._select_files("runs/*/overruled.parquet", tables.OVERRULED)
                select = f"WITH judged AS ({select}), overruled AS ({overruled}) {_SCORES}"
        else:
            benchmark, item_columns = self._typed[name]
            columns = {**tables.DATASET_KEY, "item_id": tables.TEXT, **item_columns(), "content_hash": tables.TEXT}
            select = self._select_files(f"datasets/{benchmark}/*/*/items.parquet", columns)
        for kind in ANSWERS:
            if name == kind:
                self._warn_of_missing(kind)
        self.db.execute(f"CREATE OR REPLACE VIEW {name} AS {select}")
        self._made.add(name)

    def _warn_of_missing(self, table: Sharded) -> None:
        for run in (RunFolder(self._lake, run_id) for run_id in run_ids(self._lake)):
            if missing := [path for path in run.expected(table) if not path.exists()]:
                log.warning("Left out: %s", run.describe_loss(missing))

    def _select_files(self, patterns: str, columns: tables.Columns) -> str:
        files = sorted({path for each in patterns.split() for path in self._lake.path.glob(each)} - self._damaged)
        self._opened.update(files)
        if not files:
            return _select_rows([], columns)
        # Older files may lack a column or hold only nulls in it, so the types come from here.
        casts = ", ".join(f'{_stored(name)}::{tables.sql_type(kind)} AS "{name}"' for name, kind in columns.items())
        absent = ", ".join(f'NULL AS "{name}"' for name in columns)
        return f"SELECT {casts} FROM (FROM {scan(map(Table, files))} UNION ALL BY NAME SELECT {absent} WHERE false)"

    def _set_aside_damaged_files(self) -> bool:
        known = len(self._damaged)
        for path in sorted(self._opened - self._damaged):
            try:
                self.db.execute(f"SELECT max(hash(COLUMNS(*))) FROM {scan([Table(path)])}").fetchall()
            except duckdb.Error as error:
                log.warning("Left out: %s is damaged (%s)", path, excerpt(str(error), 100))
                self._damaged.add(path)
        self.refresh()
        return len(self._damaged) > known


def _stored(column: str) -> str:
    return f'coalesce("{column}", {literal(tables.DEFAULTS[column])})' if column in tables.DEFAULTS else f'"{column}"'


def scan(files: Iterable[Table]) -> str:
    # DuckDB reads every path as a pattern, and a folder named a=b as a column.
    paths = ", ".join(literal(re.sub(r"[*?\[]", r"[\g<0>]", str(file.path))) for file in files)
    return f"read_parquet([{paths}], union_by_name = true, hive_partitioning = false)"


def _select_rows(rows: Sequence[Mapping[str, object]], columns: tables.Columns) -> str:
    structure = json.dumps([{name: tables.sql_type(kind) for name, kind in columns.items()}])
    data = json.dumps([{name: row.get(name, tables.DEFAULTS.get(name)) for name in columns} for row in rows])
    return f"SELECT unnest(row) FROM (SELECT unnest(from_json({literal(data)}, {literal(structure)})) AS row)"
