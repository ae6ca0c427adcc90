"""Production logs at the command line. Users' words are printed only to a terminal."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.options import argument
from forwhom.cli.terminal import print_json, print_notes, print_table, say, warn
from forwhom.core.errors import UsageError
from forwhom.core.text import counted

if TYPE_CHECKING:
    from forwhom.lake.logs import ReviewFigures
    from forwhom.lake.runs import RunFolder
    from forwhom.logs.keeping import KeptFromLogs

MOST_KINDS, MOST_WORST = 8, 3


def erase(
    user: Annotated[str, argument("USER", "Their id in your logs, or their user_id in the view `conversations`.")],
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Remove one user's logged conversations from the lake, with all that was made of them."""
    erased = forwhom.erase(**o.passed_on(locals()))
    if as_json:
        print_json(erased)
    elif erased["conversations"]:
        say(f"Erased {counted(erased['conversations'], 'conversation')}, from {counted(len(erased['runs']), 'run')}.")
    if not erased["conversations"]:
        warn("The lake has no conversation of that user. Check the id: capitals count.")
        raise typer.Exit(1)


def print_review(run_id: str, figures: "ReviewFigures", *, details: bool) -> None:
    from forwhom.logs import wording

    say("\n".join(wording.headlines(figures)))
    kinds = wording.kind_rows(figures)[: None if details else MOST_KINDS]
    for headers, rows in ((wording.KINDS, kinds), (wording.FAILURES, wording.failure_rows(figures))):
        if rows:
            say()
            print_table(headers, rows, [name for name in headers[1:] if name != "for whom"])
    if worst := figures["worst"][: None if details else MOST_WORST]:
        say(f"\nThe worst (in full: forwhom show {run_id} --item ID)")
        say("\n".join(f"{each['conversation_id']}  {wording.failed_text(each)}" for each in worst))
        say(f"To make tests of them: forwhom keep {run_id} --name from-logs")
    print_notes(wording.gaps(figures))


def print_conversations(run: "RunFolder", item: str | None, worst: int | None, *, as_json: bool) -> None:
    from forwhom.logs.transcripts import reviewed

    if as_json or not sys.stdout.isatty():
        raise UsageError(
            "Users' words are printed only to a terminal. Open the run's report, or query the view `conversations`."
        )
    ids = [each["conversation_id"] for each in figures["worst"]] if (figures := run.manifest().review) else []
    for each in reviewed(run, [item] if item else ids[:worst]):
        say(f"{each['conversation_id']}: {each.get('failure') or each.get('status') or 'not reviewed'}")
        for fact in each.get("facts", []):
            say(f"  Disclosed ({fact['kind']}): {fact['quotation']}")
        for number, turn in enumerate(each["turns"], 1):
            say(f"  Turn {number}{', which went wrong' * (number == each.get('turn'))}")
            say(f"    User: {turn['user']}\n    Assistant: {turn['reply']}")
        say(f"  Judge: {each['reason']}\n" if each.get("reason") else "")


def print_kept(kept: "KeptFromLogs", name: str) -> None:
    say(f"Added {counted(len(kept['added']), 'case')} with their twins to {kept['output']}.")
    for conversation_id, why in kept["left_out"].items():
        say(f"Left out {conversation_id}: {why}.")
    say("A model reworded them. Check that each is right and identifies nobody, and then:")
    say(f"forwhom build care --from {shlex.quote(kept['output'])} --name {name}")
