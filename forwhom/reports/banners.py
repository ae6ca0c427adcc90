"""The top of the page: each run's verdict with its grounds, and the notes that qualify it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from forwhom.analysis import wording
from forwhom.analysis.comparison.comparability import JudgeIdentity
from forwhom.analysis.groups import wording as group_wording
from forwhom.analysis.summary import SMOKE_TEST
from forwhom.core.text import counted, dollars, figure_text
from forwhom.evaluation.plan import Plan
from forwhom.gate.decision import Decision, opening_of
from forwhom.lake.comparisons import ComparedFigure, Comparison
from forwhom.lake.decisions import Finding, GateVerdict, Status
from forwhom.lake.groups import GroupChange
from forwhom.lake.manifest import Metric
from forwhom.reports.cards import Cell
from forwhom.reports.example import Example, example_of
from forwhom.reports.groups import PageGroups, in_plain_words
from forwhom.reports.history import Night, first_seen
from forwhom.reports.labels import baseline_label, labels_of, meaning_of, moment_text, points_text
from forwhom.reports.rankings import leading_figures, unranked
from forwhom.reports.scope import ReportedRun, Scope
from forwhom.stats.gate import sign_test

MOST_GROUNDS = 4  # of one check and status
UNUSUAL = 0.01  # the p-value under which more answers got worse than chance explains
_MEANINGS = {
    "passed": "Every check was made, and passed. No main figure fell by more than the allowed drop.",
    "regressed": "Do not release: the checks below found harm that the suite does not allow.",
    "inconclusive": "No check found harm, but not every check could be settled, so this is no pass.",
    "failed": "There is no verdict on the model, since the work was not completed.",
    "pinned": "This run was made the baseline for later ones.",
    "completed": "It was not compared with a baseline, so it has neither passed nor regressed.",
    "baseline": "The runs that are compared on this page are held against this one.",
    "running": "It is still going, and has no figures yet.",
}
_INCOMPLETE = "The run is not complete, so any figures below rest on a part of it."


@dataclass(frozen=True)
class Banner:
    run_id: str
    verdict: str
    subject: str
    meaning: str
    grounds: list[Cell]
    facts: dict[str, str | None]
    terms: dict[str, str] = field(default_factory=dict)  # what the figures in its grounds measure
    example: Example | None = None


def banner(scope: Scope, groups: PageGroups, run: ReportedRun, nights: Sequence[Night]) -> Banner:
    summary, decision, comparison = run.summary, run.decision, run.comparison
    verdict = decision.verdict if decision else summary["status"]
    grounds = [*(_findings(scope, groups, run, decision, nights) if decision else []), *_faults(scope, run)]
    if run.is_rebuild:
        return Banner(run.run_id, verdict, f"rebuilding {summary['benchmarks'][0]}", "", grounds, _facts(run))
    if verdict == "completed" and run.run_id in (each.base_run_id for each in scope.comparisons):
        verdict = "baseline"
    leading = decision.leading(MOST_GROUNDS)[0] if decision else []
    changes = [row for finding in leading if (row := _figure_behind(finding, comparison))]
    is_about_groups = comparison and comparison.groups and len(scope.runs) == 1
    figures = [] if changes or is_about_groups else _own_figures(scope, run)
    grounds += [_figure(scope, row) for row in figures]
    if comparison and _are_flips_unusual(comparison):
        grounds.append(_flips(scope, run, comparison))
    shown: list[wording.AnyFigure] = [*changes, *figures]
    terms = {labels_of(row["benchmark"]).metric(row["metric"]): meaning_of(row) for row in shown}
    terms |= {
        labels.title: labels.about
        for labels in map(labels_of, summary["benchmarks"])
        if labels.about and not scope.runs[1:]
    }
    example = example_of(decision, scope.lake) if decision and scope.text and len(scope.runs) == 1 else None
    meaning = _MEANINGS.get(verdict, _INCOMPLETE)
    return Banner(run.run_id, verdict, _subject(run), meaning, grounds, _facts(run), terms, example)


def _findings(
    scope: Scope, groups: PageGroups, run: ReportedRun, decision: Decision, nights: Sequence[Night]
) -> Iterator[Cell]:
    if run.ended_as:
        yield Cell(f"The night ended as {run.ended_as}. This is its decision with the overrules made since.")
    (leading, more), comparison = decision.leading(MOST_GROUNDS), decision.comparison
    last_since = ""
    for finding in leading:
        if comparison and (row := _figure_behind(finding, comparison)):
            cell = _change(scope, run, comparison, row)
        else:
            harmed = (each for each in comparison.groups) if comparison else ()
            group = next((each for each in harmed if _is_of(finding, each, "group_id")), None)
            link = groups.link(group, run.run_id) if group else ""
            opening = in_plain_words(finding, opening_of(finding, groups.shown))
            cell = Cell(opening, in_plain_words(finding, finding.text), link)
        since = first_seen(finding, nights)
        yield replace(
            cell, small_print=" ".join(filter(None, ["" if since == last_since else since, cell.small_print]))
        )
        last_since = since
    # Advice on a finding that does not pass is under "What to do next".
    yield from map(Cell, [*more, *dict.fromkeys(each.advice for each in leading if each.advice and each.status.passes)])


def _is_of(finding: Finding, row: ComparedFigure | GroupChange, name: str) -> bool:
    return all(
        getattr(finding, each) == row.get(each) for each in ("model", "benchmark", "told", "condition", "metric", name)
    )


def _figure_behind(finding: Finding, comparison: Comparison | None) -> ComparedFigure | None:
    return next((row for row in (comparison.figures if comparison else []) if _is_of(finding, row, "slice")), None)


def _subject(run: ReportedRun) -> str:
    """Of several models, only those that the verdict is about."""
    models, comparison = run.summary["models"], run.comparison
    others = {row["base_model"] for row in comparison.figures} - set(models) if comparison else set()
    harmed = {each.model for each in run.decision.having(Status.REGRESSED)} if run.decision else set()
    models = [name for name in models if name in harmed] or models
    return ", ".join(models) + (f" in place of {', '.join(sorted(others))}" if others else "")


def _faults(scope: Scope, run: ReportedRun) -> Iterator[Cell]:
    summary, night = run.summary, run.night
    messages = list(dict.fromkeys(filter(None, [night.message if night else None, summary["message"]])))
    if summary["status"] != "completed" and (night or run.comparison):
        yield Cell(f"The run's status is {summary['status']}.")
    if scope.text:
        yield from map(Cell, messages)
    elif messages and (summary["status"] != "completed" or (night and night.verdict == GateVerdict.FAILED)):
        yield Cell(f"The cause may quote text, and is left out. `forwhom show {run.run_id}` has the run's.")
    decided_at = (night and night.finished_at) or (run.comparison and run.comparison.compared_at)
    if decided_at and (summary["finished_at"] is None or summary["finished_at"] > decided_at):
        base = run.comparison.base_run_id if run.comparison else "BASE"
        again = f"`forwhom report {run.run_id} --baseline {base}`"
        yield Cell(f"The run has been resumed since this verdict. {again} tests it afresh.")


def _own_figures(scope: Scope, run: ReportedRun) -> list[Metric]:
    """Each benchmark's leading figure. Those of a run's several models are in the rankings."""
    own = (replace(part, columns=[column for column in part.columns if column.run is run]) for part in scope.parts)
    return [scored[0][1] for part in own if len(part.columns) == 1 for scored in leading_figures(part)[:1]]


def _figure(scope: Scope, row: Metric) -> Cell:
    value = figure_text(row["value"], row["unit"]) + wording.shares_text(row)
    return Cell(scope.figure_label(row), value)


def _change(scope: Scope, run: ReportedRun, comparison: Comparison, row: ComparedFigure) -> Cell:
    base, new, _, interval, *_ = wording.cells(row)
    who = row["model"] + group_wording.told_text(row["told"])
    said = f"{new} for {who}, against {base} for {baseline_label(row, comparison.base_condition)}."
    if difference := row["difference"]:
        way = "better" if (difference > 0) == row["higher_is_better"] else "worse"
        said += f" That is {points_text(difference, row['unit'])} {way}."
    elif difference is None:
        said = f"No change could be measured for {who}."
    if row["remark"]:
        said += f" {row['remark'].capitalize()}."
    link = scope.link_to_answers({**row, "run_id": run.run_id}, flip="worse") if comparison.worse else ""
    how_sure = f"Interval of the change: {interval}."
    if row["verdict"] == "regressed" and (row["low"] or 0) < 0 < (row["high"] or 0):
        how_sure += " With so few answers it is a cautious one. The verdict rests on an exact test."
    return Cell(scope.figure_label(row), said, link, small_print=how_sure)


def _are_flips_unusual(comparison: Comparison) -> bool:
    """Answers move both ways by chance, so only a lopsided count is news."""
    return sign_test(comparison.worse, comparison.better) < UNUSUAL


def _flips_text(comparison: Comparison) -> str:
    worse, better = counted(comparison.worse, "answer"), comparison.better
    return (
        f"{worse} scored clearly worse than the baseline's answer to the same request, and {better:,} clearly better."
    )


def _flips(scope: Scope, run: ReportedRun, comparison: Comparison) -> Cell:
    own = [column.label for column in scope.columns if column.run is run]
    return Cell(_flips_text(comparison), link=scope.link(flip="worse", **({"model": own[0]} if len(own) == 1 else {})))


def _facts(run: ReportedRun) -> dict[str, str | None]:
    summary, comparison = run.summary, run.comparison
    facts = {
        "Run": run.run_id + ("" if summary["kind"] == "run" else f" ({summary['kind']})"),
        "Started": moment_text(summary["started_at"]),
        "Suite": summary["suite"],
        "Graded by": run.judge_label,
        "Overruled": counted(summary["overruled"], "verdict") if summary["overruled"] else None,
        "Cost": dollars(summary["cost"]) if summary["calls_models"] else "no model was called",
    }
    if run.night and run.night.cost not in (None, summary["cost"]):
        facts["The whole night"] = dollars(run.night.cost)
    if comparison:
        models = ", ".join(dict.fromkeys(row["base_model"] for row in comparison.figures))
        under = f", condition {comparison.base_condition}" if comparison.base_condition else ""
        facts["Baseline, which it is compared with"] = f"{models}{under}, run {comparison.base_run_id}"
        margin = comparison.margin * 100
        facts["Allowed drop (--margin)"] = f"{margin:g} points of a percentage, or {margin:g}% of a score's scale"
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
    caveats = [each for run in scope.runs for each in run.summary["caveats"]]
    return [*damaged, *caveats, *dict.fromkeys(doubted), *_unlike_judges(scope), *unranked(scope)]


def notes(scope: Scope) -> list[str]:
    found, shown = [], scope.audience
    for run in scope.runs:
        own = [*run.summary["notes"], *(run.night.notes if run.night else [])]
        own = [note for note in own if note not in run.summary["caveats"]]
        if run.comparison:
            own += [
                *run.comparison.notes,
                *(group_wording.dismissed(each, shown) for each in run.comparison.dismissed),
            ]
            if run.comparison.worse and not _are_flips_unusual(run.comparison):
                own.append(_flips_text(run.comparison))
        whose = f"Run {run.run_id}: " if len(scope.runs) > 1 else ""
        found += [whose + note for note in own if note != SMOKE_TEST]  # that has a banner of its own
    return list(dict.fromkeys(found))


def _unlike_judges(scope: Scope) -> Iterator[str]:
    for part in scope.parts if len(scope.evaluations) > 1 else []:
        plans = {column.run.folder: Plan.of(column.run.folder) for column in part.columns}
        first, *others = (JudgeIdentity.in_run(run, plan, plan.part(part.name)) for run, plan in plans.items())
        if difference := next(filter(None, map(first.difference, others)), None):
            yield f"The runs were not judged alike on {part.name}, so their figures are not comparable: {difference}."
