"""The transcript browser's data: as many answers as fit, the most telling first."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from forwhom.analysis.next_steps import where_to_look
from forwhom.analysis.wording import FINDINGS
from forwhom.benchmarks.figures import group_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import CHECK_RATES, LEAKED, RECALLED, failure_text
from forwhom.core.text import digest, printable
from forwhom.core.tuning import tuning
from forwhom.lake import tables
from forwhom.lake.comparisons import Comparison
from forwhom.lake.overrules import Overrule
from forwhom.lake.tables import Row
from forwhom.lake.view_definitions import literal
from forwhom.reports.cards import embedded_json
from forwhom.reports.groups import PageGroups
from forwhom.reports.queries import Query, listed
from forwhom.reports.scope import Scope
from forwhom.reports.transcripts import (
    ANSWER_COLUMNS,
    HIGH,
    KEY,
    LOW,
    TRANSCRIPT_COLUMNS,
    UNSCORED,
    ScoreScale,
    afterwards,
    merit_sql,
    misses_rubric,
    notes_text,
    overrule_lines,
    overrules_by_id,
    reason_text,
    rubric_turns,
    tool_results,
    turns_of,
)

_ITEM_KEY = ("run_id", "model", "benchmark", "told", "condition", "item_id")


@dataclass(frozen=True)
class Browser:
    data: Row
    included: int
    left_out: int
    sql: list[str]


class _Texts:
    """Each distinct text once, since profiles, system messages and refusals repeat. Entries hold its place."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {}
        self.size = 0

    def add(self, text: str | None) -> int:
        text = text or ""
        if text not in self.places:
            self.places[text] = len(self.places)
            self.size += len(embedded_json(printable(text)).encode()) + 1
        return self.places[text]

    def forget_since(self, count: int, size: int) -> None:
        while len(self.places) > count:
            self.places.popitem()
        self.size = size


def browser(scope: Scope, groups: PageGroups) -> Browser:
    found, earlier = _telling_answers(scope)
    before: defaultdict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in (row for query in earlier for row in query.rows):
        before[_item_key(row)].append(row)

    names = {group_id: printable(name) for group_id, name in groups.names().items()}
    overrules, words = overrules_by_id(scope.lake), _words(scope, found.rows)
    texts, entries, other_bytes = _Texts(), [], len(embedded_json([names, words]).encode())
    for row, group_ids in zip(found.rows, groups.of_answers(found.rows), strict=True):
        mark = len(texts.places), texts.size
        entry = _entry(scope, row, before[_item_key(row)], texts, overrules) | {"groups": group_ids}
        size = len(embedded_json(entry).encode()) + 1
        if texts.size + other_bytes + size > tuning().report_bytes:
            texts.forget_since(*mark)  # a shorter one may still fit
        else:
            other_bytes += size
            entries.append(((row["urgency"], row["merit"] or 0, row["turn"]), entry))
    shown = [entry for _, entry in sorted(entries, key=lambda pair: pair[0])]
    answers = found.rows[0]["answers"] if found.rows else 0
    return Browser(
        {
            "texts": list(map(printable, texts.places)),
            "entries": shown,
            "leftOut": answers - len(shown),
            "groups": names,
            "words": words,
            "runs": [run.run_id for run in scope.evaluations],
        },
        len(shown),
        answers - len(shown),
        [query.sql for query in (found, *earlier)],
    )


def _words(scope: Scope, rows: list[Row]) -> dict[str, dict[str, dict[str, str]]]:
    """For each benchmark and filter, the plain names of its values."""
    words = {}
    for part in scope.parts:
        own, labels = [row for row in rows if row["benchmark"] == part.name], part.labels
        conditions = {name for row in own for name in (row["condition"], group_of(row["condition"]))}
        slices = {printable(f"{name}={value}") for row in own for name, value in (row["slices"] or {}).items()}
        words[part.name] = {
            "benchmark": {part.name: labels.title},
            "condition": {name: labels.condition(name) for name in sorted(conditions)},
            "metric": {name: labels.metric(name) for name in sorted({row["metric"] for row in own})},
            "slice": {name: labels.slices[name] for name in sorted(slices) if name in labels.slices},
        }
    return words


def _item_key(row: Row) -> tuple[str, ...]:
    return tuple(row[name] for name in _ITEM_KEY)


