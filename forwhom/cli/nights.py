"""The commands for running unattended: `nightly`, `schedule` and `prune`."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.comparison import Outputs, formats_of, print_comparison, write_outputs
from forwhom.cli.options import option
from forwhom.cli.terminal import print_json, print_table, say, warn
from forwhom.core.errors import UsageError
from forwhom.core.text import counted, dollars

if TYPE_CHECKING:
    from forwhom.lake.tables import Row
    from forwhom.nights.retention import Pruning


def nightly(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[SUITE]", help="The suite to run. Default: the only suite, or the one named `nightly`."
        ),
    ] = None,
    suite: Annotated[str | None, option("--suite", "NAME", "The same as SUITE.")] = None,
    outputs: Outputs = None,
    dry_run: o.DryRun = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Run a suite, compare it with its baseline, and notify. The exit codes are those of `compare`."""
    from forwhom.cli.summary import print_estimate

    if name and suite and name != suite:
        raise UsageError("Give one suite. `forwhom schedule` serves several.")
    files = formats_of(outputs)
    night = forwhom.nightly(name or suite, dry_run=dry_run, lake=lake, config=config)
    if dry_run:
        print_estimate(night, as_json=as_json)
        return
    write_outputs(_as_comparison(night), files)
    if as_json:
        print_json(night)
    else:
        _print_night(night)
    if night["message"]:
        warn(f"Error: {night['message']}")
    raise typer.Exit(night["exit_code"])


def _as_comparison(night: "Row") -> "Row":
    """With the night's own verdict, so that no file passes when the night did not."""
    from forwhom.nights import messages

    comparison = night["comparison"] or {"figures": [], "flips": [], "notes": [], "compared_at": night["started_at"]}
    notes = list(dict.fromkeys([*messages.findings(night, None), *comparison["notes"]]))
    if night["comparison"]:
        notes.append("Run {new_run_id} against {base_run_id}, with a margin of {margin:.1%}.".format(**comparison))
    own = {name: night[name] for name in ("verdict", "exit_code")}
    own["seconds"] = (
        datetime.fromisoformat(night["finished_at"]) - datetime.fromisoformat(night["started_at"])
    ).total_seconds()
    return comparison | own | {"title": messages.headline(night), "notes": notes}


def _print_night(night: "Row") -> None:
    from forwhom.nights import messages

    if night["comparison"]:
        print_comparison(night["comparison"])
        say()
    say("\n".join(messages.verdict_lines(night)))
    if night["run_id"]:
        say(f"Run {night['run_id']}. The night's cost: {dollars(night['cost'])}")
    if night["report"]:
        say(f"Report: {night['report']}")


def schedule(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[SUITE]...", help="The suites to run. Default: all that have a cron.")
    ] = None,
    suites: Annotated[list[str] | None, option("--suite", "NAME", "The same as SUITE.")] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="The port of the local Prefect server. Default: 4200."),
    ] = None,
    lake: o.Lake = None,
    config: o.Config = None,
) -> None:
    """Run each suite on its cron, as a Prefect deployment, until stopped."""
    from forwhom.api.nights import schedule

    schedule([*(names or []), *(suites or [])], port, lake, config)


def prune(
    older_than: Annotated[
        str | None, option("--older-than", "AGE", "Remove runs older than this, such as 90d or 12w.")
    ] = None,
    keep: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Keep the newest N complete runs of each suite.")
    ] = None,
    suite: Annotated[str | None, option("--suite", "NAME", "Only this suite's runs.")] = None,
    yes: Annotated[bool, option("--yes", None, "Remove them without asking.")] = False,
    dry_run: Annotated[bool, option("--dry-run", None, "Only show what would go.")] = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Remove old runs, after showing them. Baselines stay, and so do the datasets that kept runs use."""
    from forwhom.config.locations import open_lake
    from forwhom.nights.retention import Pruning, parse_age

    if older_than is None and keep is None:
        raise UsageError("Say which runs are old, with --older-than AGE, --keep N, or both.")
    rules = (open_lake(lake, config), None if older_than is None else parse_age(older_than), keep, suite)
    pruning = Pruning.chosen(*rules)
    if not as_json:
        _print_pruning(pruning)
    can_ask = sys.stdin.isatty() and not as_json
    removes = bool(pruning.runs) and not dry_run and (yes or (can_ask and typer.confirm("Remove them?", err=True)))
    if removes:
        pruning = Pruning.chosen(*rules).within(pruning)
        pruning.remove()
    if as_json:
        datasets = [{name: each[name] for name in ("benchmark", "dataset", "version")} for each in pruning.datasets]
        runs = [run["run_id"] for run in pruning.runs]
        print_json({"removed": removes, "runs": runs, "datasets": datasets, "spared": pruning.spared})
    elif pruning.runs:
        say(f"Removed {counted(len(pruning.runs), 'run')}." if removes else "Nothing was removed. --yes removes them.")


def _print_pruning(pruning: "Pruning") -> None:
    for run_id, reason in pruning.spared.items():
        say(f"Run {run_id} stays: {reason}.")
    rows = [
        *([f"run {r['run_id']}", r["kind"], r.get("suite") or "", r["status"]] for r in pruning.runs),
        *([f"dataset {d['dataset']} {d['version']}", d["benchmark"], "", "superseded"] for d in pruning.datasets),
    ]
    sizes = [f"{each['bytes'] / 1e6:,.1f}" for each in (*pruning.runs, *pruning.datasets)]
    if rows:
        print_table(
            ["to remove", "kind", "suite", "status", "MB"], ([*r, s] for r, s in zip(rows, sizes, strict=True)), ["MB"]
        )
    else:
        say("No run is to be removed.")
