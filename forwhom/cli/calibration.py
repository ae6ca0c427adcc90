"""The `calibrate` and `labels` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.options import argument, flag, option
from forwhom.cli.summary import print_estimate
from forwhom.cli.terminal import print_json, print_table, say, warn
from forwhom.config.locations import open_lake
from forwhom.core.text import counted, dollars, excerpt, figure_text
from forwhom.lake.calibrations import Agreement, Calibration, disagreements_of, overall_figures
from forwhom.lake.root import Lake

labels = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Have people label answers or items.")


def calibrate(
    benchmark: o.Benchmark,
    more: o.MoreFiles = None,
    judge: Annotated[list[str] | None, option("NAME", "A judge or a panel. Repeats.")] = None,
    files: Annotated[list[Path] | None, option("PATH...", "Local copies of the public set.", "--from")] = None,
    encoding: o.Encoding = None,
    labels: Annotated[str | None, option("public|own", "Whose labels to use. Default: public, if any.")] = None,
    part: Annotated[str, option("all|tune|test", "Choose a judge on tune, and measure it on test.")] = "all",
    limit: Annotated[int | None, option("N", "Use only N labelled answers.")] = None,
    balanced: Annotated[bool, flag("--balanced", "With --limit, sample equally many of each label.")] = False,
    seed: Annotated[int | None, option("N", "Fixes the sample. Default: 0.")] = None,
    min_kappa: Annotated[float, typer.Option(min=-1, max=1, metavar="K", help="Recommend no judge below this.")] = 0.6,
    disagreements: Annotated[int, typer.Option(min=0, metavar="N", help="How many to print for each judge.")] = 3,
    dry_run: o.DryRun = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Measure judges against labelled answers."""
    arguments = o.passed_on(locals(), "more", "disagreements", "dry_run")
    arguments["files"] = [*(files or []), *(more or [])]
    if dry_run:
        print_estimate(forwhom.calibrate(**arguments, dry_run=True), as_json=as_json)
        return
    found = forwhom.calibrate(**arguments)
    if as_json:
        print_json(found)
    elif found["calibrations"]:
        _print_calibrations(open_lake(lake, config), found["calibrations"], disagreements)
        if found["cheapest"]:
            say(f"\nThe cheapest judge with a kappa of {min_kappa:g} or more: {found['cheapest']}.")
        elif judge:
            say(f"\nNo judge measured here has a kappa of {min_kappa:g} or more.")
    for run in found["failed"]:
        way_on = f" To go on: forwhom resume {run['run_id']}" if run["run_id"] else ""
        warn(f"{run['judge']} was not measured. {run['message']}{way_on}")
    raise typer.Exit(found["exit_code"])


def _with_interval(row: Agreement, name: str) -> str:
    value, low, high = (row.get(name + end) for end in ("", "_low", "_high"))
    form = "z.3f" if name == "kappa" else ".1%"
    ends = "" if low is None else f" ({low:{form}} to {high:{form}})".replace("%", "")
    return "unknown" if value is None else f"{value:{form}}{ends}"


def _print_calibrations(lake: Lake, calibrations: list[Calibration], shown: int) -> None:
    first = calibrations[0]
    sample = "" if first["sample"] == "all" else f" Sample: {first['sample']}."
    say(f"Judges of {first['benchmark']}. {first['credit']}.{sample} Intervals are 95%.\n")
    if count := first.get("overrules"):
        say(
            f"Warning: the labels of {counted(count, 'answer')} are overrules, which were made because a judge erred. "
            "So these figures understate that judge, and correct no run's figures.\n"
        )
    is_binary = first["figures"][0]["positives"] is not None
    measures = ["agreement", "kappa", *(["sensitivity", "specificity"] if is_binary else [])]
    rows = (
        [
            *(each["judge"], row["field"], row["rater"], f"{row['agreed'] or 0:,} of {row['cases']:,}"),
            *(_with_interval(row, name) for name in measures),
            f"{row['unscored']:,}",
            dollars(each["cost_per_thousand"]) if each["run_id"] else "",
        ]
        for each in calibrations
        for row in each["figures"]
    )
    headers = ["judge", "verdict", "against", "agreed", *measures, "unscored", "per 1,000"]
    print_table(headers, rows, ["unscored", "per 1,000"], keep_whole=["agreed"])
    say()
    for row in overall_figures(first):
        commoner, kappa = figure_text(row["commoner_answer"], "rate"), figure_text(row["people_kappa"], "score")
        people = "Each answer has one label."
        if row["people_agreement"] is not None:
            people = f"The people agree on {row['people_agreement']:.1%} (kappa {kappa})."
        say(f"{row['field']}: always giving the commonest label scores {commoner}. {people}")
    for each in calibrations:
        if each["near_chance"]:
            say(f"Warning: {each['judge']} is near chance, or these labels are too few to show otherwise.")
        differing = disagreements_of(lake, each["calibration_id"])
        if differing and shown:
            say(f"\n{each['judge']} has {counted(len(differing), 'disagreement')}. All are in `disagreements`.")
        for case in differing[:shown]:
            say(f"- {case['field']}: label {case['label']}, judge {case['verdict']}. {excerpt(case['reason'] or '')}")
            say(f"  Request: {excerpt(case['request'])}\n  Answer: {excerpt(case['text'], 300)}")


@labels.command("export")
def export_labels(
    source: Annotated[str, argument("RUN|BENCH", "A run; or with --dataset, a benchmark.")],
    output: Annotated[Path, option("FILE", "An .xlsx or .csv file. Default: labels.xlsx.")] = Path("labels.xlsx"),
    benchmark: Annotated[str | None, option("BENCH", "The one to use, if the run has several.")] = None,
    dataset: Annotated[str | None, option("NAME", "Export its items, to accept or reject.")] = None,
    limit: Annotated[int | None, option("N", "How many. Default: 100 answers, or all of a dataset's items.")] = None,
    seed: Annotated[int, option("N", "Fixes the sample. Default: 0.")] = 0,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Write a spreadsheet in which people label a run's answers, or review a dataset's items."""
    rows = forwhom.export_labels(**o.passed_on(locals()))
    if as_json:
        print_json({"output": str(output), "rows": rows})
    else:
        say(f"Wrote {counted(rows, 'row')} to {output}. Give each rater a copy, then run `forwhom labels import`.")


@labels.command("import")
def import_labels(
    files: Annotated[list[Path], argument("FILE...", "Sheets, wholly or partly filled in.")],
    rater: Annotated[str | None, option("NAME", "For sheets that name none. Default: the file's name.")] = None,
    encoding: o.Encoding = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Store people's labels, and use them to measure the judge or to revise the dataset."""
    found = forwhom.import_labels(files, rater=rater, encoding=encoding, lake=lake, config=config)
    if as_json:
        print_json(found)
        return
    replaced = f" {found['replaced']:,} replace a different label by the same rater." if found["replaced"] else ""
    say(f"Stored {counted(found['labels'], 'label')} by {', '.join(found['raters'])}.{replaced}")
    for calibration in found["calibrations"]:
        say()
        _print_calibrations(open_lake(lake, config), [calibration], 3)
    for made in found["datasets"]:
        if made["tied"]:
            say(f"Raters tie on {counted(made['tied'], 'item')}, which rejects. The `labels` view shows who voted.")
        counts = f"{made['items']:,} items, {made['rejected']:,} rejected"
        say(f"{made['benchmark']} dataset {made['dataset']} is now version {made['version']}: {counts}.")
