"""The columns of every stored table, written once for both Arrow and DuckDB.

A type is a scalar's SQL name, `[element]` for a list, or `{field: type}` for a struct.
Columns may be added. Renaming or retyping one needs a new lake format and a migration.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import pyarrow as pa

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
}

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
}

# Of the scored answers behind a figure: those that a filter blocked, and those that a benchmark could not parse.
SHARES: Columns = {"blocked_share": NUMBER, "unparsed_share": NUMBER}

METRICS: Columns = {
    "run_id": TEXT,
    "model": TEXT,
    **DATASET_KEY,
    "condition": TEXT,
    "metric": TEXT,
    "slice": TEXT,
    "value": NUMBER,
    "low": NUMBER,
    "high": NUMBER,
    "unit": TEXT,
    "standard_error": NUMBER,
    "clusters": INTEGER,
    "scored": INTEGER,
    "unscored": INTEGER,
    "smoke_test": BOOLEAN,
    **SHARES,
}

REMEDIES: Columns = {
    **dict.fromkeys(["run_id", "model", "benchmark", "condition", "base_condition", "metric", "unit", "method"], TEXT),
    **dict.fromkeys(["base", "new", "difference", "low", "high", "extra_calls", "extra_tokens", "extra_cost"], NUMBER),
    "items": INTEGER,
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

_COMPARED: Columns = {
    "comparison_id": TEXT,
    "base_run_id": TEXT,
    "new_run_id": TEXT,
}
_PAIR: Columns = {"base_model": TEXT, "model": TEXT, "benchmark": TEXT, "condition": TEXT, "metric": TEXT}
COMPARED_FIGURE: Columns = {
    **_PAIR,
    "slice": TEXT,
    "role": TEXT,
    "verdict": TEXT,
    **dict.fromkeys(["base", "new", "difference", "low", "high", "standard_error"], NUMBER),
    **dict.fromkeys(["p_value", "adjusted_p", "margin", "detectable"], NUMBER),
    **dict.fromkeys(["items", "clusters", "items_needed"], INTEGER),
    "unit": TEXT,
    "higher_is_better": BOOLEAN,
    "remark": TEXT,
}
COMPARISONS: Columns = {
    **_COMPARED,
    "compared_at": TIME,
    "outcome": TEXT,
    **COMPARED_FIGURE,
    "base_condition": TEXT,
    **{side + name: NUMBER for side in ("", "base_") for name in SHARES},
}
FLIPS: Columns = {
    **_COMPARED,
    **_PAIR,
    "base_item_id": TEXT,
    "item_id": TEXT,
    **dict.fromkeys(["base", "new", "change"], NUMBER),
}

_CALIBRATED: Columns = dict.fromkeys(["calibration_id", "benchmark", "labels", "judge"], TEXT)
AGREEMENT: Columns = {
    "field": TEXT,
    "rater": TEXT,
    **dict.fromkeys(["cases", "agreed", "unscored", "positives", "negatives"], INTEGER),
    **{
        name + end: NUMBER
        for name in ("agreement", "kappa", "sensitivity", "specificity")
        for end in ("", "_low", "_high")
    },
    **dict.fromkeys(["commoner_answer", "people_agreement", "people_kappa"], NUMBER),
}
CALIBRATIONS: Columns = {
    **_CALIBRATED,
    "calibrated_at": TIME,
    **AGREEMENT,
    "near_chance": BOOLEAN,
    **dict.fromkeys(["cost", "cost_per_thousand"], NUMBER),
    **dict.fromkeys(["run_id", "judge_model", "judge_hash", "prompt_hash", "sample", "credit"], TEXT),
}
DISAGREEMENTS: Columns = {
    **_CALIBRATED,
    **dict.fromkeys(["field", "item_id", "request", "text", "reason"], TEXT),
    **dict.fromkeys(["part", "label", "verdict"], INTEGER),
}

# From here to DATASETS, tables are read from JSON files.
LABELS: Columns = {
    **ANSWER_KEY,
    **DATASET_KEY,
    "part": INTEGER,
    "field": TEXT,
    "value": INTEGER,
    **dict.fromkeys(["rater", "note", "row_id", "file"], TEXT),
    "imported_at": TIME,
}

BASELINES: Columns = {"name": TEXT, "run_id": TEXT, "pinned_at": TIME, "current": BOOLEAN, "reason": TEXT}

NIGHTS: Columns = {
    "night_id": TEXT,
    "suite": TEXT,
    "started_at": TIME,
    "finished_at": TIME,
    "verdict": TEXT,
    "run_id": TEXT,
    "baseline_run_id": TEXT,
    "comparison_id": TEXT,
    "cost": NUMBER,
    "message": TEXT,
    "notes": [TEXT],
    "judge_drifted": BOOLEAN,
    "report": TEXT,
    "delivery": TEXT,
}

RUNS: Columns = {
    "run_id": TEXT,
    "started_at": TIME,
    "finished_at": TIME,
    "status": TEXT,
    "suite": TEXT,
    "kind": TEXT,
    "models": [TEXT],
    "judge": TEXT,
    "benchmarks": [TEXT],
    "smoke_test": BOOLEAN,
    "scored": INTEGER,
    "unscored": INTEGER,
    "cost": NUMBER,
    "source_run_id": TEXT,
    "message": TEXT,
    "code_version": TEXT,
    "prompt_hashes": TEXT_MAP,
    "adaptations": JSON,
    "plan": JSON,
}

DATASETS: Columns = {
    **DATASET_KEY,
    "current": BOOLEAN,
    "items": INTEGER,
    "origin": TEXT,
    "created_at": TIME,
    "sources": [{"file": TEXT, "sha256": TEXT}],
    "run_id": TEXT,
    "card": TEXT,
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
