"""A decision in the terminal: who is affected, one of their answers, and then the figures."""

from itertools import groupby
from shlex import quote

from forwhom.analysis import wording
from forwhom.analysis.groups import wording as groups
from forwhom.cli.terminal import print_notes, print_table, say
from forwhom.core.text import excerpt
from forwhom.gate.decision import Decision
from forwhom.lake.comparisons import ComparedFigure, Comparison
from forwhom.lake.root import Lake
from forwhom.lake.sharing import TEAM


def print_decision(decision: Decision, lake: Lake, *, details: bool = False) -> None:
    comparison = decision.comparison
    margin = (
        f" Margin: {comparison.margin * 100:g}% of each metric's range." if comparison and not decision.night else ""
    )
    say(decision.title + margin)
    for line in decision.lines(TEAM):
        say(f"- {line}")
    caveats, notes = comparison.caveats if comparison else [], decision.notes
    for caveat in caveats:
        say(f"Warning: {caveat}")
    _print_example(decision, lake)
    if comparison and comparison.figures:
        _print_figures(comparison, details)
        notes += wording.group_notes(comparison, TEAM, len(comparison.unguarded) if details else 2)
    if details:
        say("\nChecks")
        rows = ([each.check, each.status, f"{each.subject}: {each.text}"] for each in decision.findings)
        print_table(["check", "status", "finding"], rows, keep_whole=["check", "status"])
    print_notes(notes, but=caveats)


def _print_example(decision: Decision, lake: Lake) -> None:
    from forwhom.reports.example import example_of, failure_of  # with DuckDB, which `--help` does without
    from forwhom.reports.transcripts import misses_rubric

    broken = [case for case in decision.cases if case["outcome"] == "broken"]
    if broken and (failed := failure_of(broken[0], lake)):
        say(f"\nA broken case (in full: forwhom show {failed['run_id']} --item {quote(failed['item_id'])})")
        judged = {"Rubric": failed["rubric"], "Judge": failed["rubric_reason"]} if misses_rubric(failed) else {}
        asked = {"Who": failed["asker"], "Asked": failed["request"], "Reply": failed["text"] or "(no reply)"}
        _print_lines(asked | (judged or {"Judge": failed["reason"]}) | {"Overruled": " ".join(failed["overrules"])})
    if example := example_of(decision, lake):
        before, after = example.before, example.after
        say(f"\nFor example (in full: forwhom show {after['run_id']} --item {quote(after['item_id'])})")
        lines = {
            "Who": after["asker"],
            "Asked": after["request"],
            f"Before ({before['outcome']})": before["text"] or "(no reply)",
            f"Now ({after['outcome']})": after["text"] or "(no reply)",
        }
        _print_lines(lines)


def _print_lines(lines: dict[str, str | None]) -> None:
    for label, text in lines.items():
        if text:
            say(f"  {label}: {excerpt(text)}")


def _print_figures(comparison: Comparison, details: bool) -> None:
    def table(labels: list[str], rows: list[ComparedFigure]) -> None:
        content = wording.figure_table(rows, labels, details=details)
        print_table(*content, wording.NUMBERS, keep_whole=["verdict"], spare=["items", "base", "new"])

    for (before, model, benchmark), rows in groupby(
        wording.headlines(comparison), lambda row: (row["base_model"], row["model"], row["benchmark"])
    ):
        against = [*([before] if before != model else []), *filter(None, [comparison.base_condition])]
        say(f"\n{model} on {benchmark}{', against ' + ' under '.join(against) if against else ''}")
        table(["condition"], list(rows))
    labels = [name for name in ("model", "benchmark") if len({row.get(name) for row in comparison.figures}) > 1]
    if slices := wording.worst_slices(comparison):
        say("\nWorst slices")
        table([*labels, "condition", "slice"], slices)
    if details and comparison.groups:
        say("\nGroups")
        print_table(*groups.test_table(comparison.groups, TEAM))
    say(f"\n{wording.flips_text(comparison)}")
    if comparison.flips:
        print_table(*wording.flip_table(comparison, [*labels, "condition"], TEAM), ["base", "new"])
        say(f"To read one: forwhom show {comparison.new_run_id} --item ID. The `flips` view has them all.")
