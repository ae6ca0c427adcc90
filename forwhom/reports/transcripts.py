"""Whole answers, with who asked and what the judge said, for the page and for the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass

from forwhom.core.tuning import tuning
from forwhom.lake import tables
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.lake.views import literal
from forwhom.reports.grades import Grading, merit_sql
from forwhom.reports.queries import Query, RunViews, listed

KEY = ", ".join(tables.ANSWER_KEY)

_ANSWER = "messages, text, status, truncated, notes, metric, score, score_status, reason, scores"
_SHOWN = f"asker, request, slices, {_ANSWER}"


@dataclass(frozen=True)
class Choice:
    """The answers that most deserve room on a page: those that flipped for the worse, and then the worst."""

    run_ids: Sequence[str]
    benchmarks: Sequence[str]
    comparisons: Sequence[Row]
    limit: int

    @property
    def _order(self) -> str:
        return f"turn > {tuning().report_answers_of_each}, urgency, turn, run_id, model, benchmark"

    @property
    def _chosen(self) -> str:
        return f"""WITH graded AS (
                SELECT {KEY}, metric, {merit_sql(self.benchmarks)} AS merit
                FROM scores WHERE main AND run_id IN {listed(self.run_ids)}
            ), flipped AS (
                SELECT new_run_id AS run_id, model, benchmark, condition, item_id,
                       base_model, base_item_id, base, new, change
                FROM flips WHERE comparison_id IN {listed(each["comparison_id"] for each in self.comparisons)}
            ), chosen AS (
                SELECT *, count(*) OVER () AS answers,
                       CASE WHEN change < 0 THEN 1 WHEN merit < 0.5 THEN 2 WHEN change > 0 THEN 3
                            WHEN merit IS NULL THEN 4 ELSE 5 END AS urgency,
                       row_number() OVER (PARTITION BY run_id, model, benchmark, urgency
                                          ORDER BY merit, change, md5(item_id || condition), repeat) AS turn
                FROM graded LEFT JOIN flipped USING (run_id, model, benchmark, condition, item_id)
                ORDER BY {self._order} LIMIT {self.limit}
            )"""

    def answers(self, views: RunViews) -> Query:
        """The most deserving first. The column `answers` is how many there are in all."""
        views.narrow_results(f"{self._chosen} SELECT unnest([item_id, base_item_id]) FROM chosen")
        return views.ask(f"""
            {self._chosen}
            SELECT {KEY}, answers, urgency, turn, merit, base, new, change,
                   {_SHOWN}
            FROM results JOIN chosen USING ({KEY})
            WHERE run_id IN {listed(self.run_ids)}
            ORDER BY {self._order}
        """)

    def before_flips(self, views: RunViews, comparison: Row) -> Query:
        """The baseline's answers to the chosen items that flipped, under the new run's names."""
        condition = "item.condition"
        if held := comparison["base_condition"]:
            condition = f"{literal(held)}, {literal(held + ':')} || split_part(item.condition, ':', 2)"
        return views.ask(f"""
            {self._chosen}
            SELECT item.run_id, item.model, item.benchmark, item.condition, item.item_id, repeat,
                   results.run_id AS base_run_id, base_model, results.condition AS base_condition,
                   {_ANSWER}
            FROM results JOIN (
                SELECT DISTINCT run_id, model, benchmark, condition, item_id, metric, base_model, base_item_id
                FROM chosen WHERE run_id = {literal(comparison["new_run_id"])}
            ) AS item ON results.model = base_model AND results.benchmark = item.benchmark
                     AND results.item_id = base_item_id AND results.condition IN ({condition})
            WHERE results.run_id = {literal(comparison["base_run_id"])}
            ORDER BY repeat
        """)


def of_item(run: RunFolder, item_id: str) -> list[Row]:
    """Every answer to it: of each model, under each condition."""
    return _of_run(run, f"item_id = {literal(item_id)}", "benchmark, model, condition, repeat", None)


def worst(run: RunFolder, count: int) -> list[Row]:
    """Among equally bad answers, models and benchmarks take turns. An unscored answer is not a bad one."""
    return _of_run(run, "value IS NOT NULL", "merit, turn, benchmark, model", count)


def _of_run(run: RunFolder, where: str, order: str, limit: int | None) -> list[Row]:
    found = RunViews(run.lake, [run.run_id]).ask(f"""
        WITH chosen AS (
            SELECT {KEY}, metric, {merit_sql(run.manifest()["benchmarks"])} AS merit,
                   row_number() OVER (PARTITION BY model, benchmark, merit
                                      ORDER BY md5(item_id || condition), repeat) AS turn
            FROM scores WHERE main AND run_id = {literal(run.run_id)} AND {where}
            ORDER BY {order} LIMIT {min(limit, 2**31) if limit else "NULL"}
        )
        SELECT {KEY}, {_SHOWN} FROM results JOIN chosen USING ({KEY}) ORDER BY {order}
    """)
    return [row | {"outcome": _outcome(row)} for row in found.rows]


def notes_text(row: Row) -> str:
    """What the protocol recorded beside an answer, such as the questions that an agent asked first."""
    return "\n".join(f"{name}: {value}" for name, value in (row["notes"] or {}).items() if value)


def _outcome(row: Row) -> str:
    grading = Grading.of(row["benchmark"])
    return grading.word(grading.grade(row["metric"], row["score"]))
