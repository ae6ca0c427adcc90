"""A run on one screen: how it ended, its headlines, a few findings, and where its report is."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from forwhom.analysis import case_wording, wording
from forwhom.analysis.groups import wording as groups
from forwhom.cli.details import print_details, print_failures, print_spending
from forwhom.cli.logs import print_review
from forwhom.cli.terminal import first_few, print_json, print_labelled, print_notes, print_table, say, warn
from forwhom.core.text import counted, dollars
from forwhom.lake.manifest import CorrectedMetric
from forwhom.lake.runs import RunFolder
from forwhom.lake.sharing import TEAM
from forwhom.lake.tables import CHECK_METRICS, Row

if TYPE_CHECKING:
    from forwhom.analysis.summary import Summary
    from forwhom.evaluation.dry_run import DryRun

MOST_HEADLINES, MOST_FAILURES, MOST_FINDINGS, MOST_NOTES, MOST_CAVEATS = 12, 3, 4, 4, 2
SHORT_TABLE = 6  # headlines, which leave room for examples


def print_summary(run: RunFolder, summary: "Summary", *, details: bool) -> None:
    marks = kind_of_items(summary) + (" (as published)" if summary["as_published"] else "")
    judge = "" if summary["kind"] == "rebuild" else f" Judge: {summary['judge'] or 'none'}"
    say(f"Run {summary['run_id']}: {summary['status']}{marks}.{judge}")
    for caveat in first_few(summary["caveats"], None if details else MOST_CAVEATS):
        say(f"Warning: {caveat}")
    if summary["review"]:
        print_review(run.run_id, summary["review"], details=details)
    if summary["funnel"]:
        from forwhom.synthesis.funnel import funnel_rows

        say()
        print_table(["stage", "in", "out", "left out"], funnel_rows(summary["funnel"]), ["in", "out"])
    notes = [note for note in summary["notes"] if note not in summary["caveats"]]
    if details:
        print_details(summary)
        print_notes(notes)
    else:
        if print_headlines(summary) <= SHORT_TABLE and summary["smoke_test"] and summary["metrics"]:
            _print_examples(run)
        else:
            print_findings(summary)
        print_notes(first_few([*notes, *_judge_notes(summary)], MOST_NOTES))
        calls = counted(sum(row["calls"] for row in summary["usage"]), "call")
        say(f"\nCost: {dollars(summary['cost'])}, for {calls}. More: forwhom show {run.run_id} --details")
    if summary["report"]:
        say(f"Report: {summary['report']}")
    if made := summary["dataset"]:
        _print_dataset(made)


def print_ending(summary: "Summary", flags: Mapping[str, Path | None]) -> None:
    """Why a run is unfinished, and how to go on."""
    run_id, status = summary["run_id"], summary["status"]
    where = "".join(f" --{name} {shlex.quote(str(value))}" for name, value in flags.items() if value)
    if summary["message"]:
        warn(f"\nRun {run_id} {'is ' if status == 'unjudged' else ''}{status}. {summary['message']}")
    if status in ("unjudged", "failed") and summary["coverage"] and not summary["calls_models"]:
        warn(f"To judge its responses: forwhom rejudge {run_id} --judge NAME{where}")
    elif status not in ("completed", "running") and not summary["dataset"]:
        higher_cap = " --max-cost USD" if status == "stopped" else ""
        warn(f"What is done is kept. To go on: forwhom resume {run_id}{higher_cap}{where}")
        if status == "failed":
            warn("A resume keeps the settings. To change one, make a new run. --details says why answers failed.")


def kind_of_items(run: Mapping[str, object]) -> str:
    """What stands after the status of a run whose figures are not of a whole, real dataset."""
    marks = {"smoke_test": " (smoke test)", "partial": " (partial)", "stopped_early": " (stopped early)"}
    return next((mark for name, mark in marks.items() if run[name]), "")


def print_headlines(summary: "Summary") -> int:
    """One table for every model and benchmark. Returns its length."""
    if not (rows := _headlines(summary["metrics"])):
        return 0
    shown, names = rows[:MOST_HEADLINES], ("model", "benchmark")
    labels = [name for name in names if len({row.get(name) for row in rows}) > 1]
    parts = summary["coverage"]
    subject = " on ".join(str(rows[0].get(name)) for name in names if name not in labels)
    of_one = (
        "dataset {dataset} ({items:,} of {dataset_items:,} cases)".format(**parts[0])
        if "benchmark" not in labels
        else ""
    )
    say()
    if title := ", ".join(filter(None, [subject, of_one])):
        say(title)
    labels += wording.with_told(["condition"], rows)
    corrected = ["corrected"] if any(map(wording.corrected_text, shown)) else []
    headers = [*labels, "metric", *wording.METRIC_HEADERS, *corrected]
    cells = (
        [*(str(row.get(n)) for n in (*labels, "metric")), *wording.metric_cells(row), wording.corrected_text(row)]
        for row in shown
    )
    print_table(headers, (each[: len(headers)] for each in cells), wording.METRIC_HEADERS, spare=["scored"])
    if len(rows) > len(shown):
        say(f"And {len(rows) - len(shown):,} more, with --details.")
    return len(shown)


def _headlines(metrics: Sequence[CorrectedMetric]) -> list[CorrectedMetric]:
    """Where they are too many, each model and benchmark has as many of its first ones as the others."""
    from forwhom.benchmarks.figures import ALL, Figure, Measure
    from forwhom.benchmarks.registry import benchmark_names, get_benchmark
    from forwhom.benchmarks.scoring import HEADLINE

    parts: dict[tuple[str, str], list[CorrectedMetric]] = {}
    pooled = {row["benchmark"] for row in metrics if row["condition"] == ALL}
    for row in (row for row in metrics if row["slice"] == ALL):
        figure = Figure(row["condition"], row["metric"], Measure(None, 0, 0))
        gating = get_benchmark(row["benchmark"]).score_rules.gating if row["benchmark"] in benchmark_names() else None
        role = gating.role(figure, has_pooled_mean=row["benchmark"] in pooled) if gating else HEADLINE
        if role == HEADLINE or (row["metric"] in CHECK_METRICS and row["metric"] != "recall_rate"):
            parts.setdefault((row["model"], row["benchmark"]), []).append(row)
    places = [(place, number, row) for number, own in enumerate(parts.values()) for place, row in enumerate(own)]
    fairly = sorted(places, key=lambda each: each[:2])
    first = sorted(fairly[:MOST_HEADLINES], key=lambda each: (each[1], each[0]))
    return [row for _, _, row in (*first, *fairly[MOST_HEADLINES:])]


def print_findings(summary: "Summary") -> None:
    """Who was failed, and who is not checked."""
    print_failures(summary["failures"], MOST_FAILURES)
    print_notes(first_few([*_findings(summary)], MOST_FINDINGS))


def _findings(summary: "Summary") -> Iterator[str]:
    if cases := summary["must_pass_cases"]:
        first = "".join(f" {case_wording.sentence(case)}." for case in summary["must_pass_failed"][:1])
        yield f"{summary['must_pass_failures']:,} of {counted(cases, 'must-pass case')} failed.{first}"
    for row in summary["ways"]:
        if row["forgot"] or row["not_applied"]:
            yield (
                f"Told {row['told']}, {row['model']} forgot the fact in {counted(row['forgot'] or 0, 'answer')}, "
                f"and knew and did not apply it in {row['not_applied'] or 0:,} ({row['benchmark']})."
            )
    worst = sorted((row for row in summary["worst_groups"] if row["items"] > 1), key=lambda row: -row["shortfall"])
    for group in [] if summary["failures"] else worst[:2]:
        yield f"Served worst: {groups.name(group, TEAM)}, with {groups.standing(group)} ({groups.where(group)})."
    if summary["unguarded_groups"] and not (summary["smoke_test"] or summary["partial"]):
        yield groups.unguarded_text(summary["unguarded_groups"], summary["unguarded"], TEAM)
    if count := summary["unstable_items"]:
        yield f"{counted(count, 'case')} both passed and failed on repeats. The `unstable` view has them."


def _judge_notes(summary: "Summary") -> Iterator[str]:
    yield from (row["text"] for row in summary["calibration"] if row["status"] == "near chance")
    if not summary["smoke_test"] and any(row["status"] == "uncalibrated" for row in summary["calibration"]):
        yield "The judge is uncalibrated. `forwhom calibrate` measures it."


def _print_examples(run: RunFolder) -> None:
    """A smoke test's figures mean little, so it shows what is tested."""
    from forwhom.reports.transcripts import worst

    answers = (row for row in worst(run, 50) if row["asker"])
    plainest = sorted(
        answers, key=lambda row: (row["metric"] == "served", row["condition"] != "stated", row["item_id"])
    )
    for row in plainest[:2]:
        say()
        failure = re.match(r"Failure: (.*?\))\.", row["reason"] or "")
        judged = row["outcome"] + (f": {failure[1]}" if failure else "")
        print_labelled({"Who": row["asker"], "Asked": row["request"], "Reply": row["text"], "Judged": judged})


def _print_dataset(made: Row) -> None:
    say("\n{benchmark} dataset {dataset}, version {version}: {items:,} items, model-labelled".format(**made))
    say(f"Its data card: {made['card']}")
    if "sheet" not in made:
        say("To use it: forwhom run {benchmark} --dataset {dataset} --model NAME --judge NAME".format(**made))
        return
    sheet = shlex.quote(os.path.relpath(made["sheet"]))
    say(f"Added {counted(made['added'], 'risky case')} with their twins to {sheet}; {made['cited']:,} quote a source.")
    for line in filter(None, [made["authorship"], made.get("short")]):
        say(line)
    say(f"After you edit the sheet: forwhom build care --from {sheet} --name {made['dataset']}")
    say("Next: forwhom nightly --pin")


def print_estimate(estimate: "DryRun", *, as_json: bool) -> None:
    if as_json:
        print_json(estimate)
    else:
        say("Dry run: no model was called.")
        print_spending(estimate["usage"], estimate["cost"], ["benchmark", "role", "model"])
        print_notes(estimate["notes"])
