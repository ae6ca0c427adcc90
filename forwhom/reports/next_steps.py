"""What to do after a verdict: where to look for each finding, and the commands to go on with."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from forwhom.analysis.next_steps import where_to_look
from forwhom.core.text import counted
from forwhom.lake.decisions import EVERYONE, Finding, GateVerdict, Status
from forwhom.lake.sharing import Pseudonyms
from forwhom.reports.groups import PageGroups
from forwhom.reports.scope import ReportedRun, Scope

MOST_STEPS = 4
_WHAT_CHANGED = "Check what changed since the baseline: the model, its system prompt, or what it is told of the user."
_BY_CHECK = {
    "leaks": "Check that memory, caches and retrieval are kept apart by user.",
    "latency": "Check for a slower model, longer replies or slow tools. The `calls` view has each call's seconds.",
    **dict.fromkeys(["groups", "figures", "must-pass"], _WHAT_CHANGED),
}


@dataclass(frozen=True)
class Step:
    about: list[str]  # whom or what it concerns
    failure: str | None
    advice: str


@dataclass(frozen=True)
class NextSteps:
    run_id: str
    steps: list[Step]
    commands: dict[str, str]  # by what each is for


def next_steps(scope: Scope, groups: PageGroups, run: ReportedRun) -> NextSteps | None:
    """None for a run that leaves nothing to do."""
    leading = run.decision.leading(MOST_STEPS)[0] if run.decision else []
    findings = [each for each in leading if not each.status.passes]
    steps = [*_of_findings(findings, groups)] if findings else [*_of_failures(run)]
    commands = dict(_commands(scope, run, findings))
    return NextSteps(run.run_id, steps, commands) if steps or commands else None


def _advice(finding: Finding) -> str:
    place = where_to_look(finding.failure or "")
    if finding.status == Status.REGRESSED:
        place = place or _BY_CHECK.get(finding.check)
    return " ".join(filter(None, [place, finding.advice])) or "Read its answers, with the commands below."


def _of_findings(findings: list[Finding], groups: PageGroups) -> Iterator[Step]:
    """Findings with the same advice share a step."""
    subjects: dict[tuple[str | None, str], list[str]] = {}
    for finding in findings:
        subjects.setdefault((finding.failure, _advice(finding)), []).append(groups.subject(finding))
    for key, about in subjects.items():
        named = [each for each in dict.fromkeys(about) if each != EVERYONE]
        yield Step(named or [EVERYONE], *key)


def _of_failures(run: ReportedRun) -> Iterator[Step]:
    counts = Counter[str]()
    for row in run.summary["failures"]:
        counts[row["failure"]] += row["answers"]
    for failure, answers in counts.most_common(MOST_STEPS):
        if place := where_to_look(failure):
            yield Step([counted(answers, "request")], failure, place)


def _commands(scope: Scope, run: ReportedRun, findings: list[Finding]) -> Iterator[tuple[str, str]]:
    summary, run_id = run.summary, run.run_id
    if summary["status"] != "completed":
        if summary["status"] != "running":
            yield "Finish the run", f"forwhom resume {run_id}"
        return
    if not (findings or summary["failures"] or not run.decision):
        return
    # The item of a run that stopped early may be in one of its confirming runs.
    item = next((each.item_id for each in findings if each.item_id and each.check != "must-pass"), None)
    if item and not summary["stopped_early"]:
        shown = item if scope.text else Pseudonyms.of(scope.lake).of_item(item)
        yield "Read one of these conversations", shlex.join(["forwhom", "show", run_id, "--item", shown])
    else:
        yield "Read the worst answers", f"forwhom show {run_id} --worst 5"
    has_regressed = run.decision and run.decision.verdict == GateVerdict.REGRESSED
    got_worse = has_regressed and run.comparison and run.comparison.worse
    if summary["calls_models"] and (got_worse or summary["failures"]):
        yield "Try a fix on the failed cases alone", f"forwhom run --failed {run_id}"
    if got_worse:
        yield "Keep what got worse as cases that must pass", f"forwhom keep {run_id} --name regressions"
    if findings and run.night:
        suite = [] if run.night.suite == "nightly" else [run.night.suite]
        yield "Then run the whole suite again", shlex.join(["forwhom", "nightly", *suite])
