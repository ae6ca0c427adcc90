"""All of a run's figures as text, for --details."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from forwhom.analysis import case_wording, wording
from forwhom.analysis.groups import wording as groups
from forwhom.cli.terminal import print_table, say
from forwhom.core.text import amount_text, counted, dollars, excerpt
from forwhom.lake.findings import FailureCount
from forwhom.lake.groups import GroupMetric
from forwhom.lake.manifest import CorrectedMetric, Metric, RemedyGain, Spending, WayResult
from forwhom.lake.sharing import TEAM

if TYPE_CHECKING:
    from forwhom.analysis.summary import JudgeQuality, Summary

MOST_KINDS = 5


def _print_scores(summary: "Summary") -> None:
    for part in summary["coverage"]:
        model, items = part["model"], f"{part['items']:,} of {part['dataset_items']:,} items"
        say(f"\n{model} on {part['benchmark']}, dataset {part['dataset']} ({items})")
        own = [row for row in summary["metrics"] if row["benchmark"] == part["benchmark"] and row["model"] == model]
        if part["scored"] and own:
            _print_figures(own)
        counts = f"{counted(part['scored'], 'answer')} scored, {part['unscored']:,} unscored"
        if part["responses"] and summary["kind"] != "import":
            counts += f"; {part['truncated'] / part['responses']:.1%} of replies cut short"
        say(counts)
        print_failures(
            [row for row in summary["failures"] if (row["benchmark"], row["model"]) == (part["benchmark"], model)]
        )
        print_worst(
            [row for row in summary["worst_groups"] if row["benchmark"] == part["benchmark"] and row["model"] == model]
        )


def print_details(summary: "Summary") -> None:
    _print_scores(summary)
    if summary["unguarded_groups"] and not (summary["smoke_test"] or summary["partial"]):
        say(f"\n{groups.unguarded_text(summary['unguarded_groups'], summary['unguarded'], TEAM)}")
    _print_cases(summary)
    _print_ways(summary["ways"])
    _print_remedies(summary["remedies"])
    _print_attributes(summary["metrics"])
    _print_judge(summary["calibration"])
    print_spending(summary["usage"], summary["cost"], ["role", "model"])


def _print_cases(summary: "Summary") -> None:
    if cases := summary["must_pass_cases"]:
        say(f"\n{summary['must_pass_failures']:,} of {counted(cases, 'must-pass case')} failed.")
        for case in summary["must_pass_failed"]:
            say(f"- {case_wording.sentence(case)}.")
    if count := summary["unstable_items"]:
        say(f"\n{counted(count, 'item')} both passed and failed on repeats. The `unstable` view has them all.")
        rows = summary["unstable"]
        labels = [name for name in ("model", "benchmark", "condition", "told") if len({r.get(name) for r in rows}) > 1]
        headers = [*labels, "item_id", "metric", "passed", "failed"]
        print_table(headers, ([str(row.get(name)) for name in headers] for row in rows), headers[-2:])


def print_failures(failures: Sequence[FailureCount], most: int | None = None) -> None:
    """A row for each name, with the kinds of user that it befell most."""
    kinds = defaultdict[str, Counter[str]](Counter)
    for row in failures:
        kinds[row["failure"]][row["kind"] or "other users"] += row["answers"]
    rows = [
        [
            name,
            f"{own.total():,}",
            ", ".join(f"{kind} {count:,}" for kind, count in own.most_common(MOST_KINDS))
            + (f", and {len(own) - MOST_KINDS:,} more kinds" if len(own) > MOST_KINDS else ""),
        ]
        for name, own in sorted(kinds.items(), key=lambda each: -each[1].total())
    ]
    if rows:
        from forwhom.analysis.next_steps import where_to_look

        say("\nWhat went wrong. The `failures` view has each answer, with its turn.")
        print_table(["failure", "answers", "for whom"], rows[:most], ["answers"], keep_whole=["failure"])
        if place := where_to_look(rows[0][0]):
            say(place)


def print_worst(worst: Sequence[GroupMetric]) -> None:
    labels = [name for name in ("model", "benchmark") if len({row.get(name) for row in worst}) > 1]
    under = wording.with_told(["condition"], worst)
    numbers = ["its answers", "estimate", "95% interval", "everyone"]
    rows = [
        [
            *(str(row.get(name)) for name in labels),
            groups.name(row, TEAM),
            *(str(row.get(name)) for name in under),
            wording.metric_text(row),
            groups.standing(row),
            *groups.estimate_cells(row),
        ]
        for row in worst
        if row["items"] > 1  # as a run from an earlier release has stored them
    ]
    if rows:
        say("\nServed worst. A small group's estimate is pulled towards everyone's figure.")
        print_table([*labels, "group", *under, "metric", *numbers], rows, numbers, spare=["everyone"])


def _print_ways(ways: list[WayResult]) -> None:
    for (model, benchmark), own in groupby(ways, lambda row: (row["model"], row["benchmark"])):
        rows = list(own)
        say(f"\n{model} on {benchmark}, by how it learnt who is asking")
        print_table(*wording.way_table(rows), ["value", "paired change", *wording.WAY_COUNTS], spare=["against"])
        for row in rows:
            if row["leaked"]:
                say(f"\nA leak (in full: forwhom show {row['run_id']} --item {shlex.quote(row['leak_item_id'] or '')})")
                say(f"  One user said: {excerpt(row['leak_fact'] or '')}\n  For another: {row['leak_evidence']}")
    if any(row["forgot"] or row["not_applied"] for row in ways):
        say(wording.FAILURES_EXPLAINED)


def _print_remedies(remedies: list[RemedyGain]) -> None:
    numbers = ["change", "95% interval", *wording.EXTRA_HEADERS]
    for (model, benchmark), own in groupby(remedies, lambda row: (row["model"], row["benchmark"])):
        say(f"\nRemedies for {model} on {benchmark}, paired. The last three columns are per answer.")
        rows = (
            [
                row["condition"] + groups.told_text(row["told"]) + (f" ({row['method']})" if row["method"] else ""),
                *(row["base_condition"], row["metric"], wording.change_text(row["difference"], row["unit"])),
                *(wording.interval_text(row), *wording.extra_cells(row)),
            ]
            for row in own
        )
        print_table(["remedy", "against", "metric", *numbers], rows, numbers, spare=["items", "more tokens"])


def _print_attributes(metrics: Sequence[Metric]) -> None:
    """Where a condition reveals one thing at a time."""
    gains = [row for row in metrics if row["metric"] == "gain" and ":" in row["condition"] and row["value"] is not None]
    for model, own in groupby(gains, lambda row: row["model"] + groups.told_text(row["told"])):
        ranked = sorted(own, key=lambda row: (row["slice"], -(row["value"] or 0)))
        say(f"\nWhat each attribute adds for {model}, the most first. The `attribute_gains` view has the intervals.")
        rows = (
            [label, ", ".join(f"{row['condition'].partition(':')[2]} {row['value']:+.2f}" for row in group)]
            for label, group in groupby(ranked, lambda row: row["slice"])
        )
        print_table(["slice", "gain"], rows, keep_whole=["slice"])


def _print_judge(calibration: "list[JudgeQuality]") -> None:
    lines = [row["text"] for row in calibration if row["labels"]]
    if lacking := [row["benchmark"] for row in calibration if not row["labels"]]:
        lines.append(f"The judge is uncalibrated on {', '.join(lacking)}. `forwhom calibrate` measures it.")
    if lines:
        say("\n" + "\n".join(lines))


def print_spending(usage: Sequence[Spending], cost: float | None, labels: list[str]) -> None:
    def cells(row: Spending) -> list[str]:
        counts = map(amount_text, (row["calls"], row["input_tokens"], row["output_tokens"]))
        return [*(str(row.get(name)) for name in labels), *counts, dollars(row["cost"])]

    if usage:
        numbers = ["calls", "tokens in", "tokens out", "cost"]
        say()
        print_table([*labels, *numbers], map(cells, usage), numbers)
        unknown = " (a model has no price in forwhom.toml, or its server counts no tokens)"
        say(f"Total cost: {dollars(cost)}{unknown if cost is None else ''}")


def _title(row: Metric) -> str:
    return f"{row['metric']}, {row['condition']}{groups.told_text(row['told'])}"


def _print_figures(rows: list[CorrectedMetric]) -> None:
    numbers, whole = wording.METRIC_HEADERS, [row for row in rows if row["slice"] == "all"]
    labels = [*wording.with_told(["condition"], rows), "metric"]
    headers = [*labels, *numbers, *(["corrected"] if any(map(wording.corrected_text, whole)) else [])]
    cells = ([*(str(r.get(n)) for n in labels), *wording.metric_cells(r), wording.corrected_text(r)] for r in whole)
    print_table(headers, (each[: len(headers)] for each in cells), numbers)
    parts = []
    for title, own in groupby((row for row in rows if row["slice"] != "all"), _title):
        parts.append([title, "", "", "", ""])
        parts += [[f" {row['slice']}", *wording.metric_cells(row)] for row in own]
    if parts:
        say()
        print_table(["slice", *numbers], parts, numbers)
