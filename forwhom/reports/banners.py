"""The top of the page: each run's verdict with its grounds, and the notes that qualify it."""

from collections.abc import Iterator
from dataclasses import dataclass

from forwhom.analysis import wording
from forwhom.analysis.comparison.comparability import JudgeIdentity
from forwhom.analysis.summary import SMOKE_TEST
from forwhom.core.text import counted, dollars
from forwhom.evaluation.plan import Plan
from forwhom.lake.comparisons import Comparison
from forwhom.reports.cards import Cell
from forwhom.reports.scope import ReportedRun, Scope

MOST_GROUNDS = 4
_MEANINGS = {
    "passed": "No headline figure got worse by more than the margin.",
    "regressed": "A figure got worse by more than the margin, and by more than chance explains.",
    "inconclusive": "A drop larger than the margin could be neither shown nor ruled out.",
    "failed": "There is no verdict on the model, since the work was not completed.",
    "pinned": "There was no baseline, so this run became it. Nothing was compared.",
    "completed": "It was not compared with a baseline, so it has neither passed nor regressed.",
    "running": "It is still going, and has no figures yet.",
}
_INCOMPLETE = "The run is not complete, so any figures below rest on a part of it."


@dataclass(frozen=True)
class Banner:
    verdict: str
    subject: str
    meaning: str
    grounds: list[Cell]
    facts: dict[str, str | None]


def banner(scope: Scope, run: ReportedRun) -> Banner:
    summary, comparison, gate = run.summary, run.comparison, run.night or run.comparison
    verdict = gate["verdict"] if gate else summary["status"]
    grounds = [*map(Cell, run.night["breaches"] if run.night else []), *_faults(scope, run)]
    if run.is_rebuild:
        return Banner(verdict, f"rebuilding {summary['benchmarks'][0]}", "", grounds, _facts(run))
    meaning = _MEANINGS.get(verdict, _INCOMPLETE)
    if verdict in ("passed", "regressed", "inconclusive") and not (comparison and comparison["verdict"] == verdict):
        meaning = ""  # the night was decided on other grounds, such as a floor
    if verdict == "completed" and run.run_id in (each["base_run_id"] for each in scope.comparisons):
        meaning = "It is the baseline on this page."
    if comparison:
        grounds += _changes(scope, run, comparison)
    return Banner(verdict, ", ".join(summary["models"]), meaning, grounds, _facts(run))


def _faults(scope: Scope, run: ReportedRun) -> Iterator[Cell]:
    summary, night = run.summary, run.night
    messages = list(dict.fromkeys(filter(None, [night and night["message"], summary["message"]])))
    if summary["status"] != "completed" and (night or run.comparison):
        yield Cell(f"The run's status is {summary['status']}.")
    if scope.text:
        yield from map(Cell, messages)
    elif messages and (summary["status"] != "completed" or (night and night["verdict"] == "failed")):
        yield Cell(f"The cause may quote text, and is left out. `forwhom show {run.run_id}` has the run's.")
    decided_at = (night and night["finished_at"]) or (run.comparison and run.comparison["compared_at"])
    if decided_at and (summary["finished_at"] is None or summary["finished_at"] > decided_at):
        yield Cell("The run has been resumed since this verdict. `forwhom report RUN --baseline BASE` tests it afresh.")


def _changes(scope: Scope, run: ReportedRun, comparison: Comparison) -> Iterator[Cell]:
    alarms = wording.with_verdict(comparison, "regressed") or wording.with_verdict(comparison, "inconclusive")
    headlines = [row for row in alarms if row["role"] == "headline"]
    surest = sorted((row for row in alarms if row["role"] != "headline"), key=lambda row: row["p_value"] or 0)
    # The worst slice always has a line, as it says for whom things broke.
    room = MOST_GROUNDS if len(scope.runs) == 1 else 2
    shown = [*headlines[: room - bool(surest)], *surest][:room]
    for row in shown:
        link = scope.link_to_answers({**row, "run_id": run.run_id}, flip="worse")
        base, new, change, interval, *_ = wording.cells(row)
        moved = f"{base} → {new}, a change of {change} (95% interval {interval})"
        yield Cell(wording.figure_name(row), moved, link if comparison["worse"] else "")
    if len(alarms) > len(shown):
        yield Cell(f"And {counted(len(alarms) - len(shown), 'more figure')} with that verdict.")
    own = [column.label for column in scope.columns if column.run is run]
    link = scope.link(flip="worse", **({"model": own[0]} if len(own) == 1 else {}))
    yield Cell(wording.flips_text(comparison), link=link if comparison["worse"] else "")


def _facts(run: ReportedRun) -> dict[str, str | None]:
    summary, comparison = run.summary, run.comparison
    facts = {
        "Run": run.run_id + ("" if summary["kind"] == "run" else f" ({summary['kind']})"),
        "Started": summary["started_at"][:16].replace("T", " ") + " UTC",
        "Suite": summary["suite"],
        "Judge": summary["judge"],
        "Cost": dollars(summary["cost"]) if summary["calls_models"] else "no model was called",
    }
    if run.night and run.night["cost"] not in (None, summary["cost"]):
        facts["The whole night"] = dollars(run.night["cost"])
    if comparison:
        models = ", ".join(dict.fromkeys(row["base_model"] for row in comparison["figures"]))
        under = f" under {comparison['base_condition']}" if comparison["base_condition"] else ""
        facts["Baseline"] = f"{models}{under}, run {comparison['base_run_id']}"
        facts["Margin"] = f"{comparison['margin'] * 100:g}% of each metric's range"
    return facts


def warnings(scope: Scope) -> list[str]:
    """What would mislead if it were folded away. Call it after the queries, which are what finds damaged files."""
    damaged = [f"{path} is damaged, and what it holds is missing from this page." for path in scope.views.damaged_files]
    doubted = [
        f"The judge {run.summary['judge']} is near chance on {row['benchmark']}, or has too few labels to show "
        "otherwise, so the figures there may say little."
        for run in scope.runs
        for row in run.summary["calibration"]
        if row["status"] == "near chance"
    ]
    caveats = [_unquoted(scope, each) for run in scope.runs for each in run.summary["caveats"]]
    return [*damaged, *caveats, *dict.fromkeys(doubted), *_unlike_judges(scope)]


def notes(scope: Scope) -> list[str]:
    found = []
    for run in scope.runs:
        own = [*run.summary["notes"], *(run.night["notes"] if run.night else [])]
        own = [_unquoted(scope, note) for note in own if note not in run.summary["caveats"]]
        own += run.comparison["notes"] if run.comparison else []
        whose = f"Run {run.run_id}: " if len(scope.runs) > 1 else ""
        found += [whose + note for note in own if note != SMOKE_TEST]  # that has a banner of its own
    return list(dict.fromkeys(found))


def _unquoted(scope: Scope, note: str) -> str:
    """A note quotes only in its example."""
    return note if scope.text else note.partition(", such as")[0].rstrip(".") + "."


def _unlike_judges(scope: Scope) -> Iterator[str]:
    for part in scope.parts if len(scope.evaluations) > 1 else []:
        plans = {column.run.folder: Plan.of(column.run.folder) for column in part.columns}
        first, *others = (JudgeIdentity.in_run(run, plan, plan.part(part.name)) for run, plan in plans.items())
        if difference := next(filter(None, map(first.difference, others)), None):
            yield f"The runs were not judged alike on {part.name}, so their figures are not comparable: {difference}."
