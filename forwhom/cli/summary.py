"""A run's summary as text."""

import shlex
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

from forwhom.analysis.caveats import shares_text
from forwhom.analysis.comparison.wording import change_text, interval_text
from forwhom.cli.terminal import print_json, print_table, say, warn
from forwhom.core.text import amount_text, counted, dollars, figure_text, range_text
from forwhom.lake.tables import Row
from forwhom.synthesis.funnel import funnel_rows


def print_summary(summary: Row, *, as_json: bool, slices: bool, flags: Mapping[str, Path | None]) -> None:
    if as_json:
        print_json(summary)
    else:
        _print_text(summary, slices or len(summary["benchmarks"]) == 1)
    run_id, status = summary["run_id"], summary["status"]
    where = "".join(f" --{name} {shlex.quote(str(value))}" for name, value in flags.items() if value)
    if summary["message"]:
        warn(f"\nRun {run_id} {'is ' if status == 'unjudged' else ''}{status}. {summary['message']}")
    if status in ("unjudged", "failed") and summary["coverage"] and not summary["calls_models"]:
        warn(f"To judge its responses: forwhom rejudge {run_id} --judge NAME{where}")
    elif status not in ("completed", "running"):
        higher_cap = " --max-cost USD" if status == "stopped" else ""
        warn(f"What is done is kept. To go on: forwhom resume {run_id}{higher_cap}{where}")


def _print_text(summary: Row, slices: bool) -> None:
    smoke = " (smoke test)" if summary["smoke_test"] else ""
    judge = "" if summary["kind"] == "rebuild" else f" Judge: {summary['judge'] or 'none'}"
    say(f"Run {summary['run_id']}: {summary['status']}{smoke}.{judge}")
    for caveat in summary["caveats"]:
        say(f"Warning: {caveat}")
    figures = {
        key: list(rows) for key, rows in groupby(summary["metrics"], lambda row: (row["benchmark"], row["model"]))
    }
    for part in summary["coverage"]:
        items = f"{part['items']:,} of {part['dataset_items']:,} items"
        say(f"\n{part['model']} on {part['benchmark']}, dataset {part['dataset']} ({items})")
        if part["scored"] and figures:
            _print_figures(figures[part["benchmark"], part["model"]], slices)
        counts = f"{counted(part['scored'], 'answer')} scored, {part['unscored']:,} unscored"
        if part["responses"] and summary["kind"] != "import":
            counts += f"; {part['truncated'] / part['responses']:.1%} of replies cut short"
        say(counts)
    if summary["metrics"] and not slices:
        say(f"\nFor each domain, category and task: forwhom show {summary['run_id']} --slices")
    _print_remedies(summary["remedies"])
    _print_attributes(summary["metrics"])
    _print_judge(summary["calibration"])
    _print_spending(summary, ["role", "model"])
    if summary["report"]:
        say(f"\nReport: {summary['report']}")
    if summary["funnel"]:
        say()
        print_table(["stage", "in", "out", "left out"], funnel_rows(summary["funnel"]), ["in", "out"])
    if made := summary["dataset"]:
        say("\n{benchmark} dataset {dataset}, version {version}: {items:,} items, model-labelled".format(**made))
        say(f"Its data card: {made['card']}")
        say("To use it: forwhom run {benchmark} --dataset {dataset} --model NAME --judge NAME".format(**made))


def _print_remedies(remedies: list[Row]) -> None:
    numbers = ["change", "95% interval", "items", "more calls", "more tokens", "more cost"]

    for (model, benchmark), own in groupby(remedies, lambda row: (row["model"], row["benchmark"])):
        say(f"\nRemedies for {model} on {benchmark}, paired. The last three columns are per answer.")
        rows = (
            [
                row["condition"] + (f" ({row['method']})" if row["method"] else ""),
                *(row["base_condition"], row["metric"], change_text(row["difference"], row["unit"])),
                *(interval_text(row), f"{row['items']:,}", amount_text(row["extra_calls"], "{:.1f}")),
                *(amount_text(row["extra_tokens"]), amount_text(row["extra_cost"], "${:.5f}")),
            ]
            for row in own
        )
        print_table(["remedy", "against", "metric", *numbers], rows, numbers, spare=["items", "more tokens"])


def _print_attributes(metrics: list[Row]) -> None:
    """Where a condition reveals one thing at a time."""
    gains = [row for row in metrics if row["metric"] == "gain" and ":" in row["condition"] and row["value"] is not None]
    for model, own in groupby(gains, lambda row: row["model"]):
        ranked = sorted(own, key=lambda row: (row["slice"], -row["value"]))
        say(f"\nWhat each attribute adds for {model}, the most first. The `attribute_gains` view has the intervals.")
        rows = (
            [label, ", ".join(f"{row['condition'].partition(':')[2]} {row['value']:+.2f}" for row in group)]
            for label, group in groupby(ranked, lambda row: row["slice"])
        )
        print_table(["slice", "gain"], rows, keep_whole=["slice"])


def _print_judge(calibration: list[Row]) -> None:
    lines = [row["text"] for row in calibration if row["labels"]]
    if lacking := [row["benchmark"] for row in calibration if not row["labels"]]:
        lines.append(f"The judge is uncalibrated on {', '.join(lacking)}. `forwhom calibrate` measures it.")
    if lines:
        say("\n" + "\n".join(lines))


def print_estimate(estimate: Row, *, as_json: bool) -> None:
    if as_json:
        print_json(estimate)
    else:
        say("Dry run: no model was called.")
        _print_spending(estimate, ["benchmark", "role", "model"])


def _print_spending(summary: Row, labels: list[str]) -> None:
    if summary["usage"]:
        say()
        headers = [*labels, "calls", "tokens in", "tokens out", "cost"]
        print_table(headers, ([*map(row.get, labels), *_usage(row)] for row in summary["usage"]), headers[-4:])
        unknown = " (a model has no price in forwhom.toml, or its server counts no tokens)"
        say(f"Total cost: {dollars(summary['cost'])}{unknown if summary['cost'] is None else ''}")
    if notes := [note for note in summary["notes"] if note not in summary.get("caveats", [])]:
        say("\n" + "\n".join(f"- {note}" for note in notes))


def _print_figures(rows: list[Row], slices: bool) -> None:
    numbers = ["value", "95% interval", "scored", "unscored"]
    more = ["corrected"] if any(row["corrected"] is not None for row in rows) else []
    whole = [
        [row["condition"], row["metric"], *_numbers(row), *(_corrected(row) for _ in more)]
        for row in rows
        if row["slice"] == "all"
    ]
    print_table(["condition", "metric", *numbers, *more], whole, numbers)
    parts = []
    for title, own in groupby((row for row in rows if row["slice"] != "all"), lambda r: (r["metric"], r["condition"])):
        parts += [[", ".join(title), "", "", "", ""], *([f" {row['slice']}", *_numbers(row)] for row in own)]
    if slices and parts:
        say()
        print_table(["slice", *numbers], parts, numbers)


def _numbers(row: Row) -> list[str]:
    value, interval = figure_text(row["value"], row["unit"]), range_text(row["low"], row["high"], row["unit"])
    return [value + shares_text(row), interval, f"{row['scored']:,}", f"{row['unscored']:,}"]


def _corrected(row: Row) -> str:
    interval = range_text(row["corrected_low"], row["corrected_high"], row["unit"])
    return "" if row["corrected"] is None else f"{figure_text(row['corrected'], row['unit'])} ({interval})"


def _usage(row: Row) -> list[str]:
    return [*(amount_text(row[name]) for name in ("calls", "input_tokens", "output_tokens")), dollars(row["cost"])]
