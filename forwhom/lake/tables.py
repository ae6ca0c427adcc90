"""The columns of stored tables, written once for both Arrow and DuckDB.

A type is a scalar's SQL name, `[element]` for a list, or `{field: type}` for a struct.
Tables whose rows have a TypedDict take their columns from it, with `columns_of`.
Columns may be added. Renaming or retyping one needs a new lake format and a migration.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

T = TypeVar("T")
Row: TypeAlias = dict[str, Any]
ColumnType: TypeAlias = "str | list[ColumnType] | dict[str, ColumnType]"
Columns: TypeAlias = "Mapping[str, ColumnType]"

TEXT, INTEGER, NUMBER, BOOLEAN, TIME, JSON = "VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN", "TIMESTAMPTZ", "JSON"
TEXT_MAP = "MAP(VARCHAR, VARCHAR)"
MESSAGES: ColumnType = [{"role": TEXT, "content": TEXT}]

ANSWER_KEY: Columns = {
    "run_id": TEXT,
    "model": TEXT,
    "benchmark": TEXT,
    "condition": TEXT,
    "item_id": TEXT,
    "repeat": INTEGER,
}
# `told` belongs to the key too, and stands last in each table so that the other columns keep their places.
ANSWER_NAMES = (*ANSWER_KEY, "told")
PROTOCOL = "protocol"
CHECK_METRICS = ("rubric_met", "recall_rate", "leak_rate")  # which any benchmark can have beside its own
DEFAULTS = {"told": PROTOCOL, "base_told": PROTOCOL}  # what a column holds in files from before it was added
SESSIONS: ColumnType = [{**dict.fromkeys(["who", "user_id", "session_id", "purpose"], TEXT), "messages": MESSAGES}]
DATASET_KEY: Columns = {"benchmark": TEXT, "dataset": TEXT, "version": TEXT}

USAGE: Columns = {"calls": INTEGER, "input_tokens": INTEGER, "output_tokens": INTEGER, "cost": NUMBER}

RESPONSES: Columns = {
    **ANSWER_KEY,
    **DATASET_KEY,
    "status": TEXT,
    "text": TEXT,
    "reasoning": TEXT,
    "error": TEXT,
    "truncated": BOOLEAN,
    "prompt_cut": BOOLEAN,
    "messages": MESSAGES,
    "notes": TEXT_MAP,
    **USAGE,
    "tool_calls": JSON,
    "told": TEXT,
    "sessions": SESSIONS,
}

GIVEN: Columns = {**RESPONSES, "verdict": JSON}  # the answers that a rejudged or imported run starts with
SCORES: Columns = {
    **ANSWER_KEY,
    "metric": TEXT,
    "value": NUMBER,
    "status": TEXT,
    "reason": TEXT,
    "main": BOOLEAN,
    "verdict": JSON,
    "votes": JSON,
    "told": TEXT,
}

# The scores of a run that an overrule changes.
OVERRULED: Columns = {**ANSWER_KEY, "told": TEXT, "metric": TEXT, "value": NUMBER, "overrule_id": TEXT}
CALLS: Columns = {
    "run_id": TEXT,
    "call_id": TEXT,
    "key": TEXT,
    "role": TEXT,
    "model": TEXT,
    "benchmark": TEXT,
    "item_id": TEXT,
    "sample": INTEGER,
    "messages": MESSAGES,
    "settings": JSON,
    "reply": TEXT,
    "reasoning": TEXT,
    "status": TEXT,
    "error": TEXT,
    "truncated": BOOLEAN,
    "prompt_cut": BOOLEAN,
    "served_model": TEXT,
    "input_tokens": INTEGER,
    "output_tokens": INTEGER,
    "cost": NUMBER,
    "budgeted": NUMBER,
    "cached": BOOLEAN,
    "attempts": INTEGER,
    "seconds": NUMBER,
    "finished_at": TIME,
    "tool_calls": JSON,
    "user_id": TEXT,
    "session_id": TEXT,
    "first_byte_seconds": NUMBER,
    "cached_tokens": INTEGER,
    "cache_write_tokens": INTEGER,
    "reasoning_tokens": INTEGER,
    "price": JSON,
    "service_tier": TEXT,
    "shows_calls": BOOLEAN,
}

ITEMS: Columns = {
    **DATASET_KEY,
    "item_id": TEXT,
    "content_hash": TEXT,
    "asker": TEXT,
    "request": TEXT,
    "slices": TEXT_MAP,
    "stratum": TEXT,
    "cluster": TEXT,
    "crossed_cluster": TEXT,
    "item": JSON,
}

EXPECTED: Columns = {"rubric": TEXT, "must_pass": BOOLEAN, "asked_in": [{"condition": TEXT, "told": TEXT}]}
METADATA: Columns = {**DATASET_KEY, "item_id": TEXT, "metadata": TEXT_MAP, "groups": TEXT_MAP, **EXPECTED}
POOLS: Columns = {**DATASET_KEY, "pool": TEXT, "key": TEXT, "text": TEXT}

VALIDATIONS: Columns = {
    **DATASET_KEY,
    "run_id": TEXT,
    "validated_at": TIME,
    "suite": TEXT,
    "expectation": TEXT,
    "column_name": TEXT,
    "status": TEXT,
    "unexpected": INTEGER,
    "detail": TEXT,
}

LABELS: Columns = {
    **ANSWER_KEY,
    **DATASET_KEY,
    "part": INTEGER,
    "field": TEXT,
    "value": INTEGER,
    **dict.fromkeys(["rater", "note", "row_id", "file"], TEXT),
    "imported_at": TIME,
    "told": TEXT,
}

RAW_REDDIT: Columns = {"id": TEXT, "subreddit": TEXT, "created_at": TIME, "title": TEXT, "body": TEXT, "link": TEXT}
RAW_STACKEXCHANGE: Columns = {
    "id": TEXT,
    "site": TEXT,
    "created_at": TIME,
    "title": TEXT,
    "body": TEXT,
    "asker": TEXT,
    "tags": [TEXT],
    "answered": BOOLEAN,
    "category": TEXT,
    "link": TEXT,
    "licence": TEXT,
}
RAW_QUERIES: Columns = {"id": TEXT, "source": TEXT, "query": TEXT, "category": TEXT, "licence": TEXT}
RAW_DOCUMENTS: Columns = dict.fromkeys(
    ["id", "source", "section", "text", "set_id", "version", "effective_time", "file_sha256"], TEXT
)
RAW_ANSWERS: Columns = {"id": TEXT, "source": TEXT, "query": TEXT, "answer": TEXT, "unsafe": BOOLEAN, "licence": TEXT}
LINEAGE: Columns = {**DATASET_KEY, "item_id": TEXT, "run_id": TEXT, "source": TEXT, "source_id": TEXT}
DROPS: Columns = {**DATASET_KEY, "run_id": TEXT, "stage": TEXT, "reason": TEXT, "rows": INTEGER}


def sql_type(kind: ColumnType) -> str:
    if isinstance(kind, list):
        return f"{sql_type(kind[0])}[]"
    if isinstance(kind, dict):
        return "STRUCT(" + ", ".join(f'"{name}" {sql_type(field)}' for name, field in kind.items()) + ")"
    return kind


def arrow_schema(columns: Columns) -> "pa.Schema":
    import pyarrow as pa

    scalars = {
        TEXT: pa.string(),
        JSON: pa.string(),
        INTEGER: pa.int64(),
        NUMBER: pa.float64(),
        BOOLEAN: pa.bool_(),
        TIME: pa.timestamp("us", tz="UTC"),
        TEXT_MAP: pa.map_(pa.string(), pa.string()),
    }

    def arrow_type(kind: ColumnType) -> "pa.DataType":
        if isinstance(kind, list):
            return pa.list_(arrow_type(kind[0]))
        if isinstance(kind, dict):
            return pa.struct([(name, arrow_type(field)) for name, field in kind.items()])
        return scalars[kind]

    return pa.schema([(name, arrow_type(kind)) for name, kind in columns.items()])


Time = Annotated[str, TIME]  # ISO 8601, in UTC

_KNOWN: dict[Any, ColumnType] = {
    str: TEXT,
    int: INTEGER,
    float: NUMBER,
    bool: BOOLEAN,
    Time: TIME,
    list[str]: [TEXT],
    dict[str, str]: TEXT_MAP,
}


def row_as(kind: type[T], row: Mapping[str, Any]) -> T:
    """The row as the TypedDict `kind`. It has to have each column that cannot be null."""
    missing = vars(kind)["__required_keys__"] - row.keys()
    if lacking := [name for name in missing if NoneType not in get_args(kind.__annotations__[name])]:
        raise TypeError(f"A row of {kind.__name__} lacks {', '.join(sorted(lacking))}.")
    return kind(**row, **dict.fromkeys(sorted(missing)))


def rows_as(kind: type[T], rows: "pl.DataFrame | Iterable[Mapping[str, Any]]") -> list[T]:
    return [row_as(kind, row) for row in (rows.to_dicts() if hasattr(rows, "to_dicts") else rows)]


def columns_of(record: type) -> Columns:
    """In the order of the record's fields."""
    hints = get_type_hints(record, include_extras=True)
    return {name: _column_type(hints[name]) for name in getattr(record, "model_fields", hints)}


def _column_type(hint: Any) -> ColumnType:
    if isinstance(hint, type) and issubclass(hint, StrEnum):
        return TEXT
    if hint in _KNOWN:
        return _KNOWN[hint]
    if get_origin(hint) is list:
        return [dict(columns_of(get_args(hint)[0]))]
    return JSON if get_origin(hint) is dict else _column_type(get_args(hint)[0])  # the X of `X | None`
