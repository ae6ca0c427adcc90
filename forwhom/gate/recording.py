"""Storing a decision as a comparison, with the tables behind it and notes on the two runs."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from forwhom.analysis.comparison.comparability import drift_since, one_sided_overrules, other_differences, partial_runs
from forwhom.analysis.comparison.sides import Side, in_order
from forwhom.analysis.groups.worst import LARGEST_UNGUARDED, without_guard
from forwhom.analysis.must_pass import PASSED
from forwhom.analysis.summary import SMOKE_TEST
from forwhom.analysis.wording import base_side, caveat, doubted
from forwhom.core.clock import new_id, now
from forwhom.core.text import counted
from forwhom.gate.checks.must_pass import must_pass_cases
from forwhom.gate.checks.suite import differences
from forwhom.gate.decision import Decision
from forwhom.gate.evidence import Evidence
from forwhom.gate.figures import figure_rows
from forwhom.gate.groups.moves import moves_of
from forwhom.gate.groups.table import UNGUARDED, fell_most, group_table, named_groups
from forwhom.gate.groups.verdicts import IMPROVED, QUIET
from forwhom.gate.reading import GateRequest
from forwhom.lake.comparisons import Comparison, Flip, ListedFlip, store_comparison
from forwhom.lake.groups import GroupChange
from forwhom.lake.runs import origin_of
from forwhom.lake.sharing import Pseudonyms
from forwhom.lake.tables import row_as, rows_as

FLIPS_IN_SUMMARY = 10
MOST_DISMISSED = 3


def recorded(
    request: GateRequest,
    decision: Decision,
    evidence: Evidence,
    night_id: str | None = None,
    made_again_from: str | None = None,
) -> Decision:
    """Store the comparison behind a decision, and return the decision with it. Without a baseline there is none."""
    if (base := request.base) is None:
        return decision
    new, figures, pairings = request.new, evidence.once(figure_rows), [pairing for *_, pairing in evidence.paired()]
    key = {"comparison_id": new_id(), "base_run_id": base.run.run_id, "new_run_id": new.run.run_id}
    moved = (row for pairing in pairings for row in pairing.flips().to_dicts())
    flips = sorted((row_as(Flip, row | key) for row in moved), key=lambda flip: flip["change"])
    pseudonyms = Pseudonyms.of(new.run.lake)
    worse = [flip for flip in flips if flip["change"] < 0]
    groups = evidence.once(group_table)
    dismissed = groups.filter(pl.col("verdict") == QUIET, pl.col("remark").is_not_null())
    unguarded = without_guard(groups.with_columns(guarded=pl.col("verdict") != UNGUARDED)).drop("guarded")
    caveats = [caveat(*each) for each in (*doubted(figures), *doubted(map(base_side, figures)))]
    caveats += [*partial_runs(base.run, new.run), *one_sided_overrules(pairings)]
    comparison = Comparison(
        comparison_id=key["comparison_id"],
        base_run_id=base.run.run_id,
        new_run_id=new.run.run_id,
        night_id=night_id,
        made_again_from=made_again_from,
        suite=new.run.manifest().suite,
        compared_at=now(),
        verdict=decision.verdict,
        exit_code=decision.exit_code,
        findings=[finding.row() for finding in decision.findings],
        gate=evidence.settings.model_dump(mode="json"),
        set_run_ids=[run.run_id for run in request.sets],
        regression_sets=None if request.set_names is None else [*request.set_names],
        margin=evidence.margin,
        base_condition=base.condition,
        sides=[[side.model, side.condition] for side in (base, new)],
        groupings=evidence.settings.groups,
        groups=[group for group in evidence.once(named_groups) if group["verdict"] != IMPROVED],
        dismissed=rows_as(GroupChange, dismissed.unique("group_id", maintain_order=True).head(MOST_DISMISSED)),
        fell_most=fell_most(evidence),
        guarded_groups=groups["group_id"].n_unique() - len(unguarded),
        unguarded_groups=len(unguarded) + (_never_asked(evidence) if len(unguarded) else 0),
        unguarded=rows_as(GroupChange, unguarded.head(LARGEST_UNGUARDED)),
        cases=[case for case in must_pass_cases(evidence) if case["outcome"] != PASSED],
        worse=len(worse),
        better=len(flips) - len(worse),
        caveats=caveats,
        notes=list(dict.fromkeys([*caveats, *_notes_on_runs(base, new), *_notes_on_pairs(base, new, evidence)])),
        new_items={each.benchmark.name: n for each in evidence.tested if each.base and (n := each.unpaired_items)},
        untested=[each.what for each in evidence.once(differences) if not each.is_lost],
        figures=figures,
        flips=[ListedFlip(**flip, pseudonym=pseudonyms.of_item(flip["item_id"])) for flip in worse[:FLIPS_IN_SUMMARY]],
    )
    store_comparison(new.run.lake, comparison, flips, groups.with_columns(**{n: pl.lit(v) for n, v in key.items()}))
    return replace(decision, comparison=comparison)


def _never_asked(evidence: Evidence) -> int:
    """How many groups a sample has no item of. They got no guards, as they are too small to guard."""
    return len(
        {
            (moves.tested.benchmark.name, layout.name, group)
            for moves in evidence.once(moves_of)
            for layout in moves.layouts
            for group in layout.groups.filter(layout.sums(moves.is_asked) == 0)["group"].drop_nulls()
        }
    )


def _notes_on_runs(base: Side, new: Side) -> Iterator[str]:
    if origin_of(base.run) == origin_of(new.run) and (base.model, base.condition) == (new.model, new.condition):
        yield "Both sides are the same answers, so this says nothing of a change in the model."
    earlier, later = in_order(base, new)
    if drift := drift_since(earlier.run, later.run.manifest().started_at, surely=False):
        yield f"Between these runs {drift}, so a change may be the judge's. Rejudge {earlier.run.run_id} to be sure."
    if new.run.manifest().stopped_early:
        yield f"Run {new.run.run_id} stopped early, so this compares a sample, and a few items of each group."
    if any(side.run.manifest().smoke_test for side in (base, new)):
        yield SMOKE_TEST


def _notes_on_pairs(base: Side, new: Side, evidence: Evidence) -> Iterator[str]:
    for benchmark in dict.fromkeys(tested.benchmark.name for tested in evidence.tested if tested.base):
        yield from other_differences(base.run, new.run, benchmark)
    for tested, before, pairing in evidence.paired():
        if pairing.base_told != pairing.told:
            yield f"On {tested.benchmark.name}, --told was {pairing.base_told} and is {pairing.told}."
        both, had = pairing.answers["item_id"].n_unique(), before.whole.frame["item_id"].n_unique()
        if tested.unpaired_items or (both < had and not tested.planned):
            has = both + tested.unpaired_items
            yield f"{tested.where()}: {counted(both, 'item')} in common, of {had:,} before and {has:,} now."
        if (rounds := tested.fair.frame["repeat"].n_unique()) > tested.repeats:
            yield f"{tested.where()}: to settle its figures, items were asked up to {rounds:,} times."
