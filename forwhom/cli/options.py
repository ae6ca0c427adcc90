"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


Benchmark = Annotated[str, typer.Argument(metavar="BENCH", help="A benchmark, such as u-safebench.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or its start, `latest`, or a baseline.")]

Lake = Annotated[Path | None, option("--lake", "DIR", "Where results are kept. Default: data/lake.")]
Config = Annotated[Path | None, option("--config", "FILE", "The settings file. Default: forwhom.toml.")]
Json = Annotated[bool, option("--json", None, "Print one JSON object.")]
Mirror = Annotated[str | None, option("--mirror", "DIR|URL", "Fetch published files from here.")]
Encoding = Annotated[
    str | None, option("--encoding", "NAME", "The encoding of files that are not Unicode. Default: windows-1252.")
]
Force = Annotated[bool, option("--force", None, "Overwrite --output, whatever it holds.")]
Dataset = Annotated[str | None, option("--dataset", "NAME", "A release, `starter`, or one that you built.")]

JUDGE = option("--judge", "NAME", "The model or panel that scores the answers.")
Judge = Annotated[str | None, JUDGE]
JudgeBaseUrl = Annotated[str | None, option("--judge-base-url", "URL", "The judge's endpoint.")]
JudgeKey = Annotated[str | None, option("--judge-api-key-env", "VAR", "The variable that holds the judge's key.")]
JudgeMaxTokens = Annotated[int | None, option("--judge-max-tokens", "N", "Most tokens in a verdict. Default: 4096.")]
Prompts = Annotated[Path | None, option("--prompts", "DIR", "Override prompts with DIR/BENCH/NAME.txt.")]
Options = Annotated[list[str] | None, option("--option", "NAME=VALUE", "A benchmark's own setting. Repeats.")]
DryRun = Annotated[bool, option("--dry-run", None, "Print the calls, tokens and cost, and call no model.")]
NoCache = Annotated[bool | None, option("--no-cache", None, "Reuse nothing from earlier runs.")]

Concurrency = Annotated[int | None, option("--concurrency", "N", "Calls at once, in total. Default: 16.")]
MaxCost = Annotated[float | None, option("--max-cost", "USD", "Stop before spending more than this.")]
MinScored = Annotated[
    float | None, option("--min-scored", "SHARE", "Fail if a smaller share of answers is scored. Default: 0.95.")
]
Timeout = Annotated[float | None, option("--timeout", "SECONDS", "The wait for one reply. Default: 300.")]
Retries = Annotated[int | None, option("--retries", "N", "Retries after a temporary error. Default: 6.")]
Dask = Annotated[str | None, option("--dask", "ADDRESS", "Do the work on this Dask cluster, or on `none`.")]
