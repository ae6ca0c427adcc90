"""The commands that look after a lake as a whole: `lake copy` and `lake verify`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from forwhom.cli import options as o
from forwhom.cli.terminal import print_json, say, warn
from forwhom.config.locations import open_lake
from forwhom.core.errors import ForwhomError
from forwhom.core.text import counted
from forwhom.lake.root import Lake

if TYPE_CHECKING:
    from forwhom.lake.verifying import Problem

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Copy a lake, or check its files.")

MOST_NAMED = 50
_MENDING = (
    "`forwhom lake copy` from a sound copy mends any file. Without one, delete a run's damaged table and "
    "`forwhom resume` the run, or build a dataset again. Where you made the change yourself, delete its record "
    "under checksums/."
)


@app.command()
def copy(
    source: Annotated[str, o.argument("FROM", "A lake's folder or address. It is only read.")],
    target: Annotated[str, o.argument("TO", "A folder or an address, such as s3://BUCKET/lake.")],
    skip_clashes: Annotated[bool, o.flag("--skip-clashes", "Copy the rest, and keep TO's side of each clash.")] = False,
    as_json: o.Json = False,
) -> None:
    """Copy a lake, reading each file back. Run it again to go on, or to bring the copy up to date."""
    from forwhom.analysis.overrules.applying import apply_stored
    from forwhom.config.new_lake import create_lake
    from forwhom.lake.copying import LakeCopy
    from forwhom.logs.erasing import apply_erasures
    from forwhom.reports.logs import write_review_report

    copying = LakeCopy(Lake.open(source), there := Lake.open(target))
    if not (is_refused := bool(copying.clashes) and not skip_clashes):
        copying.prepare()
        create_lake(there)
        copying.run()
        apply_stored(there)
        apply_erasures(there, lambda run: write_review_report(run, run.report))
    done = copying.outcome()
    exit_code = int(bool(is_refused or done["problems"] or done["running"]))
    if as_json:
        print_json({**done, "exit_code": exit_code})
        raise typer.Exit(exit_code)
    for clash in done["clashes"][:MOST_NAMED]:
        say(f"Clash: {clash}.")
    if is_refused:
        raise ForwhomError(
            f"Both lakes have changed {counted(len(done['clashes']), 'record')}, so nothing was copied. "
            "--skip-clashes copies the rest, and keeps TO's side of each."
        )
    say(
        f"Copied {counted(done['copied'], 'file')} ({done['bytes'] / 1e6:,.1f} MB) to {done['to']}, and read them back."
    )
    if done["unchanged"]:
        say(f"There already, and the same: {counted(done['unchanged'], 'file')}.")
    for unit in done["kept"]:
        say(f"TO's {unit} is not older than FROM's, and was kept.")
    for name, (before, after) in done["baselines"].items():
        say(f"The baseline {name} is now {after or 'deleted'}." + (f" It was {before}." if before else ""))
    for run_id in done["running"]:
        warn(f"{run_id} is running, and was left out. Copy again once it has ended.")
    _print_problems(done["problems"], "could not be copied")
    raise typer.Exit(exit_code)


@app.command()
def verify(
    place: Annotated[str | None, o.argument("[LAKE]", "The same as --lake.")] = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Check every file against its recorded checksum. Exits with 1 if any is changed, missing or unknown."""
    from forwhom.lake.verifying import verify_lake

    found = verify_lake(open_lake(place or lake, config))
    exit_code = int(bool(found["problems"]))
    if as_json:
        print_json({**found, "exit_code": exit_code})
        raise typer.Exit(exit_code)
    say(f"Checked {counted(found['files'], 'file')} in {found['lake']}.{'' if exit_code else ' All are sound.'}")
    if found["unrecorded"]:
        say(
            f"Without a recorded checksum, and so only read to the end: {counted(found['unrecorded'], 'file')}. "
            "They are from an older forwhom, or from a command that was cut short. "
            "`forwhom lake copy` gives its copy a record of each."
        )
    for run_id in found["running"]:
        say(f"{run_id} is running, and was left out.")
    _print_problems(found["problems"], "failed the check")
    raise typer.Exit(exit_code)


def _print_problems(problems: Sequence["Problem"], outcome: str) -> None:
    for each in problems[:MOST_NAMED]:
        say(f"- {each['file']} {each['problem']}.")
    if problems:
        rest = " --json names them all." if problems[MOST_NAMED:] else ""
        warn(f"Error: {counted(len(problems), 'file')} {outcome}.{rest} {_MENDING}")
