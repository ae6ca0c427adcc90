"""The gate's decision, which is all that the terminal, files, webhook, pytest and the report's opening are given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from forwhom.lake.comparisons import Comparison
from forwhom.lake.decisions import Finding, GateVerdict, Status
from forwhom.lake.findings import MustPassCase
from forwhom.lake.nights import NightRecord
from forwhom.lake.sharing import Audience
from forwhom.lake.upgrade import findings_of

EXIT_CODES = {
    GateVerdict.PASSED: 0,
    GateVerdict.PINNED: 0,
    GateVerdict.FAILED: 1,
    GateVerdict.SKIPPED: 1,
    GateVerdict.RUNNING: 1,
    GateVerdict.REGRESSED: 3,
    GateVerdict.INCONCLUSIVE: 4,
}
MOST_LINES = 5  # of one check and status


def verdict_of(findings: Iterable[Finding], *, is_complete: bool = True) -> GateVerdict:
    """The verdict of the worst finding. An unfinished run can show a regression, and never a pass."""
    statuses = {finding.status for finding in findings}
    if Status.REGRESSED in statuses:
        return GateVerdict.REGRESSED
    if not is_complete:
        return GateVerdict.FAILED
    return GateVerdict.INCONCLUSIVE if Status.UNSETTLED in statuses or not statuses else GateVerdict.PASSED


def subject_of(finding: Finding, shown: Audience) -> str:
    if shown.may_see(finding.subject_kind):
        return finding.subject
    stand_in, stored = finding.subject_id or finding.check, finding.group_id
    if stored and stand_in.endswith(stored):
        return stand_in.removesuffix(stored) + shown.group_id(stored, finding.subject_kind)
    return stand_in


def opening_of(finding: Finding, shown: Audience) -> str:
    return f"{finding.status.capitalize()} for {subject_of(finding, shown)}"


def sentence(finding: Finding, shown: Audience) -> str:
    return " ".join(filter(None, [f"{opening_of(finding, shown)}: {finding.text}", finding.advice]))


@dataclass(frozen=True)
class Decision:
    verdict: GateVerdict
    findings: Sequence[Finding] = ()
    comparison: Comparison | None = None  # the tables behind the findings, where there was a baseline
    night: NightRecord | None = None

    @classmethod
    def of(cls, comparison: Comparison | None, night: NightRecord | None = None) -> Self:
        """As it was stored. A night has the last word, since it can also fail, or pin its run."""
        stored = night or comparison
        assert stored is not None
        return cls(
            stored.verdict,
            findings_of(*(vars(each) if each else {} for each in (comparison, night))),
            comparison,
            night,
        )

    @property
    def exit_code(self) -> int:
        is_mistake = self.night and self.verdict == GateVerdict.FAILED and self.night.exit_code == 2
        return 2 if is_mistake else EXIT_CODES[self.verdict]

    def having(self, *statuses: Status) -> list[Finding]:
        return [finding for finding in self.findings if finding.status in statuses]

    @property
    def is_improved(self) -> bool:
        """Something improved, and nothing regressed or is unsettled."""
        return self.exit_code == 0 and bool(self.having(Status.IMPROVED))

    @property
    def title(self) -> str:
        night, comparison = self.night, self.comparison
        if night is None:
            verdict = "Passed, and improved" if self.is_improved else self.verdict.capitalize()
            return f"{verdict}: {_sides(comparison)}." if comparison else f"{verdict}."
        endings = {
            GateVerdict.PINNED: f"has a new baseline, run {night.run_id}",
            GateVerdict.PASSED: "passed, and improved" if self.is_improved else GateVerdict.PASSED,
            GateVerdict.INCONCLUSIVE: "is inconclusive",
            GateVerdict.FAILED: f"failed while {night.stage}",
            GateVerdict.SKIPPED: "was skipped, as its last night is still going",
            GateVerdict.RUNNING: "has not finished",
        }
        return f"Suite {night.suite} {endings.get(self.verdict, self.verdict)}."

    @property
    def grounds(self) -> list[Finding]:
        """What a reader has to know, the worst first. Once something has regressed, open questions can wait."""
        trouble = self.having(Status.REGRESSED) or self.having(Status.UNSETTLED)
        remarks = [each for each in self.having(Status.PASSED) if each.advice]
        return without_echoes([*_people_first(trouble), *_people_first(self.having(Status.IMPROVED)), *remarks])

    def leading(self, most: int = MOST_LINES) -> tuple[list[Finding], list[str]]:
        """The first few grounds of each check and status, and lines that count the rest."""
        kinds: dict[tuple[str, Status], list[Finding]] = {}
        for finding in self.grounds:
            kinds.setdefault((finding.check, finding.status), []).append(finding)
        more = [
            f"And {len(own) - most:,} more {status} ({check}). The SQL view `findings` has them all."
            for (check, status), own in kinds.items()
            if len(own) > most
        ]
        return [finding for own in kinds.values() for finding in own[:most]], more

    def lines(self, shown: Audience) -> list[str]:
        leading, more = self.leading()
        said = dict.fromkeys(f"{opening_of(finding, shown)}: {finding.text}" for finding in leading)
        advice = dict.fromkeys(finding.advice for finding in leading if finding.advice)  # several may share it
        return [*said, *more, *advice, *self.reassurance]

    @property
    def reassurance(self) -> list[str]:
        if self.verdict != GateVerdict.PASSED or not self.comparison:
            return []
        guarded = self.comparison.guarded_groups
        also = f", and no group of users regressed ({guarded:,} tested)" if guarded else ""
        return [f"No overall figure fell by more than the margin{also}."]

    @property
    def cases(self) -> list[MustPassCase]:
        """The must-pass cases that did not simply pass."""
        return next((each.cases for each in (self.comparison, self.night) if each and each.cases is not None), [])

    @property
    def notes(self) -> list[str]:
        """They hold none of a team's own text."""
        return list(dict.fromkeys(note for each in (self.night, self.comparison) if each for note in each.notes))

    @property
    def decided_at(self) -> str:
        own = self.night and (self.night.finished_at or self.night.started_at)
        return max(own or "", self.comparison.compared_at if self.comparison else "")

    @property
    def seconds(self) -> float:
        if not (self.night and self.night.finished_at):
            return 0.0
        started, finished = map(datetime.fromisoformat, (self.night.started_at, self.night.finished_at))
        return (finished - started).total_seconds()

    def outcome(self) -> dict[str, Any]:
        """The keys that every JSON output has."""
        findings = [finding.row() for finding in self.findings]
        return {"verdict": self.verdict, "exit_code": self.exit_code, "findings": findings}

    def as_json(self) -> dict[str, Any]:
        """Laid out as a comparison."""
        empty: dict[str, Any] = {"figures": [], "flips": [], "caveats": [], "compared_at": self.decided_at}
        empty |= {"groups": [], "dismissed": [], "fell_most": []}
        empty |= {"guarded_groups": 0, "unguarded_groups": 0, "unguarded": []}
        of_night = {name: getattr(self.night, name) for name in ("night_id", "breaches", "cases")} if self.night else {}
        own = {"title": self.title, "notes": self.notes, "seconds": self.seconds}
        return {**(self.comparison.as_json() if self.comparison else empty), **of_night, **own, **self.outcome()}


def _people_first(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: each.check != "groups")


def _sides(comparison: Comparison) -> str:
    if comparison.new_run_id != comparison.base_run_id:
        return f"run {comparison.new_run_id} against {comparison.base_run_id}"
    base, new = (" under ".join(filter(None, side)) or "itself" for side in comparison.sides or [[], []])
    return f"{new} against {base}, in run {comparison.new_run_id}"


def without_echoes(findings: Sequence[Finding]) -> list[Finding]:
    """Leave out each slice that repeats a group's finding or, as the only language does, the overall figure."""

    def subject(each: Finding) -> tuple[object, ...]:
        return each.subject, each.status, each.model, each.benchmark, each.metric

    def figure(each: Finding) -> tuple[object, ...]:
        return each.check, each.status, each.model, each.benchmark, each.told, each.condition, each.metric, each.items

    said = {subject(each) for each in findings if each.check == "groups"}
    said |= {figure(each) for each in findings if each.slice == "all"}
    return [each for each in findings if each.slice in (None, "all") or said.isdisjoint([subject(each), figure(each)])]
