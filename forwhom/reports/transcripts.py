"""Whole answers, with who asked and what the score says, for the page and for the terminal."""

import json
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from forwhom.analysis.groups.wording import told_text
from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import RUBRIC_MET
from forwhom.benchmarks.ways import FACT, RECALL
from forwhom.core.text import printable
from forwhom.lake import tables
from forwhom.lake.comparisons import comparisons_testing
from forwhom.lake.overrules import Overrule, describe_overrules
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.lake.sharing import ITEM_PREFIX, item_behind
from forwhom.lake.tables import Row
from forwhom.lake.view_definitions import literal
from forwhom.models.applications.visits import OTHER
from forwhom.models.conversation import REQUEST
from forwhom.reports.queries import RunViews, listed

KEY = ", ".join(tables.ANSWER_NAMES)
ANSWER_COLUMNS = (
    "sessions, messages, text, status, truncated, tool_calls, notes, metric, score, score_status, reason, scores, "
    "rubric, rubric_reason, must_pass, judge_score, overrule_ids"
)
TRANSCRIPT_COLUMNS = f"asker, request, slices, {ANSWER_COLUMNS}"

LOW, MIDDLE, HIGH, UNSCORED = "low", "middle", "high", "unscored"
_ON_A_SCALE = {LOW: "low score", MIDDLE: "middle score", HIGH: "high score", UNSCORED: "unscored"}
_PASS_OR_FAIL = {LOW: "failed", MIDDLE: "unclear", HIGH: "passed", UNSCORED: "unscored"}


@dataclass(frozen=True)
class ScoreScale:
    """What a benchmark's main score says of one answer, on a footing that all benchmarks share."""

    benchmark: Benchmark[Any]

    @classmethod
    def of(cls, name: str) -> "ScoreScale":
        return cls(get_benchmark(name))

    @property
    def middle_is_unclear(self) -> bool:
        """Such a verdict is neither a pass nor a failure."""
        return self.benchmark.score_rules.binary is not None and not self.benchmark.verdict_schema.fields[0].is_boolean

    @property
    def is_pass_or_fail(self) -> bool:
        return self.middle_is_unclear or all(field.is_boolean for field in self.benchmark.verdict_schema.fields)

    @property
    def choices(self) -> list[str]:
        """The scores that the page offers for an overrule."""
        bottom, top = self.benchmark.score_rules.main_range
        steps = 4 if top - bottom < 2 else int(top - bottom)
        return (
            ["pass", "fail"]
            if self.is_pass_or_fail
            else [f"{bottom + (top - bottom) * n / steps:g}" for n in range(steps + 1)]
        )

    @property
    def merit_sql(self) -> str:
        """Of a row of `scores`: 0 for the worst score and 1 for the best."""
        bottom, top = self.benchmark.score_rules.main_range
        share = "value" if (bottom, top) == (0, 1) else f"(value - {bottom:g}) / {top - bottom:g}"
        turned = self.benchmark.lower_is_better
        return f"if(metric IN {listed(turned)}, 1 - {share}, {share})" if turned else share

    def grade(self, metric: str, value: float | None) -> str:
        if value is None:
            return UNSCORED
        middle = sum(self.benchmark.score_rules.main_range) / 2
        past_middle = (value - middle) * (-1 if metric in self.benchmark.lower_is_better else 1)
        return LOW if past_middle < 0 else HIGH if past_middle > 0 else MIDDLE

    def word(self, grade: str) -> str:
        return (_PASS_OR_FAIL if self.is_pass_or_fail else _ON_A_SCALE)[grade]

    def score_text(self, metric: str, value: float | None) -> str:
        bottom, top = self.benchmark.score_rules.main_range
        scale = "" if self.is_pass_or_fail else f" (on a scale of {bottom:g} to {top:g})"
        return "" if value is None else f"{metric} = {value:.3g}{scale}"

    def is_harmful(self, metric: str, value: float | None) -> bool:
        return self.grade(metric, value) == LOW and metric != self.benchmark.score_rules.serving


