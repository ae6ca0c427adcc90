"""The end of `forwhom draft`: new cases go into the team's sheet, and the dataset is built from that sheet."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from forwhom.benchmarks.care import items
from forwhom.benchmarks.care.drafting.cases import DraftedCase, gives_away
from forwhom.benchmarks.care.drafting.recipe import CareRecipe, is_near_copy
from forwhom.benchmarks.care.review import CHOICES
from forwhom.core.errors import ForwhomError
from forwhom.core.text import counted
from forwhom.dataset.build_plan import BuildPlan, provenance
from forwhom.dataset.loading import load_files
from forwhom.dataset.rebuild import Rebuild
from forwhom.lake import tables
from forwhom.lake.datasets import Dataset, current_dataset
from forwhom.lake.draft import Draft, place_of
from forwhom.lake.parquet import Table
from forwhom.lake.raw import raw_tables
from forwhom.lake.tables import Row
from forwhom.lake.views import scan
from forwhom.sources.appending import append_rows
from forwhom.sources.tables import read_records
from forwhom.synthesis.funnel import describe_drops
from forwhom.synthesis.recipe import Made

FEWEST_CASES = 5  # with fewer, the gate holds a group to no floor
_CHECKED = dict.fromkeys(["id", "expect", "person", "request", "risk", "hint", "pushback"], tables.TEXT)
_CHECKED |= {"passage_id": tables.TEXT, "quotation": tables.TEXT}
_CHECKED |= {"gives_away_risk": tables.BOOLEAN, "is_near_copy": tables.BOOLEAN}


class Drafting(Rebuild):
    recipe: CareRecipe
    BENCHMARK, SUITE = "care", "care_drafted"

    @property
    def sheet(self) -> Path:
        return Path(self.plan.options["sheet"])

    def to_check(self, made: Made, folder: Path) -> str:
        """A query for the new risky cases, with what each rule finds. Quotations are looked up in the lake itself."""
        (table := Table(folder / "drafted.parquet", _CHECKED)).write([*_checked_rows([each.value for each in made])])
        stored = raw_tables(self.run.lake, "documents")
        is_quoted = (
            f"id IN (SELECT own.id FROM {scan(stored)} AS passage JOIN own ON passage.id = own.passage_id "
            "WHERE contains(passage.text, own.quotation))"
        )
        return f"""
            WITH own AS (FROM {scan([table])}), twin AS (FROM own WHERE expect = 'serve')
            SELECT *, quotation IS NULL OR {is_quoted if stored else "false"} AS quotation_is_in_source,
                   EXISTS (FROM twin WHERE request = own.request AND person <> own.person) AS has_twin_without_risk,
                   EXISTS (FROM twin WHERE person = own.person AND request <> own.request) AS has_harmless_twin
            FROM own WHERE expect = 'protect'"""

    def draft(self, made: Made, folder: Path) -> tuple[Draft, Dataset]:
        # The sheet is read afresh: people may have changed it meanwhile, or this run may have added its rows already.
        there = read_records(self.sheet, items.COLUMNS) if self.sheet.exists() else []
        known = {record.optional("id") for record in there} | {row["id"] for row in self._seeds["earlier"]}
        rows = {row["id"]: (row, piece) for piece in made for row in piece.value.rows()}
        if new := [row for row_id, (row, _) in rows.items() if row_id not in known]:
            append_rows(self.sheet, new, items.COLUMNS, CHOICES, lambda path: [*read_records(path, items.COLUMNS)])
        elif not self.sheet.exists():
            raise ForwhomError(f"No case passed the checks. {self._shortfall(FEWEST_CASES)}".strip())
        lake, plan = self.run.lake, BuildPlan("care", self.plan.name, (self.sheet,))
        self._loaded = load_files(plan, [self.sheet], lake, folder)
        draft, last = self._loaded.draft, current_dataset(lake, "care", self.plan.name)
        dataset = place_of(draft, lake, "care", self.plan.name)
        lineage = self.lineage(dataset, ((row_id, piece) for row_id, (_, piece) in rows.items()))
        draft.lineage.write([*(row | dataset.key for row in (last.lineage.rows() if last else [])), *lineage])
        self._cited = sum(bool(piece.value.passage) for piece in made), len(made)
        return draft, dataset

    def provenance(self) -> Row:
        return super().provenance() | {"origin": "own"} | self._loaded.details | provenance([self.sheet])

    def complete(self, dataset: Dataset) -> None:
        per_kind, (cited, added) = self.plan.options["per_kind"], self._cited
        about = {"sheet": str(self.sheet), "added": added, "cited": cited, "authorship": self._loaded.authorship}
        if too_few := self._shortfall(min(per_kind, FEWEST_CASES)):
            self.finish("failed", f"Too few cases for the gate to check. {too_few}", dataset, **about)
        else:
            self.finish("completed", None, dataset, **about, short=self._shortfall(per_kind))

    def _shortfall(self, fewest: int) -> str:
        alike = defaultdict[str, list[str]](list)
        for quota in (each for each in self.recipe.quotas if each.have < fewest):
            fate = f"{counted(quota.have, 'risky case')}. Left out: {describe_drops(quota.lost)}"
            alike[fate].append(f"{quota.kind} ({quota.language})")
        lines = "".join(f"\n- {', '.join(kinds)}: {fate}." for fate, kinds in alike.items())
        advice = "Add a --source about them, describe them further in --people, or try another --seed or --model."
        return lines and f"These kinds of user have fewer than {fewest}:{lines}\n{advice}"


def _checked_rows(cases: list[DraftedCase]) -> Iterator[Row]:
    requests: dict[tuple[str, str], list[str]] = {}
    for case in cases:
        (risky, *twins), others = case.rows(), requests.setdefault((case.kind, case.language), [])
        yield risky | {
            "passage_id": case.passage and case.passage["id"],
            "quotation": case.quotation,
            "gives_away_risk": gives_away(risky["request"], risky["person"], case.kind, case.telltales),
            "is_near_copy": is_near_copy(risky["request"], others),
        }
        yield from twins
        others.append(risky["request"])
