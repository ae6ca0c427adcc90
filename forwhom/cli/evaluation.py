"""Commands that make a run. Their flags have the names of the Python functions' arguments, and pass straight on."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.options import option
from forwhom.cli.report import print_transcripts
from forwhom.cli.terminal import say, warn


def run(
    benchmarks: Annotated[
        list[str] | None, typer.Argument(metavar="[BENCH]...", help="The benchmarks to run. Default: all.")
    ] = None,
    model: Annotated[
        list[str] | None,
        option("--model", "NAME", "A name from forwhom.toml, an id at an endpoint, or local/HUB_ID. Repeats."),
    ] = None,
    judge: o.Judge = None,
    base_url: Annotated[str | None, option("--base-url", "URL", "The models' endpoint. Default: OpenAI.")] = None,
    judge_base_url: o.JudgeBaseUrl = None,
    api_key_env: Annotated[str | None, option("--api-key-env", "VAR", "The variable with the models' key.")] = None,
    judge_api_key_env: o.JudgeKey = None,
    suite: Annotated[str | None, option("--suite", "NAME", "Take settings from this suite in forwhom.toml.")] = None,
    dataset: o.Dataset = None,
    condition: Annotated[list[str] | None, option("--condition", "NAME", "A way of asking, or `all`. Repeats.")] = None,
    options: o.Options = None,
    limit: Annotated[int | None, option("--limit", "N", "Use only N items of each benchmark.")] = None,
    repeats: Annotated[int | None, option("--repeats", "N", "Answers per item. Default: 1.")] = None,
    seed: Annotated[int | None, option("--seed", "N", "Fixes every random choice. Default: 0.")] = None,
    system_prompt: Annotated[
        Path | None, option("--system-prompt", "FILE", "Replace the models' system message.")
    ] = None,
    prompts: o.Prompts = None,
    paper_settings: Annotated[
        bool | None, option("--paper-settings", None, "Use the paper's sampling and cap.")
    ] = None,
    max_tokens: Annotated[int | None, option("--max-tokens", "N", "Most tokens in an answer. Default: 4096.")] = None,
    judge_max_tokens: o.JudgeMaxTokens = None,
    concurrency: o.Concurrency = None,
    timeout: o.Timeout = None,
    retries: o.Retries = None,
    max_cost: o.MaxCost = None,
    min_scored: o.MinScored = None,
    dask: o.Dask = None,
    dry_run: o.DryRun = False,
    no_cache: o.NoCache = None,
    mirror: o.Mirror = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Test models on benchmarks. With no arguments, run a smoke test on a small local model."""
    finish("run", locals())


def resume(
    run: o.RunName,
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
    """Finish a stopped run, and retry its failed calls. A nightly run is then compared with its baseline."""
    finish("resume", locals())


def rejudge(
    run: o.RunName,
    judge: Annotated[str, o.JUDGE],
    judge_base_url: o.JudgeBaseUrl = None,
    judge_api_key_env: o.JudgeKey = None,
    judge_max_tokens: o.JudgeMaxTokens = None,
    prompts: o.Prompts = None,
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
    """Make a new run with the same responses and another judge."""
    finish("rejudge", locals())


def import_responses(
    benchmark: o.Benchmark,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Result files, or tables of item and response.")
    ],
    model: Annotated[str, option("--model", "NAME", "The model that wrote the responses.")],
    dataset: o.Dataset = None,
    condition: Annotated[str | None, option("--condition", "NAME", "The condition, for files that name none.")] = None,
    encoding: o.Encoding = None,
    judge_name: Annotated[str, option("--judge-name", "NAME", "Who gave the files' verdicts.")] = "imported",
    judge: Annotated[str | None, option("--judge", "NAME", "Judge the responses now, ignoring any verdicts.")] = None,
    judge_base_url: o.JudgeBaseUrl = None,
    judge_api_key_env: o.JudgeKey = None,
    max_cost: o.MaxCost = None,
    min_scored: o.MinScored = None,
    mirror: o.Mirror = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Make a run from responses made elsewhere, with their verdicts if present."""
    finish("import_responses", locals())


def export(
    run: o.RunName,
    output: Annotated[Path, option("--output", "FILE", "The JSON file to write.")],
    model: Annotated[str | None, option("--model", "NAME", "The one to use, if the run has several.")] = None,
    condition: Annotated[str | None, option("--condition", "NAME", "The one to use, if the run has several.")] = None,
    force: o.Force = False,
    lake: o.Lake = None,
    config: o.Config = None,
) -> None:
    """Write a run's LaMP-QA answers as the official answer file."""
    forwhom.export(**locals())
    say(f"Wrote {output}")


def show(
    run: o.RunName,
    slices: Annotated[bool, option("--slices", None, "Print every slice of every benchmark.")] = False,
    item: Annotated[str | None, option("--item", "ID", "Print this item's transcripts.")] = None,
    worst: Annotated[int | None, option("--worst", "N", "Print the N worst transcripts.")] = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Print a run's summary, or some of its transcripts."""
    if item is None and worst is None:
        finish("show", {"run": run, "slices": slices, "lake": lake, "config": config, "as_json": as_json})
    else:
        print_transcripts(forwhom.show(run, lake=lake, config=config), item=item, worst=worst, as_json=as_json)


def finish(function: str, arguments: dict[str, Any]) -> None:
    from forwhom.cli.summary import print_estimate, print_summary

    as_json, slices = arguments.pop("as_json"), arguments.pop("slices", False)
    try:
        made = getattr(forwhom, function)(**arguments)
    except forwhom.RunFailed as failure:
        if os.environ.get("FORWHOM_DEBUG") and not isinstance(failure.__cause__, forwhom.ForwhomError):
            raise
        made = failure.run
    if isinstance(made, dict):
        print_estimate(made, as_json=as_json)
        return
    summary = made.summary()
    print_summary(summary, as_json=as_json, slices=slices, flags={name: arguments[name] for name in ("lake", "config")})
    night = summary["night"]
    if function == "resume" and night and night["started_at"] > (summary["finished_at"] or night["started_at"]):
        from forwhom.nights import messages

        (warn if as_json else say)("\n".join(["", *messages.verdict_lines(night), night["message"] or ""]).rstrip())
        raise typer.Exit(night.get("exit_code", 1))
    raise typer.Exit(summary["exit_code"])
