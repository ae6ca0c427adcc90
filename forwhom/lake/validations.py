"""What Great Expectations found. Each validation adds a file."""

import secrets
from collections.abc import Iterable, Mapping, Sequence

from forwhom.core.text import digest
from forwhom.lake.index import link
from forwhom.lake.parquet import Table
from forwhom.lake.root import Lake
from forwhom.lake.tables import DATASET_KEY, VALIDATIONS, Row


def version_subject(key: Mapping[str, object]) -> str:
    """Under which the index has the findings on a dataset's version."""
    return digest(*map(key.get, DATASET_KEY))


def subjects_of(rows: Iterable[Row]) -> set[str]:
    return {
        subject
        for row in rows
        for subject in (row.get("run_id"), row.get("version") and version_subject(row))
        if subject
    }


def store_validations(lake: Lake, rows: Sequence[Row]) -> None:
    table = Table(lake.folder("validations") / f"{secrets.token_hex(8)}.parquet", VALIDATIONS)
    link(lake, "validations", table.name, subjects_of(rows))
    with lake.recorded(table.path):
        table.write(rows)
