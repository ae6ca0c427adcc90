"""What a check is, and the one loop that asks for what the checks need and gathers what they find."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from forwhom.evaluation.plan import Ask
from forwhom.gate.decision import Decision, verdict_of
from forwhom.gate.evidence import Evidence
from forwhom.lake.decisions import Finding, GateVerdict, Status

# Gets the answers. Where it could not, it returns why, and what to do about that.
Asker = Callable[[Sequence[Ask]], str | None]

MOST_LOOKS = 100  # far more than the checks take, so that a faulty one cannot spend without end
NOT_ASKED = "`forwhom compare` with --confirm asks for the answers that would settle it."
ACCEPTED = "Later nights are compared with this run, and no longer report what --pin accepted."
STANDS = "The night had regressed before it was resumed. Only a new night or an overrule changes that."
IMPORTED = "Imported answers cannot be asked again. `forwhom run` tests the model itself."


class Check:
    """A pure function of the evidence."""

    name: str
    place = 50  # checks ask, and are listed, from the lowest place up
    compares = False  # its findings are about the baseline, so a new baseline settles them

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        raise NotImplementedError

    def needs(self, evidence: Evidence) -> list[Ask]:
        """The answers that it lacks for its next look. Until it has them, it is unsettled."""
        return []

    def wishes(self, evidence: Evidence) -> list[Ask]:
        """Answers that no pass depends on. They are asked last, and never after a regression."""
        return []

    def finding(self, subject: str, status: Status, text: str, advice: str | None = None, **more: Any) -> Finding:
        return Finding(self.name, subject, status, text, advice, **more)


def taken(row: Mapping[str, object], *names: str) -> dict[str, Any]:
    """These columns of a row, for a finding."""
    return {name: row[name] for name in names}


@cache
def all_checks() -> Sequence[Check]:
    package = importlib.import_module("forwhom.gate.checks")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    kinds = (kind for kind in Check.__subclasses__() if kind.__module__.startswith(package.__name__))
    return sorted((kind() for kind in kinds), key=lambda check: (check.place, check.name))


def decide(
    evidence: Evidence, ask: Asker | None = None, checks: Sequence[Check] | None = None
) -> tuple[Decision, Evidence]:
    """Also gives the evidence as it stood in the end."""
    checks, obstacles, tried = checks or all_checks(), dict[str, str | None](), set[Ask]()
    for _ in range(MOST_LOOKS):
        if not (ask and evidence.reload and evidence.can_ask) or evidence.unfinished:
            break
        check, asks = next(_wanted(checks, evidence, tried), (None, []))
        if check is None:
            break
        tried.update(asks)  # what a try did not bring, a second would not either
        obstacles[check.name] = ask(asks)
        evidence = evidence.reload()
    usual = NOT_ASKED if evidence.can_ask else IMPORTED
    findings = [each for check in checks for each in _findings(check, evidence, obstacles.get(check.name) or usual)]
    if (
        verdict_of(findings) != GateVerdict.REGRESSED
    ):  # later answers, perhaps from a mended model, wash no regression out
        findings += [replace(each, advice=STANDS) for each in evidence.standing]
    return Decision(verdict_of(findings, is_complete=not evidence.unfinished), findings), evidence


def _wanted(checks: Sequence[Check], evidence: Evidence, tried: set[Ask]) -> Iterator[tuple[Check, list[Ask]]]:
    def untried(wants: Callable[[Check], list[Ask]]) -> Iterator[tuple[Check, list[Ask]]]:
        for check in checks:
            if asks := [ask for ask in dict.fromkeys(wants(check)) if ask not in tried]:
                yield check, asks

    yield from untried(lambda check: check.needs(evidence))
    wishes = [*untried(lambda check: check.wishes(evidence))]
    if wishes and all(each.status != Status.REGRESSED for check in checks for each in check.findings(evidence)):
        yield from wishes


def _findings(check: Check, evidence: Evidence, obstacle: str) -> list[Finding]:
    found = [*check.findings(evidence)]
    if evidence.unfinished or not check.needs(evidence):
        return [*map(_accepted, found)] if check.compares and evidence.is_pinning else found
    if all(each.status.passes for each in found):
        found.append(check.finding(f"the check {check.name}", Status.UNSETTLED, "it lacks answers."))
    return [replace(each, advice=obstacle) if each.status == Status.UNSETTLED else each for each in found]


def _accepted(finding: Finding) -> Finding:
    if finding.status != Status.UNSETTLED:
        return finding
    return replace(finding, status=Status.PASSED, text=f"{finding.text} --pin accepts this.", advice=ACCEPTED)
