"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str | None, text: str, *spelling: str) -> Any:
    """Spelled like its parameter, unless `spelling` is given."""
    return typer.Option(*spelling, metavar=metavar, help=text, show_default=False)


def flag(spelling: str, text: str) -> Any:
    return option(None, text, spelling)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def passed_on(arguments: dict[str, Any], *but: str) -> dict[str, Any]:
    """A command's arguments and settings, for the Python function that takes them under the same names."""
    every = arguments | arguments.get("settings", {})
    return {name: value for name, value in every.items() if name not in (*but, "settings", "as_json", "details")}


Benchmark = Annotated[str, argument("BENCH", "A benchmark, such as care.")]
RunName = Annotated[str, argument("RUN", "A run's id or its start, `latest`, or a baseline.")]

Lake = Annotated[str | None, option("DIR|URL", "Where results are kept, such as s3://BUCKET/lake. Default: data/lake.")]
Config = Annotated[Path | None, option("FILE", "The settings file. Default: forwhom.toml.")]
Json = Annotated[bool, flag("--json", "Print one JSON object.")]
Details = Annotated[bool, flag("--details", "Print every figure, group and note.")]
Encoding = Annotated[str | None, option("NAME", "For files that are not Unicode. Default: windows-1252.")]
MoreFiles = Annotated[list[Path] | None, typer.Argument(metavar="", hidden=True)]  # those after the first of --from
Force = Annotated[bool, flag("--force", "Overwrite --output, whatever it holds.")]

JUDGE = option("NAME", "The model or panel that scores the answers.")
DryRun = Annotated[bool, flag("--dry-run", "Print the calls, tokens and cost, and call no model.")]

MaxCost = Annotated[float | None, option("USD", "Stop before spending more than this.")]