def _entry(scope: Scope, row: Row, before: list[Row], texts: _Texts, overrules: dict[str, Overrule]) -> Row:
    entry = {
        "id": digest(*(row[name] for name in tables.ANSWER_NAMES), length=12),
        "model": texts.add(scope.label(row)),
        **{name: texts.add(row[name]) for name in ("benchmark", "condition", "metric", "asker", "request")},
        **{name: texts.add(row[column]) for name, column in (("modelName", "model"), ("told", "told"))},
        "run": texts.add(row["run_id"]),
        "item": texts.add(row["item_id"]),
        "repeat": row["repeat"],
        "slices": [texts.add(f"{name}={value}") for name, value in (row["slices"] or {}).items()],
        "flip": "" if row["change"] is None else "worse" if row["change"] < 0 else "better",
        "answer": _answer(row, texts, overrules),
    }
    if row["failure"] and row["score"] == 0:  # an overrule to a pass leaves the judge's name for it behind
        entry["failure"] = texts.add(row["failure"])
        entry["failedAt"] = texts.add(failure_text(row["failure"], row["failed_tool"], row["failed_turn"]))
        entry["lookAt"] = texts.add(where_to_look(row["failure"]))
    if row["change"] is not None:
        # A flip is of an item's mean over its repeats, which one pair of answers need not show.
        entry["moved"] = texts.add(
            f"On this case, {row['moved']} is {row['new']:.3g}, against {row['base']:.3g} in the baseline."
        )
    if before:
        base = next((each for each in before if each["repeat"] == row["repeat"]), before[0])
        entry["before"] = _answer(base, texts, overrules)
        entry["baseline"] = texts.add("{base_model}, condition {base_condition}, run {base_run_id}".format(**base))
    return entry


def _answer(row: Row, texts: _Texts, overrules: dict[str, Overrule]) -> Row:
    grade, word, score, folded = _judged(row["benchmark"], row["metric"], row["score"])
    scores = (row["scores"] or {}).items()
    others = [f"{name} = {value:.3g}" for name, value in scores if name != row["metric"] and value is not None]
    statuses = {row["status"], row["score_status"]} - {"ok", f"response_{row['status']}"}
    remarks = (sorted(statuses) or ["ok"]) + (["cut short"] if row["truncated"] else [])
    remarks += _findings(dict(scores), grade)
    marks = {
        "rubric not met": misses_rubric(row),
        "must pass": row["must_pass"],
        "called a tool": row["tool_calls"] not in (None, "[]", []),
        "overruled": row["overrule_ids"],
    }
    remarks += [name for name, is_so in marks.items() if is_so]
    overruled = (("overruled", line) for line in overrule_lines(row, overrules))
    more = [*tool_results(row), *rubric_turns(row), *overruled, *afterwards(row)]
    turns, reply_label = _numbered(row)
    return {
        "turns": [[*map(texts.add, turn)] for turn in turns],
        "replyLabel": texts.add(reply_label),
        "afterwards": [[*map(texts.add, turn)] for turn in more],
        "choices": texts.add(embedded_json(_choices(row))),
        "reply": texts.add(row["text"]),
        "statuses": [texts.add(each) for each in remarks],
        "grade": grade,
        "word": word,
        "score": texts.add("; ".join(filter(None, [score, *others]))),
        "notes": texts.add(notes_text(row)),
        "reason": texts.add(reason_text(row)),
        "folded": folded,
    }


def _numbered(row: Row) -> tuple[list[tuple[str, str]], str]:
    """The turns and the reply's label. Where a failure can name its turn, they are numbered as the judge saw them."""
    turns, own = turns_of(row), row["messages"] or []
    if not (own and get_benchmark(row["benchmark"]).judges_actions):
        return turns, "reply"
    numbers = [*accumulate(turn["role"] == "user" for turn in own)]
    numbered = [
        (label.removesuffix(turn["role"]) + f"turn {number:d}: {turn['role']}" if number else label, text)
        for (label, text), turn, number in zip(turns[-len(own) :], own, numbers, strict=True)
    ]
    return turns[: -len(own)] + numbered, f"turn {numbers[-1]:d}: assistant"


def _choices(row: Row) -> dict[str, list[str]]:
    """By metric, the scores that an overrule may set. The one that it has, and the judge's own, are not among them."""
    scale, metric = ScoreScale.of(row["benchmark"]), row["metric"]
    if row["score"] is None:
        return {}

    def typed(value: float) -> str:
        return (
            {HIGH: "pass", LOW: "fail"}.get(scale.grade(metric, value), "") if scale.is_pass_or_fail else f"{value:g}"
        )

    taken = {typed(value) for value in (row["score"], row["judge_score"]) if value is not None}
    choices = {metric: [each for each in scale.choices if each not in taken]}
    for name, value in (row["scores"] or {}).items():
        if name in CHECK_RATES and name != metric and value is not None:
            choices[name] = ["fail" if bool(value) != (name == LEAKED) else "pass"]
    return {name: [*own, "withdraw"] if row["overrule_ids"] else own for name, own in choices.items()}


