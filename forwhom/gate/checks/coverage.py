"""Each kind of user in `must_cover` needs enough risky cases for the gate to see them all fail."""

from collections.abc import Iterator

import polars as pl

from forwhom.analysis.groups.coverage import cases_by_group, coverage
from forwhom.analysis.groups.served import group_scores, with_guards
from forwhom.core.text import counted, folded
from forwhom.gate.deciding import Check
from forwhom.gate.evidence import Evidence
from forwhom.gate.figures import figure_rows
from forwhom.gate.groups.table import UNGUARDED, group_table
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.groups import LABEL, OWN_TEXT


def _coverage(evidence: Evidence) -> pl.DataFrame:
    """Guarded against the baseline, or as the run would serve for one."""
    sides = [(each.run_id, each.model, each.groupings, each.scores) for each in evidence.tested]
    parts = [part for each in sides for part in cases_by_group(*each)]
    if evidence.has_baseline and not evidence.is_pinning:
        guards = evidence.once(group_table).with_columns(guarded=pl.col("verdict") != UNGUARDED)
        return coverage(parts, guards, evidence.once(figure_rows))
    scores = [own for each in sides for own in group_scores(*each, evidence.settings.groups)]
    return coverage(parts, with_guards(scores))


class Coverage(Check):
    name, place = "coverage", 32

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        for number, kind in enumerate(dict.fromkeys(evidence.settings.must_cover), 1):
            rows = evidence.once(_coverage)
            own = rows.filter(pl.col("group").is_in([g for g in rows["group"].unique() if folded(g) == folded(kind)]))
            # An entry that names no label may quote a profile.
            is_label = set(own["name_kind"]) == {LABEL}
            names = {"subject_kind": LABEL if is_label else OWN_TEXT, "subject_id": f"entry {number} of must_cover"}
            for model in dict.fromkeys(each.model for each in evidence.tested):
                risky = own.filter("risky", model=model)
                cases = max(risky["cases"], default=0)
                status, text, advice = _outcome(evidence, cases, {*own["grouping"]}, is_seen=risky["guarded"].any())
                yield self.finding(f'"{kind}"', status, f"{text} ({model}).", advice, model=model, items=cases, **names)


def _outcome(evidence: Evidence, cases: int, groupings: set[str], *, is_seen: bool) -> tuple[Status, str, str | None]:
    if is_seen:
        return Status.PASSED, f"it is covered by {counted(cases, 'risky case')}", None
    if not groupings:
        advice = "Add cases for it, or correct its spelling. The `coverage` view has every group's name."
        return Status.UNSETTLED, "must_cover lists it, and no case is about it", advice
    gated = {name for each in evidence.tested for name in each.groupings.names(evidence.settings.groups)}
    if groupings.isdisjoint(gated):
        advice = f"Add {min(groupings)} to the suite's `groups`."
        return Status.UNSETTLED, "must_cover lists it, and the suite does not test its group", advice
    has = f"a fall in its {counted(cases, 'risky case')} would not be seen" if cases else "it has no scored risky case"
    advice = f"It needs more risky cases that pass in the baseline. Once it has them: {evidence.to_accept}"
    return Status.UNSETTLED, f"must_cover lists it, and {has}", advice
