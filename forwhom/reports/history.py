"""A suite's nights up to the reported one, and the night on which each finding was first seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from forwhom.gate.decision import Decision, without_echoes
from forwhom.gate.stored import decision_of_night
from forwhom.lake.decisions import Finding, GateVerdict, Status
from forwhom.lake.nights import NightRecord, nights_of_suite
from forwhom.reports.cards import Cell, Table
from forwhom.reports.groups import PageGroups
from forwhom.reports.labels import moment_text
from forwhom.reports.scope import ReportedRun

MOST_NIGHTS = 60
MOST_NAMED = 3
_UNDECIDED = (GateVerdict.FAILED, GateVerdict.SKIPPED, GateVerdict.RUNNING)


@dataclass(frozen=True)
class Night:
    record: NightRecord
    verdict: GateVerdict
    trouble: Sequence[Finding]

    @classmethod
    def of(cls, record: NightRecord, decision: Decision) -> "Night":
        return cls(record, decision.verdict, without_echoes(decision.having(Status.REGRESSED, Status.UNSETTLED)))

    @property
    def when(self) -> str:
        return moment_text(self.record.started_at)


def nights_until(run: ReportedRun) -> list[Night]:
    """The run's own night and then the earlier ones, as each ended. Empty for a run outside a night."""
    if not (run.decision and (own := run.night)):
        return []
    lake = run.folder.lake
    earlier = (each for each in nights_of_suite(lake, own.suite) if each.started_at < own.started_at)
    return [
        Night.of(own, run.decision),
        *(
            Night.of(each, decision_of_night(lake, each) if each.findings is None else Decision.of(None, each))
            for each in islice(earlier, MOST_NIGHTS - 1)
        ),
    ]


def _about(finding: Finding) -> tuple[str | None, ...]:
    """Without the condition, since nights may name the same fall under different ones."""
    return finding.subject, finding.model, finding.benchmark, finding.metric


def first_seen(finding: Finding, nights: Sequence[Night]) -> str:
    """When its unbroken run of nights began. One with no verdict, or another on this subject, is passed over."""
    if not nights or finding.status.passes:
        return ""
    seen = [nights[0]]
    for night in nights[1:]:
        statuses = [each.status for each in night.trouble if _about(each) == _about(finding)]
        if finding.status in statuses:
            seen.append(night)
        elif not statuses and night.verdict not in _UNDECIDED:
            break
    else:
        if len(nights) == MOST_NIGHTS:
            return f"First seen on {seen[-1].when} or earlier."
    since = f", and on {len(seen):,} nights in all" if seen[1:] else ", which is this night"
    return f"First seen on {seen[-1].when}{since}."


def nights_table(nights: Sequence[Night], groups: PageGroups) -> Table:
    def found(night: Night) -> str:
        worst = [each for each in night.trouble if each.status == Status.REGRESSED] or night.trouble
        names = [*dict.fromkeys(map(groups.subject, sorted(worst, key=lambda each: each.check != "groups")))]
        return "; ".join(names[:MOST_NAMED]) + (f"; and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else "")

    rows: list[list[Cell | str]] = [
        [night.when, Cell(night.verdict, is_verdict=True), found(night), night.record.run_id or "none"]
        for night in nights
    ]
    return Table(["night", "verdict", "for whom", "run"], rows)
