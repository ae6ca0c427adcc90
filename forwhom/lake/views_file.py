"""`views.sql`, which makes every view in a DuckDB that has never heard of forwhom."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

from forwhom.lake import tables
from forwhom.lake.paths import writing
from forwhom.lake.root import Lake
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
from forwhom.lake.views import DOCUMENTS

VIEWS_FILE = "views.sql"
_OPENING = Path(__file__).with_name("views_opening.sql")


def _of_files(patterns: str, columns: tables.Columns) -> str:
    sources = " UNION ALL BY NAME FROM ".join(f"lake_parquet({literal(each)})" for each in patterns.split())
    return typed(sources, columns)


def _selects(item_columns: Mapping[str, tables.Columns]) -> Iterator[tuple[str, str]]:
    for name, (_, columns) in DOCUMENTS.items():
        structure = literal(json.dumps({column: tables.sql_type(kind) for column, kind in columns.items()}))
        yield name, typed(f"(SELECT unnest(from_json(doc, {structure})) FROM lake_{name}())", columns)
    for name, files in FILES.items():
        yield name, with_overrules(_of_files(*files), _of_files(*OVERRULED)) if name == "scores" else _of_files(*files)
    for benchmark, columns in item_columns.items():
        yield typed_view(benchmark), _of_files(*typed_files(benchmark, columns))
    for name, (select, _) in DERIVED.items():
        yield name, select


def write_views_file(lake: Lake, item_columns: Mapping[str, tables.Columns]) -> None:
    tops = dict.fromkeys(each.partition("/")[0] for patterns, _ in FILES.values() for each in patterns.split())
    opening = Template(_OPENING.read_text(encoding="utf-8")).substitute(
        place=as_pattern(lake.path), folders=", ".join(f"in_lake('{top}/**')" for top in tops)
    )
    views = (f'CREATE OR REPLACE VIEW "{name}" AS {select.strip()};\n' for name, select in _selects(item_columns))
    content, path = "\n".join([opening, *views]).encode(errors="replace"), lake.path / VIEWS_FILE
    with suppress(FileNotFoundError):
        if path.read_bytes() == content:
            return
    with writing(path) as scratch:
        scratch.write_bytes(content)
