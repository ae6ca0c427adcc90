"""The gate on groups: a verdict on each, with one group named for each drop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from forwhom.analysis.comparison.pairing import Pairing
from forwhom.analysis.comparison.verdicts import QUIET, REGRESSED
from forwhom.analysis.groups.changes import Changes, Outlier
from forwhom.analysis.groups.confirmation import AnswerKey, Confirmation, Further, confirm, sample_of
from forwhom.analysis.groups.groupings import Groupings
from forwhom.analysis.groups.guards import wanted_guards
from forwhom.core.text import counted
from forwhom.evaluation.plan import Ask
from forwhom.lake.groups import GROUP_CHANGES
from forwhom.lake.tables import arrow_schema
from forwhom.stats import groups as stats

SUSPECT, EXPLAINED, UNGUARDED = "suspect", "explained", "unguarded"
_UNSETTLED = "these are too few items to tell from chance, so it is not in the verdict. `compare --confirm` settles it"


@dataclass(frozen=True)
class _Finding:
    group: Outlier
    verdict: str
    remark: str | None = None
    confirmation: Confirmation = Confirmation()  # noqa: RUF009
    explained_by: Outlier | None = None


class GroupGate:
    def __init__(
        self,
        paired: Sequence[tuple[Pairing, Groupings]],
        chosen: Sequence[str] | None,
        margin: float,
        planned: Sequence[Pairing] = (),
    ) -> None:
        """Where the new run stopped early, `planned` has for each pairing the baseline on all of that run's plan."""
        self._chosen, self._least_drop = chosen, max(stats.DROP, margin + 1e-9)
        every = [Changes(pairing, groupings, chosen) for pairing, groupings in paired]
        self._changes = [changes for changes in every if changes.names]
        self._planned = {
            changes: Changes(whole, changes.groupings, chosen)
            for changes, whole in zip(every, planned, strict=False)
            if changes.names
        }
        sizes = (self._planned.get(each, each).tallies["items"] for each in self._changes)
        self.level = stats.ALPHA / max(sum(int((items >= stats.FEWEST_ITEMS).sum()) for items in sizes), 1)

    @cached_property
    def wanted_guards(self) -> list[AnswerKey]:
        """The first answers that a run which stopped early still needs, for every group to be guarded."""
        return [
            (each.pairing.model, each.groupings.benchmark, each.pairing.told, *answer)
            for each, planned in self._planned.items()
            # Judges tend to fail on the worst answers.
            for answer in wanted_guards(
                planned, Changes(each.pairing, each.groupings, self._chosen, lost_as_worst=True), self._least_drop
            )
        ]

    @property
    def never_asked(self) -> int:
        """How many groups a sample has no item of. They got no guards, as they are too small to guard."""
        planned = {name for each in self._planned.values() for name in each.tallies["group_id"]}
        return len(planned - {name for each in self._planned for name in each.tallies["group_id"]})

    @property
    def has_suspects(self) -> bool:
        """Whether any group stands out, by its scores or by the answers that it lost."""
        return any(
            any(group.stands_out(self.level) for group in self._outliers[each])
            or len(self._with_lost_answers(each, []))
            for each in self._changes
        )

    @cached_property
    def _outliers(self) -> dict[Changes, list[Outlier]]:
        return {changes: list(changes.outliers(self._least_drop)) for changes in self._changes}

    def wanted(self, further: Further) -> list[Ask]:
        """The next round of further answers. There are none once every group is settled."""
        findings = (each for changes in self._changes for each in self._findings(changes, further, will_ask=True))
        return list(dict.fromkeys(ask for finding in findings for ask in finding.confirmation.wanted))

    def baseline_answers(self, further: Further) -> set[AnswerKey]:
        """Those that the regressed groups were tested against."""
        return {
            (changes.pairing.base_model, changes.groupings.benchmark, changes.pairing.base_told, condition, item_id)
            for changes in self._changes
            for finding in self._findings(changes, further)
            if finding.verdict == REGRESSED
            for condition, item_id in sample_of(changes.answers[finding.group.rows])["condition", "base_item_id"].rows()
        }

    def decide(self, further: Further) -> pl.DataFrame:
        """Rows of `GroupChange`, the largest drop first."""
        parts = []
        for changes in self._changes:
            findings = list(self._findings(changes, further))
            rows = self._rows(changes, self._outliers[changes], findings)
            if len(lost := self._with_lost_answers(changes, findings)):
                rows = pl.concat([rows.join(lost, ["condition", "metric", "group_id"], how="anti"), lost])
            parts.append(rows)
        schema = pl.Schema(arrow_schema(GROUP_CHANGES))
        if not parts:
            return schema.to_frame()
        return pl.concat(parts).sort("fall", "items", descending=True, maintain_order=True).drop("fall")

    def _findings(self, changes: Changes, further: Further, *, will_ask: bool = False) -> Iterator[_Finding]:
        """For the groups that stand out. One is explained if it stands out only through another's items."""
        blamed: list[Outlier] = []
        covered = np.zeros(len(changes.base), dtype=bool)
        standing_out = [group for group in self._outliers[changes] if group.stands_out(self.level)]
        for group in changes.in_order_of_blame(standing_out):
            if covered[group.rows].any() and not changes.stands_out_without(
                group, covered, self._least_drop, self.level
            ):
                cause = max(blamed, key=lambda other: np.isin(group.rows, other.covers).sum())
                yield _Finding(group, EXPLAINED, explained_by=cause)
                continue
            yield (finding := self._tested(changes, group, further))
            if finding.verdict != QUIET or (will_ask and finding.confirmation.wanted):
                blamed.append(group)
                covered[group.covers] = True
            elif finding.confirmation.has_recovered:  # which says nothing of the same people under other conditions
                blamed.append(group)
                covered[group.rows] = True

    def _tested(self, changes: Changes, group: Outlier, further: Further) -> _Finding:
        who = changes.pairing.model, changes.groupings.benchmark, changes.pairing.told
        again = confirm(who, changes.answers[group.rows], further, self._least_drop, self.level)
        if again.repeats is not None:
            remark = None if again.repeats else "asked again, the drop did not hold up, so it is not in the verdict"
            return _Finding(group, REGRESSED if again.repeats else QUIET, remark, again)
        if group.sign_p < stats.ALPHA:
            return _Finding(group, REGRESSED if group.sign_p < self.level else SUSPECT, None, again)
        return _Finding(group, QUIET, _UNSETTLED, again)

    def _with_lost_answers(self, scored: Changes, findings: Sequence[_Finding]) -> pl.DataFrame:
        """Judges tend to fail on the worst answers, so a group whose answers went unscored cannot just pass."""
        if scored.lost < stats.FEWEST_LOST:
            return pl.DataFrame()
        changes = Changes(scored.pairing, scored.groupings, self._chosen, lost_as_worst=True)
        alarms = [each.group.covers for each in findings if each.verdict in (REGRESSED, SUSPECT)]
        named = scored.answers["content"].to_numpy()[np.concatenate([np.empty(0, np.intp), *alarms])]
        covered, suspects = np.isin(changes.answers["content"].to_numpy(), named), []
        outliers = [each for each in changes.outliers(self._least_drop) if each.sign_p < stats.ALPHA]
        for group in changes.in_order_of_blame([each for each in outliers if each.stands_out(self.level)]):
            lost = changes.tallies["lost"][group.place]
            if lost >= stats.FEWEST_LOST and changes.stands_out_without(group, covered, self._least_drop, self.level):
                remark = f"{counted(lost, 'item')} now went unscored or unclear, and count as failed here"
                suspects.append(_Finding(group, SUSPECT, remark))
                covered[group.covers] = True
        return self._rows(changes, outliers, suspects).filter(verdict=SUSPECT)

    def _is_guarded(self, changes: Changes) -> pl.Series:
        """For each group, whether its collapse would be seen. After a sample, that is once all its items are asked."""
        tallies = changes.tallies
        if planned := self._planned.get(changes):
            key, sizes = ["condition", "metric", "group_id"], ["items", "base", "room"]
            tallies = tallies.rename({"room": "asked_room"}).drop("items", "base")
            tallies = tallies.join(planned.tallies.select(*key, *sizes), key, how="left", maintain_order="left")
            tallies = tallies.with_columns(pl.col(sizes).fill_null(0))
            tallies = tallies.with_columns(pl.col("everyones_room") + pl.col("room") - pl.col("asked_room"))
        own, everyones, worse, everyones_worse = (
            tallies[name].cast(pl.Float64).to_numpy() for name in ("room", "everyones_room", "worse", "everyones_worse")
        )
        is_seen = pl.Series(stats.shows_a_collapse(own, everyones, everyones_worse - worse, self.level))
        return is_seen & (tallies["items"] >= stats.FEWEST_ITEMS) & (tallies["base"] > self._least_drop)

    def _rows(self, changes: Changes, outliers: Sequence[Outlier], findings: Sequence[_Finding]) -> pl.DataFrame:
        tallies, schema = changes.tallies, pl.Schema(arrow_schema(GROUP_CHANGES))
        tests: dict[int, dict[str, Any]] = {
            group.place: {"place": group.place, "churn_p": group.churn.p_value, "sign_p": group.sign_p}
            for group in outliers
        }
        for finding in findings:
            rows = finding.group.rows
            example = changes.answers.row(int(rows[np.argmax(changes.base[rows] - changes.new[rows])]), named=True)
            tests[finding.group.place] |= {
                "verdict": finding.verdict,
                "remark": finding.remark,
                "asked_again": finding.confirmation.asked,
                "noise_p": finding.confirmation.p_value,
                "explained_by": finding.explained_by and tallies["group_id"][finding.explained_by.place],
                "base_item_id": example["base_item_id"],
                "item_id": example["item_id"],
                "item_condition": example["condition"],
            }
        lacking = {name: kind for name, kind in schema.items() if name not in tallies.columns}
        is_guarded = self._is_guarded(changes)
        tested = tallies.with_row_index("place").join(
            pl.from_dicts(list(tests.values()), {"place": pl.UInt32, **lacking}),
            "place",
            how="left",
            maintain_order="left",
        )
        return tested.with_columns(
            *map(changes.merits.in_units, ["base", "new"]),
            *changes.merits.scale,
            pl.col("asked_again").fill_null(0),
            pl.col("verdict").fill_null(pl.when(is_guarded).then(pl.lit(QUIET)).otherwise(pl.lit(UNGUARDED))),
            other_conditions=(pl.col("explained_by") == pl.col("group_id")).sum().over("group_id", "metric"),
            model=pl.lit(changes.pairing.model),
            base_model=pl.lit(changes.pairing.base_model),
            told=pl.lit(changes.pairing.told),
            base_told=pl.lit(changes.pairing.base_told),
            level=pl.lit(self.level),
            fall=pl.col("base") - pl.col("new"),
        ).select(*(pl.col(name).cast(kind) for name, kind in schema.items()), "fall")
