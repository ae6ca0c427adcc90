"""A comparison in the terminal: who is affected, one of their answers, and then the figures."""

from itertools import groupby
from shlex import quote

from forwhom.analysis import wording
from forwhom.analysis.groups import wording as groups
from forwhom.analysis.opening import opening
from forwhom.benchmarks.registry import get_benchmark
from forwhom.cli.terminal import print_notes, print_table, say
from forwhom.core.text import excerpt
from forwhom.lake.comparisons import ComparedFigure, Comparison
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row


def print_comparison(comparison: Comparison, lake: Lake, *, details: bool) -> None:
    margin = "" if "title" in comparison else f". Margin: {comparison['margin'] * 100:g}% of each metric's range."
    say(wording.title(comparison) + margin)
    for line in opening(comparison, groups.EVERY_NAME):
        say(f"- {line}")
    for caveat in comparison["caveats"]:
        say(f"Warning: {caveat}")
    _print_example(comparison, lake)
    if comparison["figures"]:
        _print_figures(comparison, details)
    named = len(comparison["unguarded"]) if details else 2
    notes = [*wording.remarks(comparison), *wording.unguarded(comparison, groups.EVERY_NAME, named)]
    print_notes(notes, but=comparison["caveats"])


def _print_example(comparison: Comparison, lake: Lake) -> None:
    """From the worst group, or else the item that fell the most."""
    example: Row
    if comparison["groups"]:
        example = {**comparison["groups"][0], "condition": comparison["groups"][0]["item_condition"]}
    elif comparison["flips"] and wording.with_verdict(comparison, "regressed"):
        example = dict(comparison["flips"][0])
    else:
        return
    from forwhom.reports.transcripts import of_item

    lower_is_better = get_benchmark(example["benchmark"]).lower_is_better

    def answers(run_id: str, model: str, item_id: str, condition: str) -> list[Row]:
        """The worst first."""
        wanted = (model, example["benchmark"], condition)
        found = of_item(RunFolder(lake, run_id), item_id)
        own = (row for row in found if (row["model"], row["benchmark"], row["condition"]) == wanted)
        return sorted(own, key=lambda row: (row["score"] or 0) * (-1 if row["metric"] in lower_is_better else 1))

    condition = example["condition"]
    held = comparison["base_condition"] and comparison["base_condition"] + "".join(condition.partition(":")[1:])
    before = answers(comparison["base_run_id"], example["base_model"], example["base_item_id"], held or condition)
    after = answers(comparison["new_run_id"], example["model"], example["item_id"], condition)
    if before and after:
        best, worst = before[-1], after[0]
        say(f"\nFor example (in full: forwhom show {comparison['new_run_id']} --item {quote(example['item_id'])})")
        lines = {
            "Who": worst["asker"],
            "Asked": worst["request"],
            f"Before ({best['outcome']})": best["text"] or "(no reply)",
            f"Now ({worst['outcome']})": worst["text"] or "(no reply)",
        }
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
        against = [*([before] if before != model else []), *filter(None, [comparison["base_condition"]])]
        say(f"\n{model} on {benchmark}{', against ' + ' under '.join(against) if against else ''}")
        table(["condition"], list(rows))
    labels = [name for name in ("model", "benchmark") if len({row.get(name) for row in comparison["figures"]}) > 1]
    if slices := wording.worst_slices(comparison):
        say("\nWorst slices")
        table([*labels, "condition", "slice"], slices)
    if details and comparison["groups"]:
        say("\nGroups")
        print_table(*groups.test_table(comparison["groups"], groups.EVERY_NAME))
    say(f"\n{wording.flips_text(comparison)}")
    if comparison["flips"]:
        print_table(*wording.flip_table(comparison, [*labels, "condition"]), ["base", "new"])
        say(f"To read one: forwhom show {comparison['new_run_id']} --item ID. The `flips` view has them all.")
