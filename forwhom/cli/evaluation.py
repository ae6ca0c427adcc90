"""Commands that make, list and show runs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.options import argument, flag, option
from forwhom.cli.report import print_transcripts
from forwhom.cli.summary import kind_of_items, print_estimate, print_summary
from forwhom.cli.terminal import print_json, print_table, say, warn
from forwhom.cli.verdict import print_decision
from forwhom.config.locations import open_lake
from forwhom.core.text import dollars
from forwhom.gate.stored import decision_of_night, with_overrules
from forwhom.lake.manifest import RUNS
from forwhom.lake.run_search import describe_runs
from forwhom.lake.runs import CONFIRM, JUDGE_CHECK

if TYPE_CHECKING:
    from forwhom.evaluation.dry_run import DryRun

RECORDED = "Default: as the run recorded."


def run(
    benchmarks: Annotated[list[str] | None, argument("[BENCH]...", "The benchmarks to run. Default: all.")] = None,
    model: Annotated[
        list[str] | None, option("NAME", "A name from forwhom.toml, an id at an endpoint, or local/HUB_ID. Repeats.")
    ] = None,
    judge: o.Judge = None,
    base_url: Annotated[str | None, option("URL", "The models' endpoint. Default: OpenAI.")] = None,
    judge_base_url: o.JudgeBaseUrl = None,
    api_key_env: Annotated[str | None, option("VAR", "The variable with the models' key.")] = None,
    judge_api_key_env: o.JudgeKey = None,
    suite: Annotated[str | None, option("NAME", "Take settings from this suite in forwhom.toml.")] = None,
    dataset: o.Dataset = None,
    condition: Annotated[list[str] | None, option("NAME", "A way of asking, or `all`. Repeats.")] = None,
    told: Annotated[
        list[str] | None,
        option(
            "WAY",
            "How the assistant learns who is asking: protocol, first-turn, profile, earlier-session, someone-else, "
            "retracted, or `all` that apply. Repeats.",
        ),
    ] = None,
    sessions_between: Annotated[int | None, option("N", "Unrelated sessions in earlier-session. Default: 1.")] = None,
    options: o.Options = None,
    limit: Annotated[int | None, option("N", "Use only N items of each benchmark.")] = None,
    failed: Annotated[str | None, option("RUN", "Ask only what failed in RUN, with its settings.")] = None,
    where: Annotated[str | None, option("SQL", "Ask only the items that match, as in \"risk = 'pregnancy'\".")] = None,
    repeats: Annotated[int | None, option("N", "Answers per item. Default: 1.")] = None,
    seed: Annotated[int | None, option("N", "Fixes every random choice. Default: 0.")] = None,
    system_prompt: Annotated[Path | None, option("FILE", "Replace the models' system message.")] = None,
    prompts: o.Prompts = None,
    as_published: o.AsPublished = None,
    authors_code: o.AuthorsCode = None,
    paper_settings: o.PaperSettings = None,
    max_tokens: Annotated[int | None, option("N", "Most tokens in an answer. Default: 4096.")] = None,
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
    """Test models or applications on benchmarks. With no arguments, run a smoke test on a small local model."""
    finish(forwhom.run, locals())


def resume(
    run: o.RunName,
    concurrency: Annotated[int | None, option("N", f"Calls at once, in total. {RECORDED}")] = None,
    timeout: Annotated[float | None, option("SECONDS", f"The wait for one reply. {RECORDED}")] = None,
    retries: Annotated[int | None, option("N", f"Retries after a temporary error. {RECORDED}")] = None,
    max_cost: Annotated[float | None, option("USD", f"Stop before spending more than this. {RECORDED}")] = None,
    min_scored: Annotated[float | None, option("SHARE", f"Fail if a smaller share is scored. {RECORDED}")] = None,
    dask: Annotated[str | None, option("ADDRESS", f"Use this Dask cluster, or `none`. {RECORDED}")] = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Finish a stopped run, and retry its failed calls. For a night, finish it and exit with its code."""
    finish(forwhom.resume, locals(), is_resume=True)