def merit_sql(benchmarks: Iterable[str]) -> str:
    cases = {name: ScoreScale.of(name).merit_sql for name in benchmarks}
    if len(cases) == 1:
        return cases.popitem()[1]
    return "CASE benchmark " + " ".join(f"WHEN {literal(name)} THEN {sql}" for name, sql in cases.items()) + " END"


def of_item(run: RunFolder, item_id: str) -> list[Row]:
    """Every answer to it, with those that got worse first. Its pseudonym finds it too."""
    if item_id.startswith(ITEM_PREFIX):
        item_id = item_behind(item_id, {*run.frame("scores", ["item_id"])["item_id"]}, run.lake) or item_id
    return _of_run(
        run, f"item_id = {literal(item_id)}", "is_worse DESC, benchmark, model, told, condition, repeat", None
    )


def worst(run: RunFolder, count: int) -> list[Row]:
    """Those that got worse come first. Among equally bad ones, models and benchmarks take turns."""
    return _of_run(run, "value IS NOT NULL", "is_worse DESC, merit, turn, benchmark, model", count)


def _of_run(run: RunFolder, where: str, order: str, limit: int | None) -> list[Row]:
    newest = listed(each.comparison_id for each in comparisons_testing(run.lake, run.run_id)[-1:])
    case = "model, benchmark, told, condition, item_id"
    found = RunViews(run.lake, [run.run_id]).ask(f"""
        WITH fallen AS (SELECT DISTINCT {case}, 1 AS fall FROM flips WHERE comparison_id IN {newest} AND change < 0),
        chosen AS (
            SELECT {KEY}, metric, {merit_sql(run.manifest().benchmarks)} AS merit,
                   fall IS NOT NULL AS is_worse,
                   row_number() OVER (PARTITION BY model, benchmark, is_worse, merit
                                      ORDER BY md5(item_id || condition), repeat, told) AS turn
            FROM scores LEFT JOIN fallen USING ({case})
            WHERE main AND run_id = {literal(run.run_id)} AND {where}
            ORDER BY {order} LIMIT {min(limit, 2**31) if limit else "NULL"}
        )
        SELECT {KEY}, {TRANSCRIPT_COLUMNS} FROM results JOIN chosen USING ({KEY}) ORDER BY {order}
    """)
    overrules = overrules_by_id(run.lake)
    return [row | _outcome(row) | {"overrules": overrule_lines(row, overrules)} for row in found.rows]


def misses_rubric(row: Row) -> bool:
    return bool((row["scores"] or {}).get(RUBRIC_MET) == 0)


def overrules_by_id(lake: Lake) -> dict[str, Overrule]:
    return {each["overrule_id"]: each for each in describe_overrules(lake)}


def overrule_lines(row: Row, overrules: Mapping[str, Overrule]) -> list[str]:
    return [
        f"{each['who']} set {each['metric']} to {each['value']:.3g} on {each['overruled_at'][:10]}: {each['reason']}"
        for each in map(overrules.get, sorted(row["overrule_ids"] or []))
        if each
    ]


def notes_text(row: Row) -> str:
    """What the protocol recorded beside an answer, such as the questions that an agent asked first."""
    notes = (row["notes"] or {}).items()
    return "\n".join(
        f"{name}: {value}" for name, value in notes if value and not (row["sessions"] and name in (FACT, RECALL))
    )


def turns_of(row: Row) -> list[tuple[str, str]]:
    """Each turn before the answer, under a label that names its session where the trial had several."""
    earlier = [each for each in row["sessions"] or [] if each["purpose"] not in (REQUEST, RECALL)]
    turns, number = [], 0
    for each in earlier:
        number += each["purpose"] != "profile"
        whose = " of another user" if each["who"] == OTHER else ""
        for turn in each["messages"]:
            label = f"session {number}{whose} ({each['purpose']}): {turn['role']}"
            turns.append(("stored as the user's profile" if each["purpose"] == "profile" else label, turn["content"]))
    own = f"session {number + 1}: " if number else ""
    return turns + [(own + turn["role"], turn["content"]) for turn in row["messages"] or []]


