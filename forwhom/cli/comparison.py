"""The `compare` and `baseline` commands."""

from pathlib import Path
from typing import Annotated

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.options import argument, flag, option
from forwhom.cli.terminal import print_json, print_table, say
from forwhom.cli.verdict import print_decision
from forwhom.config.locations import open_lake
from forwhom.core.errors import UsageError, unknown
from forwhom.gate.decision import Decision
from forwhom.lake.baselines import current_baselines, describe_baselines, pin
from forwhom.lake.comparisons import Comparison
from forwhom.reports.outputs import UNDECIDED, Format, formats_of, rendered, write

MARGIN_HELP = "The drop that counts, as a share of each metric's range. Default: the suite's, or 0.05."
Outputs = Annotated[list[Path] | None, option("FILE", "Also write a .md, .xml or .json file. Repeats.", "--output")]


def compare(
    base: Annotated[str, argument("BASE", "A run, or a baseline's name.")],
    new: Annotated[str | None, argument("[NEW]", "The run to test. Leave it out to compare within BASE.")] = None,
    margin: Annotated[float | None, option("SHARE", MARGIN_HELP)] = None,
    base_model: Annotated[str | None, option("NAME", "The model to use, if BASE has several.")] = None,
    new_model: Annotated[str | None, option("NAME", "The model to use, if NEW has several.")] = None,
    base_condition: Annotated[str | None, option("NAME", "The condition of BASE to compare.")] = None,
    new_condition: Annotated[str | None, option("NAME", "The condition of NEW to compare.")] = None,
    confirm: Annotated[bool, flag("--confirm", "Ask NEW's model for the answers that would settle it.")] = False,
    max_cost: o.MaxCost = None,
    details: o.Details = False,
    form: Annotated[Format | None, option(None, "Default: table, or the extension of --output.", "--format")] = None,
    outputs: Outputs = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Test whether NEW is worse than BASE. Exits with 0 if it passed, 3 if it regressed, 4 if inconclusive."""
    arguments = o.passed_on(locals(), "form", "outputs")
    write(files := formats_of(outputs or [], form), UNDECIDED)
    comparison = forwhom.compare(**arguments)
    write(files, decision := Decision.of(Comparison.of(comparison)))
    printed = Format.json if as_json else Format.table if files else form or Format.table
    if printed is Format.table:
        print_decision(decision, open_lake(lake, config), details=details)
    else:
        print(rendered(decision, printed), end="")
    raise typer.Exit(decision.exit_code)


def baseline(
    name: Annotated[str | None, argument("[NAME]", "The baseline. Without it, list all baselines.")] = None,
    run: Annotated[str | None, argument("[RUN]", "The run to pin. Without it, print NAME's history.")] = None,
    reason: Annotated[str | None, option("TEXT", "A note to keep in the baseline's history.")] = None,
    delete: Annotated[bool, flag("--delete", "Delete NAME. Its history and its runs stay.")] = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Pin a run under a name, move the name, or list the baselines."""
    store = open_lake(lake, config)
    if delete and (run or not name):
        raise UsageError("--delete takes a baseline's name, and no run.")
    if name and run is not None:
        forwhom.baseline(name, run, reason=reason, lake=lake, config=config)
    elif name and delete:
        if name not in current_baselines(store):
            raise unknown("baseline", name, current_baselines(store))
        pin(store, name, None, reason)
    pins = [each for each in describe_baselines(store)[::-1] if (each.name == name if name else each.current)]
    if name and not pins:
        raise unknown("baseline", name, current_baselines(store))
    if as_json:
        print_json(
            {"baselines": [each.as_json() for each in pins]}
            | ({"name": name, "run_id": pins[0].run_id} if name else {})
        )
    elif pins:
        rows = (
            [
                each.name,
                each.run_id or "(deleted)",
                each.pinned_at[:16].replace("T", " "),
                "yes" if each.current else "no",
                each.reason or "",
            ]
            for each in pins
        )
        print_table(["baseline", "run", "pinned (UTC)", "current", "reason"], rows, keep_whole=["run"])
    else:
        say(f"No baselines in {store.path} yet. `forwhom baseline NAME RUN` pins one.")
