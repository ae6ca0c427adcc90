"""No group of users may fall by more than the margin, where that stands out from everyone else and repeats."""

from collections.abc import Iterator

from forwhom.analysis.failures import usual_failure
from forwhom.analysis.groups import wording
from forwhom.core.text import counted
from forwhom.evaluation.plan import Ask
from forwhom.gate.deciding import Check, taken
from forwhom.gate.evidence import Evidence
from forwhom.gate.groups.guards import wanted_guards
from forwhom.gate.groups.moves import moves_of
from forwhom.gate.groups.table import named_groups
from forwhom.gate.groups.verdicts import IMPROVED, REGRESSED, SUSPECT, group_verdicts, levels_of
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.groups import GroupChange
from forwhom.lake.sharing import NOBODY, TEAM

_STATUSES = {REGRESSED: Status.REGRESSED, SUSPECT: Status.UNSETTLED, IMPROVED: Status.IMPROVED}
_LABELS = ("model", "benchmark", "condition", "told", "metric", "group_id", "item_id", "base", "new", "items")


def _guards(evidence: Evidence) -> list[Ask]:
    return [
        ask for moves in evidence.once(moves_of) for ask in wanted_guards(moves, evidence.once(levels_of).stand_out)
    ]


def _usual_failure(evidence: Evidence, group: GroupChange) -> tuple[str | None, str]:
    key = group["model"], group["benchmark"], group["told"]
    tested = next(each for each in evidence.tested if (each.model, each.benchmark.name, each.told) == key)
    if group["verdict"] == IMPROVED or not tested.benchmark.judges_actions:
        return None, ""
    failed = tested.newly_failed(group["condition"], group["metric"])
    return usual_failure(tested.groupings.grouped(failed, group["grouping"]).filter(group=group["group"]))


class Groups(Check):
    name, place, compares = "groups", 31, True

    def needs(self, evidence: Evidence) -> list[Ask]:
        verdicts = () if evidence.once(_guards) else evidence.once(group_verdicts)
        return evidence.once(_guards) or [ask for each in verdicts if not each.view.is_turned for ask in each.asks]

    def wishes(self, evidence: Evidence) -> list[Ask]:
        return [ask for each in evidence.once(group_verdicts) if each.view.is_turned for ask in each.asks]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        named = evidence.once(named_groups)
        for group in named:
            status = _STATUSES[group["verdict"]]
            failure, most_often = _usual_failure(evidence, group)
            yield self.finding(
                wording.name(group, TEAM),
                status,
                wording.details(group) + most_often,
                f"Read its answers, and why any went unscored. If they are acceptable: {evidence.to_accept}"
                if status == Status.UNSETTLED
                else None,
                subject_kind=group["name_kind"],
                subject_id=wording.name(group, NOBODY),
                p_value=group["noise_p"],
                threshold=evidence.margin,
                failure=failure,
                answers=group["new_answers"],
                **taken(group, *_LABELS),
            )
        groups = sum(moves.large_groups for moves in evidence.once(moves_of))
        if evidence.once(_guards):
            text = "the run asked a sample, which has too few items of some groups."
            yield self.finding("the groups of users", Status.UNSETTLED, text)
        elif groups and all(group["verdict"] == IMPROVED for group in named):
            text = f"none of {counted(groups, 'group')} has a lasting fall that stands out."
            yield self.finding("the groups of users", Status.PASSED, text, items=groups)