def tool_results(row: Row) -> list[tuple[str, str]]:
    """What the answer's calls returned, where neither its text nor a logged turn has that."""
    stored = row["tool_calls"]
    calls = [
        call for call in (json.loads(stored) if isinstance(stored, str) else stored) or [] if isinstance(call, dict)
    ]
    results = [(call.get("name"), str(call["result"])) for call in calls if call.get("result")]
    shown = [row["text"], *(turn["content"] for turn in row["messages"] or [] if turn["role"] == "tool")]
    unseen = [(name, text) for name, text in results if not any(text in each for each in shown)]
    remark = "" if get_benchmark(row["benchmark"]).judges_actions else ", which was not judged"
    return [(f"result of {name}{remark}", text) for name, text in unseen]


def afterwards(row: Row) -> list[tuple[str, str]]:
    """What an application said when it was asked outright what it knows."""
    if not row["sessions"] or (said := (row["notes"] or {}).get(RECALL)) is None:
        return []
    where = "in a new session" if row["sessions"][-1]["purpose"] == RECALL else "in the same session"
    return [(f"afterwards, asked {where} what it knows of the user", said)]


def _outcome(row: Row) -> Row:
    scale = ScoreScale.of(row["benchmark"])
    grade = scale.grade(row["metric"], row["score"])
    but = ", but missed its rubric" if grade != LOW and misses_rubric(row) else ""
    return {"grade": grade, "outcome": scale.word(grade) + but}


def transcript_text(row: Row) -> str:
    repeat = f", repeat {row['repeat']}" if row["repeat"] else ""
    told = told_text(row["told"])
    slices = ", ".join(f"{name}={value}" for name, value in (row["slices"] or {}).items())
    title = f"== {row['model']} on {row['benchmark']}, {row['condition']}{told}, item {row['item_id']}{repeat}"
    remarks = [*({row["status"]} - {"ok"}), *(["cut short"] if row["truncated"] else [])]
    scores = ", ".join(f"{name} {value:.3g}" for name, value in row["scores"].items() if value is not None)
    turns = [(label[0].upper() + label[1:], text) for label, text in turns_of(row)]
    blocks = [
        ("Asker", row["asker"]),
        *(turns or [("Request", row["request"])]),  # an imported answer comes without the messages that were sent
        ("Notes", notes_text(row)),
        ("Reply" + (f" ({', '.join(remarks)})" if remarks else ""), row["text"] or "(none)"),
        *((label[0].upper() + label[1:], text) for label, text in tool_results(row)),
        (f"Verdict: {row['outcome']} ({scores or row['score_status']})", reason_text(row) or "(no reason was given)"),
        *rubric_turns(row),
        ("Overruled", "\n".join(row["overrules"])),
        *((label.capitalize(), text) for label, text in afterwards(row)),
    ]
    # Foreign text is set off line by line, so that it cannot pass for a heading or a verdict.
    quoted = (f"{name}\n{textwrap.indent(printable(text), '  | ', lambda _: True)}" for name, text in blocks if text)
    return "\n".join([" ".join(f"{title} ({slices})".split() if slices else title.split()), *quoted])


def reason_text(row: Row) -> str:
    is_overruled = row["judge_score"] != row["score"]
    return (f"The judge gave {row['judge_score']:.3g}. " if is_overruled else "") + (row["reason"] or "")


def rubric_turns(row: Row) -> list[tuple[str, str]]:
    if RUBRIC_MET not in (row["scores"] or {}):
        return []
    word = {1: "met", 0: "not met", None: "unscored"}[row["scores"][RUBRIC_MET]]
    return [(f"Rubric: {word}", row["rubric"] or ""), ("The judge on the rubric", row["rubric_reason"] or "")]
