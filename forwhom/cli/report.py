"""The `report` command, and transcripts in the terminal."""

from pathlib import Path
from typing import Annotated

import forwhom
from forwhom.cli import options as o
from forwhom.cli.options import argument, flag, option
from forwhom.cli.terminal import print_json, say
from forwhom.core.errors import UsageError
from forwhom.lake.nights import cases_beside
from forwhom.lake.runs import RunFolder


def report(
    runs: Annotated[list[str] | None, argument("[RUN]...", "Several are shown side by side. Default: latest.")] = None,
    output: Annotated[Path | None, option("FILE", "Default: report.html, in the run's folder or this one.")] = None,
    baseline: Annotated[str | None, option("RUN", "Compare with this run first.")] = None,
    dataset: Annotated[str | None, option("BENCH/NAME", "Report on a dataset instead of a run.")] = None,
    no_text: Annotated[bool, flag("--no-text", "Leave out all scenarios, replies and reasons.")] = False,
    lake: o.Lake = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Write one HTML file that shows whether anything broke, for whom, and what the model said."""
    names = runs or (["latest"] if dataset is None else [])
    found = [forwhom.show(name, lake=lake, config=config) for name in names]
    path = forwhom.report(
        found or "latest", output, baseline=baseline, dataset=dataset, text=not no_text, lake=lake, config=config
    )
    if as_json:
        run_ids = list(dict.fromkeys(run.run_id for run in found))
        print_json({"report": str(path), "run_id": run_ids[0] if len(run_ids) == 1 else None, "run_ids": run_ids})
    else:
        say(str(path))


def print_transcripts(run: "forwhom.Run", *, item: str | None, worst: int | None, as_json: bool) -> None:
    from forwhom.evaluation.plan import Plan
    from forwhom.reports import transcripts

    if item is not None and worst is not None:
        raise UsageError("Give --item or --worst, and not both.")
    if worst is not None and worst < 1:
        raise UsageError("--worst takes a number of answers, from 1 up.")
    Plan.of(run._folder)  # refuses a run that has no answers
    found = transcripts.worst(run._folder, worst) if worst else transcripts.of_item(run._folder, item or "")
    for case in [] if found else cases_beside(run._folder.lake, run.run_id):
        if case["item_id"] == item:
            found = transcripts.of_item(RunFolder(run._folder.lake, case["run_id"]), item)
    if item is not None and not found:
        raise UsageError(
            f"Run {run.run_id} has no answer to an item {item!r}. `forwhom show {run.run_id} --worst 5` names some."
        )
    if as_json:
        print_json({"run_id": run.run_id, "transcripts": found})
    else:
        say("\n\n".join(map(transcripts.transcript_text, found)) or f"Run {run.run_id} has no scored answers.")
