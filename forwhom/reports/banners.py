"""The top of the page: each run's verdict with its grounds, and the notes that qualify it."""

from collections.abc import Iterator
from dataclasses import dataclass

from forwhom.analysis.comparison import wording
from forwhom.analysis.comparison.comparability import JudgeMark
from forwhom.analysis.summary import SMOKE_TEST
from forwhom.core.text import counted, dollars
from forwhom.evaluation.plan import Plan
from forwhom.lake.tables import Row
from forwhom.reports.blocks import Cell
from forwhom.reports.links import to_answers_behind, to_transcripts
from forwhom.reports.scope import Scope
from forwhom.reports.subjects import Subject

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
    facts: dict[str, str]


def banner(scope: Scope, subject: Subject) -> Banner:
    summary, gate = subject.summary, subject.night or subject.comparison
    verdict = gate["verdict"] if gate else summary["status"]
    if subject.is_rebuild:
        return Banner(
            verdict, f"rebuilding {summary['benchmarks'][0]}", "", [*_faults(scope, subject)], _facts(subject)
        )
    grounds = [*map(Cell, (subject.night or {}).get("breaches") or []), *_faults(scope, subject)]
    meaning = _MEANINGS.get(verdict, _INCOMPLETE)
    if verdict != (subject.comparison or {}).get("verdict") and verdict in ("passed", "regressed", "inconclusive"):
        meaning = ""  # the night was decided on other grounds, such as a floor
    if verdict == "completed" and subject.run_id in (each["base_run_id"] for each in scope.comparisons):
        meaning = "It is the baseline on this page."
    if subject.comparison:
        grounds += _changes(scope, subject, subject.comparison)
    return Banner(verdict, ", ".join(summary["models"]), meaning, grounds, _facts(subject))


def _faults(scope: Scope, subject: Subject) -> Iterator[Cell]:
    summary, night = subject.summary, subject.night or {}
    messages = list(dict.fromkeys(filter(None, [night.get("message"), summary["message"]])))
    if summary["status"] != "completed" and (night or subject.comparison):
        yield Cell(f"The run's status is {summary['status']}.")
    if scope.text:
        yield from map(Cell, messages)
    elif messages and (summary["status"] != "completed" or night.get("verdict") == "failed"):
        yield Cell(f"The cause may quote text, and is left out. `forwhom show {subject.run_id}` has the run's.")
    decided_at = night.get("finished_at") or (subject.comparison or {}).get("compared_at")
    if decided_at and (summary["finished_at"] is None or summary["finished_at"] > decided_at):
        yield Cell("The run has been resumed since this verdict. `forwhom report RUN --baseline BASE` tests it afresh.")


def _changes(scope: Scope, subject: Subject, comparison: Row) -> Iterator[Cell]:
    alarms = wording.with_verdict(comparison, "regressed") or wording.with_verdict(comparison, "inconclusive")
    headlines = [row for row in alarms if row["role"] == "headline"]
    surest = sorted((row for row in alarms if row["role"] != "headline"), key=lambda row: row["p_value"] or 0)
    # The worst slice always has a line, as it says for whom things broke.
    room = MOST_GROUNDS if len(scope.subjects) == 1 else 2
    shown = [*headlines[: room - bool(surest)], *surest][:room]
    for row in shown:
        link = to_answers_behind(scope, row | {"run_id": subject.run_id}, flip="worse")
        base, new, change, interval, *_ = wording.cells(row)
        moved = f"{base} → {new}, a change of {change} (95% interval {interval})"
        yield Cell(wording.figure_name(row), moved, link if comparison["worse"] else "")
    if len(alarms) > len(shown):
        yield Cell(f"And {counted(len(alarms) - len(shown), 'more figure')} with that verdict.")
    own = [column.label for column in scope.columns if column.subject is subject]
    link = to_transcripts(scope, flip="worse", **({"model": own[0]} if len(own) == 1 else {}))
    yield Cell(wording.flips_text(comparison), link=link if comparison["worse"] else "")


def _facts(subject: Subject) -> dict[str, str]:
    summary, comparison = subject.summary, subject.comparison
    facts = {
        "Run": subject.run_id + ("" if summary["kind"] == "run" else f" ({summary['kind']})"),
        "Started": summary["started_at"][:16].replace("T", " ") + " UTC",
        "Suite": summary["suite"],
        "Judge": summary["judge"],
        "Cost": dollars(summary["cost"]) if summary["calls_models"] else "no model was called",
    }
    if subject.night and subject.night.get("cost") not in (None, summary["cost"]):
        facts["The whole night"] = dollars(subject.night["cost"])
    if comparison:
        models = ", ".join(dict.fromkeys(row["base_model"] for row in comparison["figures"]))
        under = f" under {comparison['base_condition']}" if comparison["base_condition"] else ""
        facts["Baseline"] = f"{models}{under}, run {comparison['base_run_id']}"
        facts["Margin"] = f"{comparison['margin'] * 100:g}% of each metric's range"
    return {name: value for name, value in facts.items() if value}


def warnings(scope: Scope) -> list[str]:
    """What would mislead if it were folded away. Call it after the queries, which are what finds damaged files."""
    damaged = [f"{path} is damaged, and what it holds is missing from this page." for path in scope.views.damaged_files]
    doubted = [
        f"The judge {subject.summary['judge']} is near chance on {row['benchmark']}, or has too few labels to show "
        "otherwise, so the figures there may say little."
        for subject in scope.subjects
        for row in subject.summary["calibration"]
        if row["status"] == "near chance"
    ]
    caveats = [_unquoted(scope, each) for subject in scope.subjects for each in subject.summary["caveats"]]
    return [*damaged, *caveats, *dict.fromkeys(doubted), *_unlike_judges(scope)]


def notes(scope: Scope) -> list[str]:
    found = []
    for subject in scope.subjects:
        own = [*subject.summary["notes"], *((subject.night or {}).get("notes") or [])]
        own = [_unquoted(scope, note) for note in own if note not in subject.summary["caveats"]]
        own += subject.comparison["notes"] if subject.comparison else []
        whose = f"Run {subject.run_id}: " if len(scope.subjects) > 1 else ""
        found += [whose + note for note in own if note != SMOKE_TEST]  # that has a banner of its own
    return list(dict.fromkeys(found))


def _unquoted(scope: Scope, note: str) -> str:
    """A note quotes only in its example."""
    return note if scope.text else note.partition(", such as")[0].rstrip(".") + "."


def _unlike_judges(scope: Scope) -> Iterator[str]:
    for part in scope.parts if len(scope.evaluations) > 1 else []:
        plans = {column.subject.run: Plan.of(column.subject.run) for column in part.columns}
        first, *others = (JudgeMark.in_run(run, plan, plan.part(part.name)) for run, plan in plans.items())
        if difference := next(filter(None, map(first.difference, others)), None):
            yield f"The runs were not judged alike on {part.name}, so their figures are not comparable: {difference}."
