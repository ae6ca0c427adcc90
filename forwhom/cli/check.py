"""The `check` command."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.terminal import print_json, say
from forwhom.core.text import excerpt

if TYPE_CHECKING:
    from forwhom.evaluation.checks.results import Checked, Tried


def check(
    models: Annotated[list[str] | None, o.argument("[MODEL]...", "Those to try. Default: all in forwhom.toml.")] = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Try each model, application and judge with a call or two, and show what was sent and read."""
    result = forwhom.check(models or (), config=config)
    if as_json:
        print_json(result)
    else:
        for each in result["checks"]:
            _print_check(each)
        failed = [each["name"] for each in result["checks"] if not each["ok"]]
        say(f"Failed: {', '.join(failed)}." if failed else "Every check passed.")
    raise typer.Exit(result["exit_code"])


def _print_check(checked: "Checked") -> None:
    say(f"{checked['name']} ({checked['role']}): {'ok' if checked['ok'] else 'FAILED'}")
    for call in checked["calls"]:
        _print_call(call)
    for finding in checked["findings"]:
        say(f"  {'' if finding['ok'] else 'Problem: '}{finding['text']}")
    say()


def _print_call(call: "Tried") -> None:
    request = call["request"]
    where = f"{request['method']} {request['url']}" if "url" in request else request.get("python", "in this process")
    say(f"  {call['purpose'].capitalize()}, {call['seconds']:.1f} s: {where}")
    for name, value in request.get("headers", {}).items():
        say(f"    {name}: {value}")
    if request["body"] is not None:
        say(f"    Sent: {excerpt(json.dumps(request['body'], ensure_ascii=False, default=str), 400)}")
    say(f"    Problem: {call['problem']}" if call["problem"] else f"    Read: {excerpt(call['read'] or '', 300)}")
