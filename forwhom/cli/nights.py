"""The commands for running unattended: `nightly`, `schedule` and `prune`."""

import sys
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.comparison import Outputs
from forwhom.cli.details import print_details, print_failures
from forwhom.cli.options import argument, flag, option
from forwhom.cli.summary import MOST_FAILURES, print_estimate, print_headlines
from forwhom.cli.terminal import print_json, print_table, say, warn
from forwhom.cli.verdict import print_decision, print_night_ending
from forwhom.config.locations import config_file, open_lake
from forwhom.core.errors import UsageError
from forwhom.core.text import counted
from forwhom.gate.decision import Decision
from forwhom.lake.comparisons import Comparison
from forwhom.lake.nights import NightRecord
from forwhom.lake.paths import LakePath
from forwhom.lake.runs import RunFolder
from forwhom.reports import outputs as output_files

if TYPE_CHECKING:
    from forwhom.nights.retention import PrunePlan


def nightly(
    name: Annotated[str | None, argument("[SUITE]", "Default: the only suite, or the one named `nightly`.")] = None,
    suite: Annotated[str | None, option("NAME", "The same as SUITE.")] = None,
    pin: Annotated[bool, flag("--pin", "Make this night the baseline, unless it regresses or fails.")] = False,
    outputs: Outputs = None,
    require_baseline: Annotated[
        bool, flag("--require-baseline", "With no baseline, exit with 2 before any call.")
    ] = False,
    details: o.Details = False,
    dry_run: o.DryRun = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Run a suite, compare it with its baseline, and notify. The exit codes are those of `compare`."""
    if name and suite and name != suite:
        if not dry_run:
            _tell_of_flags(config, name, outputs or [])
        raise UsageError("Give one suite. `forwhom schedule` serves several.")
    if dry_run:
        output_files.formats_of(outputs or [])
        print_estimate(forwhom.nightly(name or suite, pin=pin, dry_run=True, lake=lake, config=config), as_json=as_json)
        return
    result = forwhom.nightly(
        name or suite, pin=pin, output=outputs, require_baseline=require_baseline, lake=lake, config=config
    )
    night, comparison = NightRecord.of(result), result["comparison"] and Comparison.of(result["comparison"])
    if as_json:
        print_json(result)
    else:
        print_decision(Decision.of(comparison, night), open_lake(lake, config), details=details)
        if night.run_id and not comparison and night.verdict != "failed":
            # Later nights see only what gets worse than this.
            summary = forwhom.show(night.run_id, lake=lake, config=config).summary()
            if details:
                print_details(summary)
            else:
                print_headlines(summary)
                print_failures(summary["failures"], MOST_FAILURES)
        print_night_ending(night)
    if night.message:
        warn(f"Error: {night.message}")
    raise typer.Exit(result["exit_code"])


def tell_of_refused(arguments: list[str]) -> None:
    """A mistyped flag in a scheduled command would stop every night, unheard."""
    words = [part for each in arguments for part in (each.split("=", 1) if each.startswith("--") else [each])]
    if words[:1] == ["nightly"] and not {"--dry-run", "--help"} & {*words}:
        after = dict(pairwise(words))
        named = None if after.get("nightly", "-").startswith("-") else after["nightly"]
        paths = [Path(path) for flag, path in pairwise(words) if flag == "--output"]
        _tell_of_flags(after.get("--config"), after.get("--suite", named), paths)


def _tell_of_flags(config: Path | str | None, suite: str | None, outputs: list[Path]) -> None:
    from forwhom.nights.false_starts import tell_unstored

    output_files.void(outputs, output_files.unfinished(suite))
    tell_unstored(config_file(config), suite, "reading its command line")


def schedule(
    names: Annotated[list[str] | None, argument("[SUITE]...", "Default: every suite that has a cron.")] = None,
    suites: Annotated[list[str] | None, option("NAME", "The same as SUITE.", "--suite")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Prefect's port. Default: 4200.")
    ] = None,
    lake: o.Lake = None,
    config: o.Config = None,
) -> None:
    """Run each suite on its cron, as a Prefect deployment, until stopped."""
    from forwhom.api.nights import schedule

    schedule([*(names or []), *(suites or [])], port, lake, config)


def prune(
    older_than: Annotated[str | None, option("AGE", "Remove runs older than this, such as 90d or 12w.")] = None,
    keep: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Keep each suite's last N complete runs.")
    ] = None,
    suite: Annotated[str | None, option("NAME", "Only this suite's runs.")] = None,
    logs: Annotated[bool, flag("--logs", "Only reviews of production logs, with their conversations.")] = False,
    yes: Annotated[bool, flag("--yes", "Remove them without asking.")] = False,
    dry_run: Annotated[bool, flag("--dry-run", "Only show what would go.")] = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Remove old runs, after showing them. Baselines stay, and so do the datasets that kept runs use."""
    from forwhom.nights.retention import parse_age, plan_pruning

    if older_than is None and keep is None:
        raise UsageError("Say which runs are old, with --older-than AGE, --keep N, or both.")
    rules = (open_lake(lake, config), None if older_than is None else parse_age(older_than), keep, suite, logs)
    pruning = plan_pruning(*rules)
    if not as_json:
        _print_pruning(pruning)
    can_ask = sys.stdin.isatty() and not as_json
    removes = bool(pruning.runs) and not dry_run and (yes or (can_ask and typer.confirm("Remove them?", err=True)))
    if removes:
        pruning = plan_pruning(*rules).within(pruning)
        pruning.remove()
    if as_json:
        runs, datasets = [run.run_id for run in pruning.runs], [dataset.key for dataset in pruning.datasets]
        print_json({"removed": removes, "runs": runs, "datasets": datasets, "spared": pruning.spared})
    elif pruning.runs:
        say(f"Removed {counted(len(pruning.runs), 'run')}." if removes else "Nothing was removed. --yes removes them.")


def _print_pruning(pruning: "PrunePlan") -> None:
    for run_id, reason in pruning.spared.items():
        say(f"Run {run_id} stays: {reason}.")

    def size(folder: LakePath) -> str:
        return f"{pruning.lake.size_of(folder) / 1e6:,.1f}"

    rows = []
    for run in pruning.runs:
        folder = RunFolder(pruning.lake, run.run_id).path
        rows.append([f"run {run.run_id}", run.kind, run.suite or "", run.status, size(folder)])
    for each in pruning.datasets:
        rows.append([f"dataset {each.name} {each.version}", each.benchmark, "", "superseded", size(each.path)])
    if rows:
        print_table(["to remove", "kind", "suite", "status", "MB"], rows, ["MB"])
    else:
        say("No run is to be removed.")
