"""What each view selects, for forwhom's own queries and for `views.sql` alike."""

import re

from forwhom.lake import tables
from forwhom.lake.calibrations import CALIBRATIONS, DISAGREEMENTS
from forwhom.lake.comparisons import COMPARISONS, FLIPS, GROUPS
from forwhom.lake.findings import UNSTABLE
from forwhom.lake.groups import GROUP_CASES, GROUP_METRICS
from forwhom.lake.logs import CONVERSATIONS, REVIEWS
from forwhom.lake.manifest import METRICS, REMEDIES, WAYS

FILES: dict[str, tuple[str, tables.Columns]] = {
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
    "group_cases": ("runs/*/group_cases.parquet", GROUP_CASES),
    "flips": ("comparisons/*/flips.parquet", FLIPS),
    "calibrations": ("calibrations/*/figures.parquet", CALIBRATIONS),
    "disagreements": ("calibrations/*/disagreements.parquet", DISAGREEMENTS),
    "conversations": ("runs/*/conversations/*.parquet", CONVERSATIONS),
    "reviews": ("runs/*/reviews/*.parquet", REVIEWS),
    "raw_reddit": ("raw/reddit/*/rows.parquet", tables.RAW_REDDIT),
    "raw_stackexchange": ("raw/stackexchange/*/rows.parquet", tables.RAW_STACKEXCHANGE),
    "raw_queries": ("raw/queries/*/rows.parquet", tables.RAW_QUERIES),
    "raw_documents": ("raw/documents/*/rows.parquet", tables.RAW_DOCUMENTS),
    "raw_answers": ("raw/queries/*/answers.parquet", tables.RAW_ANSWERS),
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
_FAILURES = f"""
    SELECT {_KEY}, metric, coalesce(verdict->>'failure', 'failed by an overrule') AS failure,
           (verdict->>'turn')::BIGINT AS turn, verdict->>'tool' AS tool, slices['kind'] AS kind,
           slices['language'] AS language, asker, request, text, scores.reason
    FROM scores JOIN results USING ({_KEY})
    WHERE main AND value = 0 AND json_exists(verdict, 'failure')
"""
_COVERAGE = """
    SELECT group_cases.* REPLACE (if(comparison_id IS NULL, guarded, (seen OR is_everyone AND overall) IS TRUE)
                                  AS guarded), comparison_id
    FROM group_cases
    LEFT JOIN (SELECT new_run_id AS run_id, arg_max(comparison_id, compared_at) AS comparison_id
               FROM comparisons WHERE base_run_id != new_run_id GROUP BY ALL) USING (run_id)
    LEFT JOIN (SELECT comparison_id, model, benchmark, group_id, metric, bool_or(verdict != 'unguarded') AS seen
               FROM groups GROUP BY ALL) USING (comparison_id, model, benchmark, group_id, metric)
    LEFT JOIN (SELECT comparison_id, model, benchmark, metric, bool_or(guarded) AS overall
               FROM comparisons WHERE slice = 'all' GROUP BY ALL) USING (comparison_id, model, benchmark, metric)
"""
DERIVED = {
    "coverage": (_COVERAGE, ("group_cases", "comparisons", "groups")),
    "results": (RESULTS, RESULTS_SOURCES),
    "failures": (_FAILURES, ("scores", "results")),
    "paths": (_PATHS, ("results",)),
    "attribute_gains": (_ATTRIBUTE_GAINS, ("metrics",)),
}
OVERRULED = ("runs/*/overruled.parquet", tables.OVERRULED)


def literal(text: str) -> str:
    """A SQL string. Bound parameters would make DuckDB import pandas, which doubles a query's start-up."""
    return "'" + text.replace("'", "''") + "'"


def as_pattern(path: object) -> str:
    """DuckDB reads every path as one."""
    return literal(re.sub(r"[*?\[]", r"[\g<0>]", str(path)))


def typed_view(benchmark: str) -> str:
    return f"{benchmark.replace('-', '_')}_items"


def typed_files(benchmark: str, item_columns: tables.Columns) -> tuple[str, tables.Columns]:
    columns = {**tables.DATASET_KEY, "item_id": tables.TEXT, **item_columns, "content_hash": tables.TEXT}
    columns["request"] = tables.TEXT
    return f"datasets/{benchmark}/*/*/items.parquet", columns


def typed(source: str, columns: tables.Columns) -> str:
    """Older files may lack a column or hold only nulls in it, so the types come from here."""
    casts = ", ".join(f'{_stored(name)}::{tables.sql_type(kind)} AS "{name}"' for name, kind in columns.items())
    absent = ", ".join(f'NULL AS "{name}"' for name in columns)
    return f"SELECT {casts} FROM (FROM {source} UNION ALL BY NAME SELECT {absent} WHERE false)"


def _stored(column: str) -> str:
    return f'coalesce("{column}", {literal(tables.DEFAULTS[column])})' if column in tables.DEFAULTS else f'"{column}"'


def with_overrules(judged: str, overruled: str) -> str:
    return f"WITH judged AS ({judged}), overruled AS ({overruled}) {_SCORES}"
