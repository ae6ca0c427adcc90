"""Commands that make datasets from raw sources."""

from pathlib import Path
from typing import Annotated

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.evaluation import finish
from forwhom.cli.options import option
from forwhom.cli.terminal import print_json, print_table, say
from forwhom.core.text import counted


def ingest(
    kind: Annotated[str, typer.Argument(metavar="reddit|stackexchange|queries", help="The kind of raw data.")],
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders, URLs, or `advbench`.")],
    subreddit: Annotated[
        list[str] | None,
        option("--subreddit", "NAME", "A subreddit to keep, or `all`. Repeats. Default: PENGUIN's 16."),
    ] = None,
    since: Annotated[str | None, option("--since", "DATE", "The first day to keep, as YYYY-MM-DD.")] = None,
    until: Annotated[str | None, option("--until", "DATE", "Keep only posts from before this day.")] = None,
    column: Annotated[
        list[str] | None, option("--column", "FIELD=NAME", "The column that holds a field, such as body=text.")
    ] = None,
    site: Annotated[
        str | None, option("--site", "NAME", "The StackExchange site. Default: the folder's or archive's name.")
    ] = None,
    category: Annotated[
        str | None, option("--category", "NAME", "The category of a site that is not in LaMP-QA's list.")
    ] = None,
    source: Annotated[str | None, option("--source", "NAME", "What to call these queries' source.")] = None,
    encoding: o.Encoding = None,
    workers: Annotated[
        int | None, option("--workers", "N", "How many files to read at once. Default: the number of cores, up to 4.")
    ] = None,
    dask: o.Dask = None,
    mirror: o.Mirror = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Add raw dumps to the lake's raw tables."""
    counts = forwhom.ingest(**{name: value for name, value in locals().items() if name != "as_json"})
    if as_json:
        print_json(counts)
        return
    dropped = [[f"left out: {why}", f"{rows:,}"] for why, rows in counts["dropped"].most_common()]
    say(f"{counts['table']}, from {counted(counts['files'], 'file')}")
    print_table(["", "rows"], [["read", f"{counts['read']:,}"], *dropped, ["kept", f"{counts['kept']:,}"]], ["rows"])


def rebuild(
    benchmark: o.Benchmark,
    model: Annotated[str, option("--model", "NAME", "The builder model, named as for `run`.")],
    name: Annotated[str, option("--name", "NAME", "The new dataset's name, for --dataset.")],
    base_url: Annotated[str | None, option("--base-url", "URL", "The builder's endpoint. Default: OpenAI.")] = None,
    api_key_env: Annotated[str | None, option("--api-key-env", "VAR", "The variable with its key.")] = None,
    options: o.Options = None,
    limit: Annotated[int | None, option("--limit", "N", "Start from N posts, questions, profiles or cases.")] = None,
    seed: Annotated[int | None, option("--seed", "N", "Another seed draws and writes afresh. Default: 0.")] = None,
    prompts: o.Prompts = None,
    max_tokens: Annotated[int | None, option("--max-tokens", "N", "Most tokens in a reply. Default: 4096.")] = None,
    dry_run: o.DryRun = False,
    no_cache: o.NoCache = None,
    concurrency: o.Concurrency = None,
    timeout: o.Timeout = None,
    retries: o.Retries = None,
    max_cost: o.MaxCost = None,
    min_scored: o.MinScored = None,
    dask: o.Dask = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Make a new dataset from ingested sources and a builder model, by the paper's recipe."""
    finish("rebuild", locals())


def export_training(
    benchmark: o.Benchmark,
    output: Annotated[Path, option("--output", "FILE", "The JSON Lines file to write.")],
    dataset: Annotated[str | None, option("--dataset", "NAME", "The dataset to export. Default: train.")] = None,
    force: o.Force = False,
    options: o.Options = None,
    prompts: o.Prompts = None,
    mirror: o.Mirror = None,
    lake: o.Lake = None,
    config: o.Config = None,
) -> None:
    """Write LaMP-QA's training split as chats, to fine-tune a planner on."""
    say(f"Wrote {counted(forwhom.export_training(**locals()), 'example')} to {output}")
