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


def without(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    """A command's arguments have the names of its Python function's, and but for these pass straight on."""
    return {name: value for name, value in arguments.items() if name not in names}


Benchmark = Annotated[str, argument("BENCH", "A benchmark, such as u-safebench.")]
RunName = Annotated[str, argument("RUN", "A run's id or its start, `latest`, or a baseline.")]

Lake = Annotated[str | None, option("DIR|URL", "Where results are kept, such as s3://BUCKET/lake. Default: data/lake.")]
Config = Annotated[Path | None, option("FILE", "The settings file. Default: forwhom.toml.")]
Json = Annotated[bool, flag("--json", "Print one JSON object.")]
Details = Annotated[bool, flag("--details", "Also print p-values, detectable drops and more groups.")]
Mirror = Annotated[str | None, option("DIR|URL", "Fetch published files from here.")]
Encoding = Annotated[str | None, option("NAME", "For files that are not Unicode. Default: windows-1252.")]
MoreFiles = Annotated[list[Path] | None, typer.Argument(metavar="", hidden=True)]  # those after the first of --from
Force = Annotated[bool, flag("--force", "Overwrite --output, whatever it holds.")]
Dataset = Annotated[str | None, option("NAME", "A release, `starter`, one that you built, or a regression set.")]

JUDGE = option("NAME", "The model or panel that scores the answers.")
Judge = Annotated[str | None, JUDGE]
JudgeBaseUrl = Annotated[str | None, option("URL", "The judge's endpoint.")]
JudgeKey = Annotated[str | None, option("VAR", "The variable that holds the judge's key.")]
JudgeMaxTokens = Annotated[int | None, option("N", "Most tokens in a verdict. Default: 4096.")]
Prompts = Annotated[Path | None, option("DIR", "Override prompts with DIR/BENCH/NAME.txt.")]
Options = Annotated[list[str] | None, option("NAME=VALUE", "A benchmark's own setting. Repeats.", "--option")]
PaperSettings = Annotated[bool | None, flag("--paper-settings", "Use the paper's sampling and cap.")]
AsPublished = Annotated[bool | None, flag("--as-published", "Use the authors' own prompts and settings.")]
AuthorsCode = Annotated[Path | None, option("FOLDER", "A clone to read those from, in place of the download.")]
DryRun = Annotated[bool, flag("--dry-run", "Print the calls, tokens and cost, and call no model.")]
NoCache = Annotated[bool | None, flag("--no-cache", "Reuse nothing from earlier runs.")]

Concurrency = Annotated[int | None, option("N", "Calls at once, in total. Default: 16.")]
MaxCost = Annotated[float | None, option("USD", "Stop before spending more than this.")]
MinScored = Annotated[float | None, option("SHARE", "Fail if a smaller share of answers is scored. Default: 0.95.")]
Timeout = Annotated[float | None, option("SECONDS", "The wait for one reply. Default: 300.")]
Retries = Annotated[int | None, option("N", "Retries after a temporary error. Default: 6.")]
Dask = Annotated[str | None, option("ADDRESS", "Do the work on this Dask cluster, or on `none`.")]
