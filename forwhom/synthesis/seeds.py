"""The first step of a recipe: choosing, in SQL and without a model, the rows that it starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from forwhom.core.text import digest
from forwhom.lake.datasets import FunnelStep
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.lake.view_definitions import literal
from forwhom.lake.views import Views
from forwhom.synthesis.funnel import step


@dataclass
class SeedSelector:
    lake: Lake
    options: Any
    limit: int | None
    seed: int
    name: str = ""  # of the dataset that is being made
    funnel: list[FunnelStep] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._views = Views(self.lake, {})

    def rows(self, select: str) -> list[Row]:
        return self._views.query(select, lambda result: list(result.to_arrow_table().to_pylist()))

    def limited(self, stage: str, rows: list[Row]) -> list[Row]:
        kept = sorted(rows, key=lambda row: digest(self.seed, row))[: self.limit] if self.limit else rows
        self.funnel.append(step(stage, len(rows), len(kept), {"over --limit": len(rows) - len(kept)}))
        return kept

    def narrowed(self, stage: str, select: str, left_out: Mapping[str, str], *, evenly_by: str = "0") -> list[Row]:
        """The rows to which no condition in `left_out` applies, in a seeded order, up to the limit.

        Each row that goes is counted under the first reason that holds for it.
        """
        reason = "CASE " + " ".join(f"WHEN {test} THEN {literal(why)}" for why, test in left_out.items()) + " END"
        marked = f"SELECT *, {reason} AS reason FROM ({select})"
        counts = {
            row["reason"]: row["n"] for row in self.rows(f"SELECT reason, count(*) AS n FROM ({marked}) GROUP BY 1")
        }
        shuffled = f"md5(id || {self.seed})"
        ids = f"""SELECT id, row_number() OVER (PARTITION BY {evenly_by} ORDER BY {shuffled}) AS turn
                  FROM ({marked}) WHERE reason IS NULL ORDER BY turn, {shuffled} LIMIT {self.limit or "NULL"}"""
        kept = self.rows(f"SELECT * EXCLUDE (turn) FROM ({select}) JOIN ({ids}) USING (id) ORDER BY turn, {shuffled}")
        dropped = {why: counts.get(why, 0) for why in left_out} | {"over --limit": counts.get(None, 0) - len(kept)}
        self.funnel.append(step(stage, sum(counts.values()), len(kept), dropped))
        return kept
