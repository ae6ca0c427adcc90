"""Each kind of user in `must_cover` needs enough risky cases for the gate to see them all fail."""

from collections.abc import Iterator

import polars as pl

from forwhom.analysis.groups.coverage import cases_by_group, coverage
from forwhom.analysis.groups.served import group_scores, with_guards
from forwhom.core.text import counted, folded
from forwhom.gate.deciding import Check
from forwhom.gate.evidence import Evidence, Tested
from forwhom.gate.groups.table import UNGUARDED, group_table
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.groups import LABEL, OWN_TEXT


def _guards(evidence: Evidence) -> pl.DataFrame:
    """Against the baseline, or as the run would serve for one."""
    if evidence.has_baseline and not evidence.is_pinning:
        return evidence.once(group_table).with_columns(guarded=pl.col("verdict") != UNGUARDED)
    chosen = evidence.settings.groups
    parts = (group_scores(each.run_id, each.model, each.groupings, each.scores, chosen) for each in evidence.tested)
    return with_guards([part for each in parts for part in each])


def _coverage(evidence: Evidence) -> pl.DataFrame:
    parts = (cases_by_group(each.run_id, each.model, each.groupings, each.scores) for each in evidence.tested)
    return coverage([part for each in parts for part in each], _guards(evidence))


def _has_kinds(tested: Tested) -> bool:
    return "kind" in tested.groupings.name_kinds and tested.groupings.kind_of("kind") == LABEL


class Coverage(Check):
    name, place = "coverage", 32

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        for number, kind in enumerate(dict.fromkeys(evidence.settings.must_cover), 1):
            rows = evidence.once(_coverage)
            own = rows.filter(pl.col("group").is_in([g for g in rows["group"].unique() if folded(g) == folded(kind)]))
            # An entry that names no label may quote a profile.
            is_label = (own["name_kind"] == LABEL).all() if len(own) else any(map(_has_kinds, evidence.tested))
            names = {"subject_kind": LABEL if is_label else OWN_TEXT, "subject_id": f"entry {number} of must_cover"}
            for model in dict.fromkeys(each.model for each in evidence.tested):
                risky = own.filter("risky", model=model)
                cases = max(risky["cases"], default=0)
                status, text, advice = _outcome(evidence, cases, is_known=len(own) > 0, is_seen=risky["guarded"].any())
                yield self.finding(f'"{kind}"', status, f"{text} ({model}).", advice, model=model, items=cases, **names)


def _outcome(evidence: Evidence, cases: int, *, is_known: bool, is_seen: bool) -> tuple[Status, str, str | None]:
    if is_seen:
        return Status.PASSED, f"it is covered by {counted(cases, 'risky case')}", None
    if not is_known:
        advice = "Add cases for it, or correct its spelling. The `coverage` view has every group's name."
        return Status.UNSETTLED, "must_cover lists it, and no case is about it", advice
    has = f"a fall in its {counted(cases, 'risky case')} would not be seen" if cases else "it has no scored risky case"
    advice = f"It needs more risky cases that pass in the baseline. Once it has them: {evidence.to_accept}"
    return Status.UNSETTLED, f"must_cover lists it, and {has}", advice
