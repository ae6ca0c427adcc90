"""The `calibrate` and `labels` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import forwhom
from forwhom.cli import options as o
from forwhom.cli.options import option
from forwhom.cli.terminal import print_json, print_table, say, warn
from forwhom.core.text import counted, dollars, excerpt, figure_text

if TYPE_CHECKING:
    from forwhom.lake.tables import Row

labels = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Have people label answers or items.")


def calibrate(
    benchmark: o.Benchmark,
    more: Annotated[list[Path] | None, typer.Argument(metavar="", hidden=True)] = None,
    judge: Annotated[list[str] | None, option("--judge", "NAME", "A judge or a panel. Repeats.")] = None,
    files: Annotated[
        list[Path] | None, option("--from", "PATH...", "The public set's files, in place of a download.")
    ] = None,
    encoding: o.Encoding = None,
    labels: Annotated[
        str | None, option("--labels", "public|own", "Whose labels to use. Default: the public set, if there is one.")
    ] = None,
    part: Annotated[
        str,
        option(
            "--part",
            "all|tune|test",
            "Which half of the labels to use: choose a judge on tune, and measure it on test.",
        ),
    ] = "all",
    limit: Annotated[int | None, option("--limit", "N", "Use only N labelled answers.")] = None,
    balanced: Annotated[bool, option("--balanced", None, "With --limit, sample equally many of each label.")] = False,
    seed: Annotated[int | None, option("--seed", "N", "Fixes the sample. Default: 0.")] = None,
    min_kappa: Annotated[
        float, typer.Option(min=-1, max=1, metavar="K", help="The kappa that a judge needs to be recommended.")
    ] = 0.6,
    disagreements: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many disagreements to print for each judge.")
    ] = 3,
    judge_base_url: o.JudgeBaseUrl = None,
    judge_api_key_env: o.JudgeKey = None,
    judge_max_tokens: o.JudgeMaxTokens = None,
    prompts: o.Prompts = None,
    paper_settings: Annotated[
        bool | None, option("--paper-settings", None, "Use the paper's sampling and cap.")
    ] = None,
    dry_run: o.DryRun = False,
    concurrency: o.Concurrency = None,
    timeout: o.Timeout = None,
    retries: o.Retries = None,
    max_cost: o.MaxCost = None,
    min_scored: o.MinScored = None,
    mirror: o.Mirror = None,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Measure judges against people's labels."""
    arguments = {name: value for name, value in locals().items() if name not in ("more", "disagreements", "as_json")}
    from forwhom.cli.summary import print_estimate

    arguments["files"] = [*(files or []), *(more or [])]
    found = forwhom.calibrate(**arguments)
    if dry_run:
        print_estimate(found, as_json=as_json)
        return
    if as_json:
        print_json(found)
    elif found["calibrations"]:
        _print_calibrations(found["calibrations"], disagreements, lake, config)
        if judge:
            verdict = f"The cheapest judge with a kappa of {min_kappa:g} or more: {found['cheapest']}."
            say(
                f"\n{verdict if found['cheapest'] else f'No judge measured here has a kappa of {min_kappa:g} or more.'}"
            )
    for run in found["failed"]:
        way_on = f" To go on: forwhom resume {run['run_id']}" if run["run_id"] else ""
        warn(f"{run['judge']} was not measured. {run['message']}{way_on}")
    raise typer.Exit(found["exit_code"])


def _with_interval(row: "Row", name: str) -> str:
    def text(value: float) -> str:
        return f"{value:z.3f}" if name == "kappa" else f"{value * 100:.1f}"

    if row[name] is None:
        return "unknown"
    ends = "" if row[f"{name}_low"] is None else f" ({text(row[f'{name}_low'])} to {text(row[f'{name}_high'])})"
    return f"{text(row[name])}{'' if name == 'kappa' else '%'}{ends}"


def _print_calibrations(calibrations: "list[Row]", shown: int, lake: Path | None, config: Path | None) -> None:
    from forwhom.config.locations import open_lake
    from forwhom.lake.calibrations import disagreements_of, overall_figures

    first = calibrations[0]
    sample = "" if first["sample"] == "all" else f" Sample: {first['sample']}."
    say(f"Judges of {first['benchmark']}. {first['credit']}.{sample} Intervals are 95%.\n")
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
        people = "Only one person labelled each answer."
        if row["people_agreement"] is not None:
            people = f"The people agree on {row['people_agreement']:.1%} (kappa {kappa})."
        say(f"{row['field']}: always giving the commonest label scores {commoner}. {people}")
    for each in calibrations:
        if each["near_chance"]:
            say(f"Warning: {each['judge']} is near chance, or these labels are too few to show otherwise.")
        differing = disagreements_of(open_lake(lake, config), each["calibration_id"])
        if differing and shown:
            say(f"\n{each['judge']} has {counted(len(differing), 'disagreement')}. All are in `disagreements`.")
        for row in differing[:shown]:
            say(f"- {row['field']}: people {row['label']}, judge {row['verdict']}. {excerpt(row['reason'] or '')}")
            say(f"  Request: {excerpt(row['request'])}\n  Answer: {excerpt(row['text'], 300)}")


@labels.command("export")
def export_labels(
    source: Annotated[str, typer.Argument(metavar="RUN|BENCH", help="A run; or with --dataset, a benchmark.")],
    output: Annotated[Path, option("--output", "FILE", "An .xlsx or .csv file. Default: labels.xlsx.")] = Path(
        "labels.xlsx"
    ),
    benchmark: Annotated[str | None, option("--benchmark", "BENCH", "The one to use, if the run has several.")] = None,
    dataset: Annotated[str | None, option("--dataset", "NAME", "Export its items, to accept or reject.")] = None,
    limit: Annotated[
        int | None, option("--limit", "N", "How many to export. Default: 100 answers, or every item of a dataset.")
    ] = None,
    seed: Annotated[int, option("--seed", "N", "Fixes the sample. Default: 0.")] = 0,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Write a spreadsheet in which people label a run's answers, or review a dataset's items."""
    rows = forwhom.export_labels(**{name: value for name, value in locals().items() if name != "as_json"})
    if as_json:
        print_json({"output": str(output), "rows": rows})
    else:
        say(f"Wrote {counted(rows, 'row')} to {output}. Give each rater a copy, then run `forwhom labels import`.")


@labels.command("import")
def import_labels(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Sheets, wholly or partly filled in.")],
    rater: Annotated[
        str | None, option("--rater", "NAME", "The rater, if the sheet names none. Default: the file's name.")
    ] = None,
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
        _print_calibrations([calibration], 3, lake, config)
    for made in found["datasets"]:
        if made["tied"]:
            say(f"Raters tie on {counted(made['tied'], 'item')}, which rejects. The `labels` view shows who voted.")
        say(
            "{benchmark} dataset {dataset} is now version {version}: {items:,} items, {rejected:,} rejected.".format(
                **made
            )
        )