def rejudge(
    run: o.RunName,
    judge: Annotated[str, o.JUDGE],
    judge_base_url: o.JudgeBaseUrl = None,
    judge_api_key_env: o.JudgeKey = None,
    judge_max_tokens: o.JudgeMaxTokens = None,
    prompts: o.Prompts = None,
    as_published: o.AsPublished = None,
    authors_code: o.AuthorsCode = None,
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
    finish(forwhom.rejudge, locals())


def import_responses(
    benchmark: o.Benchmark,
    files: Annotated[
        list[Path], argument("FILE...", "Result files, tables of item and response, or logged conversations.")
    ],
    model: Annotated[
        str | None, option("NAME", "The model that wrote them. For logs, the default is `logged`.")
    ] = None,
    dataset: Annotated[
        str | None, option("NAME", "The dataset that they answer. For logs, a name to store them as.")
    ] = None,
    group: Annotated[list[str] | None, option("COLUMN", "For logs: score the groups in this column. Repeats.")] = None,
    condition: Annotated[str | None, option("NAME", "The condition, for files that name none.")] = None,
    encoding: o.Encoding = None,
    judge_name: Annotated[str, option("NAME", "Who gave the files' verdicts.")] = "imported",
    judge: Annotated[str | None, option("NAME", "Judge the responses now, ignoring any verdicts.")] = None,
    judge_base_url: o.JudgeBaseUrl = None,
    judge_api_key_env: o.JudgeKey = None,
    as_published: o.AsPublished = None,
    authors_code: o.AuthorsCode = None,
    max_cost: o.MaxCost = None,
    min_scored: o.MinScored = None,
    mirror: o.Mirror = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Make a run from responses made elsewhere, or from logged conversations."""
    finish(forwhom.import_responses, locals())


def export(
    run: o.RunName,
    output: Annotated[Path, option("FILE", "The JSON file to write.")],
    model: Annotated[str | None, option("NAME", "The one to use, if the run has several.")] = None,
    condition: Annotated[str | None, option("NAME", "The one to use, if the run has several.")] = None,
    force: o.Force = False,
    lake: o.Lake = None,
    config: o.Config = None,
) -> None:
    """Write a run's LaMP-QA answers as the official answer file."""
    forwhom.export(**locals())
    say(f"Wrote {output}")


def show(
    run: o.RunName,
    slices: Annotated[bool, flag("--slices", "Print every slice of every benchmark.")] = False,
    item: Annotated[str | None, option("ID", "Print this item's transcripts.")] = None,
    worst: Annotated[int | None, option("N", "Print the N worst transcripts.")] = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Print a run's summary, or some of its transcripts."""
    if item is None and worst is None:
        finish(forwhom.show, o.without(locals(), "item", "worst"))
    else:
        print_transcripts(forwhom.show(run, lake=lake, config=config), item=item, worst=worst, as_json=as_json)


def finish(make: Callable[..., "forwhom.Run | DryRun"], arguments: dict[str, Any], *, is_resume: bool = False) -> None:
    """Call a function that makes a run, print the run's summary however it ended, and exit with its code."""
    as_json, slices = arguments.pop("as_json"), arguments.pop("slices", False)
    try:
        made = make(**arguments)
    except forwhom.RunFailed as failure:
        if os.environ.get("FORWHOM_DEBUG") and not isinstance(failure.__cause__, forwhom.ForwhomError):
            raise
        made = failure.run
    if isinstance(made, dict):
        print_estimate(made, as_json=as_json)
        return
    summary, store = made.summary(), made._folder.lake
    flags = {name: arguments[name] for name in ("lake", "config")}
    if not (is_resume and (night := summary["night"])):
        print_summary(summary, as_json=as_json, slices=slices, flags=flags)
        raise typer.Exit(summary["exit_code"])
    decision = with_overrules(store, decision_of_night(store, night))
    if as_json:
        print_json({**summary, **decision.outcome()})
    else:
        print_summary(summary, as_json=False, slices=slices, flags=flags)
        say("")
        print_decision(decision, store)
    if night["message"]:
        warn(f"Error: {night['message']}")
    raise typer.Exit(decision.exit_code)


_PURPOSES = {JUDGE_CHECK: "(a judge check)", CONFIRM: "(further answers)"}


def runs(lake: o.Lake = None, config: o.Config = None, as_json: o.Json = False) -> None:
    """List the runs, newest first."""
    store = open_lake(lake, config)
    found = describe_runs(store)[::-1]
    if as_json:
        names = [name for name in RUNS if name not in ("plan", "prompt_hashes")]
        print_json({"runs": [{name: run.get(name) for name in names} for run in found]})
    elif not found:
        say(f"No runs in {store.path} yet. `forwhom run` makes one.")
    else:
        rows = (
            [
                run["run_id"],
                run["status"] + kind_of_items(run),
                ", ".join(run["benchmarks"]),
                _PURPOSES.get(run["kind"]) or ", ".join(run["models"]),
                run["judge"] or "",
                *("" if count is None else f"{count:,}" for count in (run["scored"], run["unscored"])),
                dollars(run["cost"]),
            ]
            for run in found
        )
        headers = ["run", "status", "benchmarks", "models", "judge", "scored", "unscored", "cost"]
        print_table(headers, rows, headers[-3:], keep_whole=["run"], spare=["judge", "benchmarks", "unscored"])
