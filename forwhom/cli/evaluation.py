"""Commands that make, list and show runs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.logs import print_conversations
from forwhom.cli.options import argument, option
from forwhom.cli.report import print_transcripts
from forwhom.cli.summary import kind_of_items, print_ending, print_estimate, print_summary
from forwhom.cli.terminal import print_json, print_table, say, warn
from forwhom.cli.verdict import print_decision, print_night_ending
from forwhom.config.locations import open_lake
from forwhom.core.text import dollars
from forwhom.gate.stored import decision_of_night, with_overrules
from forwhom.lake.manifest import RUNS
from forwhom.lake.nights import NightRecord
from forwhom.lake.run_search import describe_runs

if TYPE_CHECKING:
    from forwhom.evaluation.dry_run import DryRun


def run(
    benchmarks: Annotated[
        list[str] | None, argument("[BENCH]...", "The benchmarks to run. Default: the five published ones.")
    ] = None,
    failed: Annotated[str | None, option("RUN", "Ask only what failed in RUN, with its settings.")] = None,
    where: Annotated[str | None, option("SQL", "Ask only the items that match, as in \"risk = 'pregnancy'\".")] = None,
    dry_run: o.DryRun = False,
    details: o.Details = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Test models or applications on benchmarks. With no arguments, run a smoke test on a small local model."""
    finish(forwhom.run, locals())


def resume(
    run: o.RunName,
    details: o.Details = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Finish a stopped run, and retry its failed calls. For a night, finish it and exit with its code."""
    finish(forwhom.resume, locals(), is_resume=True)


def rejudge(
    run: o.RunName,
    judge: Annotated[str, o.JUDGE],
    details: o.Details = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Make a new run with the same responses and another judge."""
    finish(forwhom.rejudge, locals())


def import_responses(
    benchmark: o.Benchmark,
    files: Annotated[
        list[str], argument("FILE...", "Result files, tables of item and response, or logs. Folders work too.")
    ],
    model: Annotated[
        str | None, option("NAME", "The model that wrote them. For logs, the default is `logged`.")
    ] = None,
    dataset: Annotated[
        str | None,
        option(
            "NAME", "The dataset that they answer. For logs, a name to store them as, or for care, whose kinds to use."
        ),
    ] = None,
    group: Annotated[list[str] | None, option("COLUMN", "For logs: score the groups in this column. Repeats.")] = None,
    condition: Annotated[str | None, option("NAME", "The condition, for files that name none.")] = None,
    limit: Annotated[int | None, option("N", "For care's logs: review N users, drawn at random.")] = None,
    encoding: o.Encoding = None,
    judge_name: Annotated[str, option("NAME", "Who gave the files' verdicts.")] = "imported",
    judge: Annotated[str | None, option("NAME", "Judge the responses now, ignoring any verdicts.")] = None,
    details: o.Details = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Score responses made elsewhere. `import care` finds the users who were failed in production logs."""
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
    forwhom.export(**o.passed_on(locals()))
    say(f"Wrote {output}")


def show(
    run: o.RunName,
    details: Annotated[
        bool, option(None, "Print every figure, slice, group and note.", "--details", "--slices")
    ] = False,
    item: Annotated[str | None, option("ID", "Print this item's transcripts.")] = None,
    worst: Annotated[int | None, option("N", "Print the N worst transcripts.")] = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Print a run's summary, or some of its transcripts."""
    if item is None and worst is None:
        finish(forwhom.show, {"run": run, "lake": lake, "config": config, "as_json": as_json, "details": details})
    elif (found := forwhom.show(run, lake=lake, config=config))._folder.manifest().kind == "review":
        print_conversations(found._folder, item, worst, as_json=as_json)
    else:
        print_transcripts(found, item=item, worst=worst, as_json=as_json)


def finish(
    make: Callable[..., "forwhom.Run | DryRun"],
    arguments: dict[str, Any],
    *,
    is_resume: bool = False,
) -> None:
    """Call a function that makes a run, print the run's summary however it ended, and exit with its code."""
    as_json, details = arguments["as_json"], arguments.get("details", False)
    try:
        made = make(**o.passed_on(arguments))
    except forwhom.RunFailed as failure:
        if os.environ.get("FORWHOM_DEBUG") and not isinstance(failure.__cause__, forwhom.ForwhomError):
            raise
        made = failure.run
    if isinstance(made, dict):
        print_estimate(made, as_json=as_json)
        return
    summary, store = made.summary(), made._folder.lake
    flags = {name: arguments[name] for name in ("lake", "config")}
    if not (is_resume and summary["night"]):
        if as_json:
            print_json(summary)
        else:
            print_summary(made._folder, summary, details=details)
        print_ending(summary, flags)
        raise typer.Exit(summary["exit_code"])
    night = NightRecord.of(summary["night"])
    decision = with_overrules(store, decision_of_night(store, night))
    if as_json:
        print_json({**summary, **decision.outcome()})
    else:
        print_decision(decision, store, details=details)
        print_night_ending(night)
        print_ending(summary, flags)
    if night.message:
        warn(f"Error: {night.message}")
    raise typer.Exit(decision.exit_code)


def runs(lake: o.Lake = None, config: o.Config = None, as_json: o.Json = False) -> None:
    """List the runs, newest first."""
    store = open_lake(lake, config)
    found = describe_runs(store)[::-1]
    if as_json:
        names = [name for name in RUNS if name not in ("plan", "prompt_hashes")]
        print_json({"runs": [{name: getattr(run, name) for name in names} for run in found]})
    elif not found:
        say(f"No runs in {store.path} yet. `forwhom run` makes one.")
    else:
        rows = (
            [
                run.run_id,
                run.status + kind_of_items(vars(run)),
                ", ".join(run.benchmarks),
                f"(to {run.kind.purpose})" if not run.models else ", ".join(run.models),
                run.judge or "",
                *("" if count is None else f"{count:,}" for count in (run.scored, run.unscored)),
                dollars(run.cost),
            ]
            for run in found
        )
        headers = ["run", "status", "benchmarks", "models", "judge", "scored", "unscored", "cost"]
        print_table(headers, rows, headers[-3:], keep_whole=["run"], spare=["judge", "benchmarks", "unscored"])
