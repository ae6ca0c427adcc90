"""The `sql` command: its formats and its prompt."""

import shutil
import sys
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from forwhom.cli import options as o
from forwhom.cli.options import argument, flag, option
from forwhom.cli.terminal import print_table, say, warn
from forwhom.config.locations import open_lake
from forwhom.core.errors import UsageError
from forwhom.core.files import replacing
from forwhom.core.text import excerpt, printable
from forwhom.lake.losses import noting_losses

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

    from forwhom.lake.views import Views

TABLE_ROWS = 1000
CELL_CHARACTERS = 200


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


def sql(
    query: Annotated[str | None, argument("[QUERY]", "Without it, open a prompt or read piped input.")] = None,
    form: Annotated[Format | None, option(None, "Default: table, or the extension of --output.", "--format")] = None,
    output: Annotated[Path | None, option("FILE", "Write here, in place of standard output.")] = None,
    verbatim: Annotated[bool, flag("--verbatim", "In CSV, put no ' before text that looks like a formula.")] = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: Annotated[bool, flag("--json", "The same as --format json.")] = False,
) -> None:
    """Query the lake with DuckDB's SQL."""
    from forwhom.api.queries import open_views

    by_ending = Format.__members__.get(output.suffix[1:].lower()) if output else None
    chosen = form or (Format.json if as_json else by_ending) or Format.table
    if output and chosen is Format.table:
        raise UsageError("--output needs --format csv, json or parquet.")
    if not output and chosen is Format.parquet and sys.stdout.isatty():
        raise UsageError("Parquet is not for a terminal. Add --output FILE.")
    views = open_views(open_lake(lake, config))

    def show(result: "DuckDBPyRelation") -> None:
        if chosen is Format.table:
            _print_table(result)
        else:
            _export(views, result, chosen, output, verbatim)

    if query is None and sys.stdin.isatty():
        from forwhom.cli.sql_prompt import interact

        interact(views, show)
    else:
        with noting_losses() as losses:
            views.query(sys.stdin.read() if query is None else query, show)
        if losses:
            warn("Error: The result is incomplete.")
            raise typer.Exit(1)


def _print_table(result: "DuckDBPyRelation") -> None:
    names = result.columns
    kinds = zip(names, result.types, strict=True)
    numeric = [name for name, kind in kinds if any(word in kind.id for word in ("int", "double", "decimal"))]
    rows = result.limit(TABLE_ROWS + 1).select("COLUMNS(*)::VARCHAR").fetchall()
    # One column has the whole width, so a single reply can be read in full.
    whole = len(names) == 1 or len(rows) == 1
    cells = (
        ["NULL" if cell is None else cell if whole else excerpt(cell, CELL_CHARACTERS) for cell in row]
        for row in rows[:TABLE_ROWS]
    )
    if len(rows) == 1 and len(names) > 6:
        print_table(["column", "value"], zip(names, next(cells), strict=True))
    else:
        print_table(names, cells, numeric)
    if len(rows) > TABLE_ROWS:
        warn(f"Only the first {TABLE_ROWS:,} rows are shown. --format csv gives all.")
    elif not rows:
        say("(no rows)")


def _export(views: "Views", result: "DuckDBPyRelation", form: Format, output: Path | None, verbatim: bool) -> None:
    from forwhom.lake.view_definitions import literal

    result.create_view("_result")
    columns = (_for(form, name, kind, verbatim) for name, kind, *_ in views.db.sql("DESCRIBE _result").fetchall())
    options = {Format.csv: "FORMAT csv, HEADER", Format.json: "FORMAT json, ARRAY", Format.parquet: "FORMAT parquet"}

    def write(path: Path) -> None:
        views.db.execute(f"COPY (SELECT {', '.join(columns)} FROM _result) TO {literal(str(path))} ({options[form]})")

    if output:
        with replacing(output) as scratch:
            write(scratch)
        return
    with TemporaryDirectory() as folder:
        write(path := Path(folder) / "result")
        if sys.stdout.isatty():
            print(printable(path.read_text(encoding="utf-8")), end="")
        else:
            with path.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)


def _for(form: Format, name: str, kind: str, verbatim: bool) -> str:
    """The column as this format needs it."""
    column = '"' + name.replace('"', '""') + '"'
    if form is Format.json and kind in ("DOUBLE", "FLOAT"):  # JSON has no NaN
        return f"CASE WHEN isfinite({column}) THEN {column} END AS {column}"
    if form is Format.csv and kind == "VARCHAR" and not verbatim:  # a spreadsheet would run it
        return rf"regexp_replace({column}, '^(\s*[=+\-@]|[\t\r])', '''\1') AS {column}"
    return column
