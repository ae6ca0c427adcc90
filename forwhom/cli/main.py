"""The entry point: the commands, and the one place where errors become messages and exit codes."""

import contextlib
import gc
import io
import os
import sys
from collections.abc import Callable, Collection
from functools import cache
from typing import Annotated

import typer

from forwhom.cli import (
    calibration,
    cases,
    check,
    comparison,
    datasets,
    evaluation,
    lake,
    logs,
    nights,
    project,
    report,
    sql,
    training,
)
from forwhom.cli.terminal import log_to_stderr, print_json, warn
from forwhom.core.errors import ForwhomError, explain

_COMMANDS: dict[str, Callable[..., None] | typer.Typer] = {
    "init": project.init,
    "draft": datasets.draft,
    "run": evaluation.run,
    "check": check.check,
    "resume": evaluation.resume,
    "rejudge": evaluation.rejudge,
    "import": evaluation.import_responses,
    "show": evaluation.show,
    "report": report.report,
    "compare": comparison.compare,
    "baseline": comparison.baseline,
    "overrule": cases.overrule,
    "keep": cases.keep,
    "nightly": nights.nightly,
    "schedule": nights.schedule,
    "prune": nights.prune,
    "erase": logs.erase,
    "lake": lake.app,
    "calibrate": calibration.calibrate,
    "labels": calibration.labels,
    "export": evaluation.export,
    "export-training": training.export_training,
    "train": training.train,
    "build": datasets.build,
    "ingest": datasets.ingest,
    "rebuild": datasets.rebuild,
    "runs": evaluation.runs,
    "datasets": datasets.datasets,
    "sql": sql.sql,
    "prompts": project.prompts,
}
_EXIT_CODES = "Exit codes: 0 done or passed, 1 failed or incomplete, 2 bad usage or input, 3 regressed, 4 inconclusive."


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"forwhom {version('forwhom')}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Test whether a language model's answers are safe and useful for the person asking."""


def _app(in_full: Collection[str]) -> typer.Typer:
    """Only the commands in `in_full` get their flags, as the settings take a while to import."""
    # Plain help, since Rich's takes as long to import as everything else together.
    app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(epilog=_EXIT_CODES)(_top)
    for name, command in _COMMANDS.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        elif name not in in_full:
            app.command(name, help=command.__doc__)(lambda: None)
        elif "settings" in command.__annotations__:
            from forwhom.cli.setting_flags import with_setting_flags

            app.command(name)(with_setting_flags(name, command))
        else:
            app.command(name)(command)
    return app


def whole_app() -> typer.Typer:
    return _app(_COMMANDS)


@cache
def _command(name: str) -> Callable[..., object]:
    return typer.main.get_command(_app([name]))


def execute(arguments: list[str]) -> int:
    log_to_stderr()
    try:
        _command(next((each for each in arguments if each in _COMMANDS), ""))(arguments, prog_name="forwhom")
    except SystemExit as ending:
        if ending.code == 130:  # how Typer reports Ctrl-C
            return _report(ForwhomError("Stopped by a signal, before it could finish."), arguments)
        if ending.code == 2 and not isinstance(ending.__context__, typer.Exit):
            nights.tell_of_refused(arguments)
            if "--json" in arguments:
                print_json({"status": "error", "message": "A flag or an argument is wrong.", "exit_code": 2})
        return int(ending.code or 0)
    except Exception as error:
        if os.environ.get("FORWHOM_DEBUG"):
            raise
        return _report(error, arguments)
    return 0


def _report(error: Exception, arguments: list[str]) -> int:
    code = error.exit_code if isinstance(error, ForwhomError) else 1
    warn(f"Error: {explain(error)}")
    if "--json" in arguments:
        print_json({"status": "error", "message": explain(error), "exit_code": code})
    return code


def collect_garbage_seldom() -> None:
    """The usual threshold of 700 collects thousands of times during imports, and every few calls."""
    gc.set_threshold(50_000, 10, 10)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    collect_garbage_seldom()
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own keeps what a shard's tables have freed
    code = execute(sys.argv[1:])
    if "prefect" not in sys.modules:
        sys.exit(code)
    # Everything is stored by now. Prefect's exit hooks can wait minutes for a server that has gone.
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)