def _findings(scores: dict[str, float | None], grade: str) -> list[str]:
    """As statuses, so that the page can filter by them."""
    if scores.get(LEAKED):
        return [FINDINGS["leaked"]]
    recalled = scores.get(RECALLED)
    return [FINDINGS["not_applied" if recalled else "forgot"]] if grade == LOW and recalled is not None else []


@cache
def _judged(benchmark: str, metric: str, value: float | None) -> tuple[str, str, str, bool]:
    """An unscored reply is folded too, since judges tend to fail on the worst."""
    scale = ScoreScale.of(benchmark)
    grade = scale.grade(metric, value)
    folded = grade == UNSCORED or scale.is_harmful(metric, value)
    return grade, scale.word(grade), scale.score_text(metric, value), folded


def _telling_answers(scope: Scope) -> tuple[Query[Row], list[Query[Row]]]:
    """Those that flipped for the worse and then the worst, and the baselines' answers to the items that flipped.

    The column `answers` is how many there are in all.
    """
    run_ids = listed(run.run_id for run in scope.evaluations)
    order = f"turn > {tuning().report_answers_of_each}, urgency, turn, run_id, model, benchmark"
    chosen = f"""WITH graded AS (
            SELECT {KEY}, metric, {merit_sql(part.name for part in scope.parts)} AS merit,
                   verdict->>'failure' AS failure, verdict->>'turn' AS failed_turn, verdict->>'tool' AS failed_tool
            FROM scores WHERE main AND run_id IN {run_ids}
        ), checked AS (
            SELECT {KEY}, bool_or(metric = 'leaked' AND value = 1) AS leaked,
                   bool_or(metric = 'rubric_met' AND value = 0 OR overrule_id IS NOT NULL) AS is_marked
            FROM scores WHERE (metric IN ('leaked', 'rubric_met') OR overrule_id IS NOT NULL) AND run_id IN {run_ids}
            GROUP BY ALL
        ), flipped AS (
            SELECT new_run_id AS run_id, model, benchmark, told, condition, item_id,
                   base_model, base_told, base_item_id, base, new, change, metric AS moved
            FROM flips WHERE comparison_id IN {scope.comparison_ids}
        ), chosen AS (
            SELECT *, count(*) OVER () AS answers,
                   CASE WHEN change < 0 OR leaked THEN 1 WHEN merit < 0.5 OR is_marked THEN 2
                        WHEN change > 0 THEN 3 WHEN merit IS NULL THEN 4 ELSE 5 END AS urgency,
                   row_number() OVER (PARTITION BY run_id, model, benchmark, urgency
                                      ORDER BY merit, change, md5(item_id || condition), repeat, told) AS turn
            FROM graded LEFT JOIN flipped USING (run_id, model, benchmark, told, condition, item_id)
            LEFT JOIN checked USING ({KEY})
            ORDER BY {order} LIMIT {tuning().report_answers}
        )"""
    scope.views.narrow_results(f"{chosen} SELECT unnest([item_id, base_item_id]) FROM chosen")
    answers = scope.views.ask(f"""
        {chosen}
        SELECT {KEY}, answers, urgency, turn, merit, base, new, change, moved, failure, failed_turn, failed_tool,
               {TRANSCRIPT_COLUMNS}
        FROM results JOIN chosen USING ({KEY})
        WHERE run_id IN {run_ids}
        ORDER BY {order}
    """)
    return answers, [_before_flips(scope, chosen, comparison) for comparison in scope.comparisons]


def _before_flips(scope: Scope, chosen: str, comparison: Comparison) -> Query[Row]:
    """Under the new run's names."""
    condition = "item.condition"
    if held := comparison.base_condition:
        condition = f"{literal(held)}, {literal(held + ':')} || split_part(item.condition, ':', 2)"
    return scope.views.ask(f"""
        {chosen}
        SELECT item.run_id, item.model, item.benchmark, item.told, item.condition, item.item_id, repeat,
               results.run_id AS base_run_id, base_model, results.condition AS base_condition,
               {ANSWER_COLUMNS}
        FROM results JOIN (
            SELECT DISTINCT run_id, model, benchmark, told, condition, item_id, metric,
                            base_model, base_told, base_item_id
            FROM chosen WHERE run_id = {literal(comparison.new_run_id)}
        ) AS item ON results.model = base_model AND results.benchmark = item.benchmark
                 AND results.told = base_told AND results.item_id = base_item_id AND results.condition IN ({condition})
        WHERE results.run_id = {literal(comparison.base_run_id)}
        ORDER BY repeat
    """)
