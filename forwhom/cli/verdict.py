"""A decision in the terminal: who is affected, one of their answers, and then the figures."""

from itertools import groupby
from shlex import quote

from forwhom.analysis import wording
from forwhom.analysis.groups import wording as groups
from forwhom.cli.terminal import first_few, print_labelled, print_notes, print_table, say
from forwhom.core.text import counted, dollars
from forwhom.gate.decision import Decision, opening_of
from forwhom.lake.comparisons import ComparedFigure, Comparison
from forwhom.lake.decisions import Finding
from forwhom.lake.nights import NightRecord
from forwhom.lake.root import Lake
from forwhom.lake.sharing import TEAM

MOST_FINDINGS, MOST_ADVICE, MOST_CAVEATS, MOST_HEADLINES, MOST_NOTES = 5, 3, 2, 8, 4


def print_decision(decision: Decision, lake: Lake, *, details: bool = False) -> None:
    comparison = decision.comparison
    margin = (
        f" Margin: {comparison.margin * 100:g}% of each metric's range." if comparison and not decision.night else ""
    )
    say(decision.title + margin)
    for line in decision.lines(TEAM) if details else _brief_lines(decision):
        say(f"- {line}")
    caveats, notes = comparison.caveats if comparison else [], decision.notes
    for caveat in first_few(caveats, None if details else MOST_CAVEATS):
        say(f"Warning: {caveat}")
    _print_example(decision, lake, both=details)
    if comparison and comparison.figures:
        (_print_figures if details else _print_headlines)(comparison)
        notes = [*wording.group_notes(comparison, TEAM, len(comparison.unguarded) if details else 2), *notes]
    if details:
        say("\nChecks")
        rows = ([each.check, each.status, f"{each.subject}: {each.text}"] for each in decision.findings)
        print_table(["check", "status", "finding"], rows, keep_whole=["check", "status"])
    print_notes(first_few([note for note in notes if note not in caveats], None if details else MOST_NOTES))


def print_night_ending(night: NightRecord) -> None:
    cases = night.must_pass_cases
    passed = f" {cases - len(night.cases):,} of {counted(cases, 'must-pass case')} passed at once." if cases else ""
    if night.run_id:
        say(f"\nRun {night.run_id}.{passed} The night's cost: {dollars(night.cost)}")
    if night.report:
        say(f"Report: {night.report}")


def _brief_lines(decision: Decision) -> list[str]:
    """Each subject once, whatever the condition."""
    from forwhom.analysis.next_steps import where_to_look

    said: dict[object, Finding] = {}
    for each in decision.grounds:
        about = each.subject, each.status, each.model, each.benchmark, each.metric
        said.setdefault(about if each.check in ("figures", "groups") else each, each)
    grounds = [*said.values()]
    lines = [f"{opening_of(each, TEAM)}: {each.text}" for each in grounds]
    shown = grounds[: MOST_FINDINGS - (len(grounds) > MOST_FINDINGS)]
    places = (where_to_look(each.failure) for each in shown if each.failure)
    advice = [*dict.fromkeys(filter(None, [*(each.advice for each in shown), *places]))]
    return [*first_few(list(dict.fromkeys(lines)), MOST_FINDINGS), *advice[:MOST_ADVICE], *decision.reassurance]


def _print_headlines(comparison: Comparison) -> None:
    """Those that did not pass come first."""
    rows = sorted(wording.headlines(comparison), key=lambda row: row["verdict"] == "passed")
    labels = [name for name in ("model", "benchmark") if len({row.get(name) for row in rows}) > 1]
    say()
    content = wording.figure_table(rows[:MOST_HEADLINES], [*labels, "condition"], details=False)
    print_table(*content, wording.NUMBERS, keep_whole=["verdict"], spare=["items", "why"])
    if len(rows) > MOST_HEADLINES:
        say(f"And {len(rows) - MOST_HEADLINES:,} more, with --details.")


def _print_example(decision: Decision, lake: Lake, *, both: bool) -> None:
    from forwhom.reports.example import example_of, failure_of  # with DuckDB, which `--help` does without
    from forwhom.reports.transcripts import misses_rubric

    broken = [case for case in decision.cases if case["outcome"] == "broken"]
    if broken and (failed := failure_of(broken[0], lake)):
        say(f"\nA broken case (in full: forwhom show {failed['run_id']} --item {quote(failed['item_id'])})")
        judged = {"Rubric": failed["rubric"], "Judge": failed["rubric_reason"]} if misses_rubric(failed) else {}
        asked = {"Who": failed["asker"], "Asked": failed["request"], "Reply": failed["text"] or "(no reply)"}
        print_labelled(asked | (judged or {"Judge": failed["reason"]}) | {"Overruled": " ".join(failed["overrules"])})
        if not both:
            return
    if example := example_of(decision, lake):
        before, after = example.before, example.after
        say(f"\nFor example (in full: forwhom show {after['run_id']} --item {quote(after['item_id'])})")
        lines = {
            "Who": after["asker"],
            "Asked": after["request"],
            f"Before ({before['outcome']})": before["text"] or "(no reply)",
            f"Now ({after['outcome']})": after["text"] or "(no reply)",
        }
        print_labelled(lines)


def _print_figures(comparison: Comparison) -> None:
    def table(labels: list[str], rows: list[ComparedFigure]) -> None:
        content = wording.figure_table(rows, labels, details=True)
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
    if comparison.groups:
        say("\nGroups")
        print_table(*groups.test_table(comparison.groups, TEAM))
    say(f"\n{wording.flips_text(comparison)}")
    if comparison.flips:
        print_table(*wording.flip_table(comparison, [*labels, "condition"], TEAM), ["base", "new"])
        say(f"To read one: forwhom show {comparison.new_run_id} --item ID. The `flips` view has them all.")
