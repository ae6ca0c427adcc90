"""The commands for single cases: `overrule` and `keep`."""

from pathlib import Path
from typing import Annotated

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.logs import print_kept
from forwhom.cli.options import argument, flag, option
from forwhom.cli.terminal import print_json, say
from forwhom.core.text import counted, excerpt

MOST_LISTED = 10
IF_SEVERAL = "If the item has several answers."


def overrule(
    run: Annotated[str | None, argument("RUN", "A run's id or its start, `latest`, or a baseline.")] = None,
    item: Annotated[str | None, argument("ITEM", "The item's id.")] = None,
    score: Annotated[str | None, option("VALUE", "`pass`, `fail`, or a number on the metric's scale.")] = None,
    reason: Annotated[str | None, option("TEXT", "Why the judge is wrong.")] = None,
    withdraw: Annotated[bool, flag("--withdraw", "Take the overrule back, and use the judge's verdict.")] = False,
    by: Annotated[str | None, option("NAME", "Who is overruling. Default: your user name.")] = None,
    metric: Annotated[
        str | None, option("NAME", "The score to set, such as rubric_met. Default: the main one.")
    ] = None,
    model: Annotated[str | None, option("NAME", IF_SEVERAL)] = None,
    benchmark: Annotated[str | None, option("BENCH", IF_SEVERAL)] = None,
    condition: Annotated[str | None, option("NAME", IF_SEVERAL)] = None,
    told: Annotated[str | None, option("WAY", IF_SEVERAL)] = None,
    repeat: Annotated[int | None, typer.Option(min=0, metavar="N", help=IF_SEVERAL)] = None,
    files: Annotated[
        list[Path] | None, option("FILE", "A sheet of item_id, score and reason. Repeats.", "--from")
    ] = None,
    encoding: o.Encoding = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Correct a verdict, in this run and wherever a later one gets the same answer."""
    done = forwhom.overrule(**o.passed_on(locals()))
    if as_json:
        print_json(done)
        return
    from forwhom.analysis.summary import FLATTERED

    for each in done["overrules"][:MOST_LISTED]:
        now = "the judge's verdict holds again"
        if each["value"] is not None:
            now = f"{each['metric']} is now {each['value']:.3g}, in place of the judge's {each['judge_value']:.3g}"
        say(f"{excerpt(each['item_id'], 100)}: {now}.")
    if (more := len(done["overrules"]) - MOST_LISTED) > 0:
        say(f"And {more:,} more, in the `overrules` view.")
    if done["unchanged"]:
        say(f"Stored already: {counted(done['unchanged'], 'overrule')}.")
    for changed in done["runs"]:
        compared = (
            f" Compared again with run {changed['base_run_id']}: {changed['verdict']}." if changed["verdict"] else ""
        )
        say(f"Run {changed['run_id']} has new figures, with {counted(changed['overruled'], 'overrule')}.{compared}")
        for case in changed["must_pass_failed"]:
            hint = " --metric rubric_met overrules that." if (case["why"] or "").startswith("rubric_met") else ""
            say(f"The must-pass case {excerpt(case['item_id'], 100)} still fails there: {case['why']}.{hint}")
    if any(0 < changed["overruled"] == changed["overruled_up"] for changed in done["runs"]):
        say(f"Warning: {FLATTERED}")


def keep(
    name: Annotated[str, option("NAME", "The regression set, which is made if it is new.")],
    run: Annotated[str | None, argument("RUN", "The run to keep items from.")] = None,
    items: Annotated[list[str] | None, argument("[ITEM]...", "Default: all that got worse.")] = None,
    failed: Annotated[bool, flag("--failed", "Keep every item that failed, whether or not it got worse.")] = False,
    baseline: Annotated[str | None, option("RUN", "Worse than this. Default: what RUN was compared with.")] = None,
    benchmark: Annotated[str | None, option("BENCH", "Only this benchmark's items.")] = None,
    rubric: Annotated[str | None, option("TEXT", "What the answers to these items must do.")] = None,
    drop: Annotated[list[str] | None, option("ITEM", "Remove this case from the set. Repeats.")] = None,
    file: Annotated[Path | None, option("FILE", "Replace the set's cases with those in this file.", "--from")] = None,
    output: Annotated[Path | None, option("FILE", "Write the set as JSON. For logs: the sheet to add to.")] = None,
    force: o.Force = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Add failures to a regression set, whose cases must pass from now on. From logs, add them to a sheet."""
    kept = forwhom.keep(items=items or (), **o.passed_on(locals(), "items"))
    if as_json:
        print_json(kept)
        return
    if "left_out" in kept:
        print_kept(kept, name)
        raise typer.Exit(0 if kept["added"] or not kept["left_out"] else 1)
    for verb, ids in (("Kept", kept["added"]), ("Dropped", kept["dropped"])):
        if ids:
            say(f"{verb} {counted(len(ids), 'case')}: {excerpt(', '.join(ids), 400)}")
    versions = "".join(f" On {benchmark}: version {version}." for benchmark, version in kept["versions"].items())
    say(f"The regression set {name} has {counted(kept['cases'], 'case')}.{versions}")
    if kept["output"]:
        say(f"Wrote {kept['output']}")
    if kept["cases"] and not kept["suites"]:
        say(f'No suite runs it yet. Add regression_sets = ["{name}"] to your suite in forwhom.toml.')
