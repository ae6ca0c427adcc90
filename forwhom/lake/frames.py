"""The lake's tables as Polars frames."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa

from forwhom.lake import tables
from forwhom.lake.files import read_columns


def read_frame(paths: Sequence[Path], table: tables.Columns, columns: Sequence[str]) -> pl.DataFrame:
    parts = [tables.arrow_schema({name: table[name] for name in columns}).empty_table()]
    parts += [read_columns(path, columns) for path in paths if path.exists()]
    return pl.DataFrame(pa.concat_tables(parts, promote_options="default"))
