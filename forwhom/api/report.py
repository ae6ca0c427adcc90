"""The command that writes a report. It calls no model, and needs no Prefect."""

from collections.abc import Sequence
from pathlib import Path

from forwhom.api.arguments import PathLike
from forwhom.api.comparison import compare
from forwhom.api.queries import Run, show
from forwhom.config.locations import open_lake
from forwhom.core.errors import UsageError, unknown
from forwhom.lake.comparisons import Comparison
from forwhom.lake.datasets import Dataset, current_dataset, describe_datasets
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind


def report(
    run: str | Run | Sequence[str | Run] = "latest",
    output: PathLike | None = None,
    *,
    baseline: str | Run | None = None,
    dataset: str | None = None,
    text: bool = True,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Path:
    """Write the HTML report of a run, of several side by side, or of a `dataset` named as BENCH/NAME.

    With `baseline`, each run is first compared with it, as by `compare`. Without `output`, one run's whole report
    goes to its folder in a lake on a disk, and any other to the current folder. Returns the file's path.
    """
    from forwhom.analysis.summary import summarize
    from forwhom.gate.decision import Decision
    from forwhom.reports import html
    from forwhom.reports.scope import ReportedRun, Scope

    chosen = None if output is None else _checked(Path(output).expanduser().absolute())
    here = Path("report.html").absolute()
    if dataset is not None:
        if run != "latest" or baseline is not None:
            raise UsageError("--dataset takes no RUN and no --baseline. A run's report has its datasets' sections.")
        found = _find_dataset(open_lake(lake, config), dataset)
        return html.write_dataset_report(found, chosen or here, text=text)

    names = [run] if isinstance(run, str | Run) else list(run) or ["latest"]
    runs = list({each.run_id: each for each in (show(name, lake=lake, config=config) for name in names)}.values())
    if len(runs) == 1 and baseline is None and (review := runs[0]._folder).manifest().kind == RunKind.REVIEW:
        from forwhom.reports.logs import write_review_report

        usual = review.report if text and isinstance(review.report, Path) else here
        return write_review_report(review, chosen or usual, text=text)
    base = None if baseline is None else show(baseline, lake=lake, config=config)
    if base and [base.run_id] == [each.run_id for each in runs]:
        raise UsageError(f"Run {base.run_id} is its own --baseline. Name another run, or leave the flag out.")

    def reported(each: Run) -> ReportedRun:
        if base is None:
            return ReportedRun.of(each._folder, text=text)
        if each.run_id == base.run_id:
            return ReportedRun(each._folder, summarize(each._folder, with_quotes=text))
        return ReportedRun.of(
            each._folder, Decision.of(Comparison.of(compare(base, each, lake=lake, config=config))), text=text
        )

    # A night's record points at the report in the run's folder, so only the plain report may replace that.
    is_plain = len(runs) == 1 and text and base is None
    default = own if is_plain and isinstance(own := runs[0]._folder.report, Path) else here
    return html.write_report(Scope([reported(each) for each in runs], text=text), chosen or default)


def _checked(output: Path) -> Path:
    if output.is_dir() or output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output {output} should be a file that ends in .html.")
    return output


def _find_dataset(lake: Lake, named: str) -> Dataset:
    """By BENCH/NAME, or by NAME or BENCH alone where that leaves no doubt."""
    known = {f"{each['benchmark']}/{each['dataset']}" for each in describe_datasets(lake) if each["current"]}
    matches = sorted(each for each in known if named in (each, *each.split("/")))
    if len(matches) > 1:
        raise UsageError(f"{named!r} matches {', '.join(matches)}. Give --dataset one of those.")
    if not matches or not (dataset := current_dataset(lake, *matches[0].split("/"))):
        raise unknown("dataset", named, sorted(known))
    return dataset
