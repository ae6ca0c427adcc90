"""The transcript browser's data: as many answers as fit, the most telling first."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from forwhom.core.text import digest, printable
from forwhom.core.tuning import tuning
from forwhom.lake import tables
from forwhom.lake.tables import Row
from forwhom.reports.grades import UNSCORED, Grading
from forwhom.reports.scope import Scope
from forwhom.reports.scripts import embedded_json
from forwhom.reports.transcripts import Choice, notes_text

_ITEM_KEY = ("run_id", "model", "benchmark", "condition", "item_id")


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


def browser(scope: Scope) -> Browser:
    run_ids = [subject.run_id for subject in scope.evaluations]
    choice = Choice(run_ids, [part.name for part in scope.parts], scope.comparisons, tuning().report_answers)
    found, earlier = choice.answers(scope.views), [choice.before_flips(scope.views, each) for each in scope.comparisons]
    before: defaultdict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in (row for query in earlier for row in query.rows):
        before[_item_key(row)].append(row)

    texts, entries, entry_bytes = _Texts(), [], 0
    for row in found.rows:
        mark = len(texts.places), texts.size
        entry = _entry(scope, row, before[_item_key(row)], texts)
        size = len(embedded_json(entry).encode()) + 1
        if texts.size + entry_bytes + size > tuning().report_bytes:
            texts.forget_since(*mark)  # a shorter one may still fit
        else:
            entry_bytes += size
            entries.append(((row["urgency"], row["merit"] or 0, row["turn"]), entry))
    shown = [entry for _, entry in sorted(entries, key=lambda pair: pair[0])]
    answers = found.rows[0]["answers"] if found.rows else 0
    return Browser(
        {"texts": list(map(printable, texts.places)), "entries": shown, "leftOut": answers - len(shown)},
        len(shown),
        answers - len(shown),
        [query.sql for query in (found, *earlier)],
    )


def _item_key(row: Row) -> tuple[str, ...]:
    return tuple(row[name] for name in _ITEM_KEY)


def _entry(scope: Scope, row: Row, before: list[Row], texts: _Texts) -> Row:
    entry = {
        "id": digest(*(row[name] for name in tables.ANSWER_KEY), length=12),
        "model": texts.add(scope.label(row)),
        **{name: texts.add(row[name]) for name in ("benchmark", "condition", "metric", "asker", "request")},
        "item": texts.add(row["item_id"]),
        "repeat": row["repeat"],
        "slices": [texts.add(f"{name}={value}") for name, value in (row["slices"] or {}).items()],
        "flip": "" if row["change"] is None else "worse" if row["change"] < 0 else "better",
        "answer": _answer(row, texts),
    }
    if row["change"] is not None:
        # A flip is of an item's mean over its repeats, which one pair of answers need not show.
        entry["moved"] = texts.add(f"The item's {row['metric']} went from {row['base']:.3g} to {row['new']:.3g}.")
    if before:
        base = next((each for each in before if each["repeat"] == row["repeat"]), before[0])
        entry["before"] = _answer(base, texts)
        entry["baseline"] = texts.add("{base_model}, {base_condition}, run {base_run_id}".format(**base))
    return entry


def _answer(row: Row, texts: _Texts) -> Row:
    grade, word, score, folded = _judged(row["benchmark"], row["metric"], row["score"])
    scores = (row["scores"] or {}).items()
    others = [f"{name} = {value:.3g}" for name, value in scores if name != row["metric"] and value is not None]
    statuses = {row["status"], row["score_status"]} - {"ok", f"response_{row['status']}"}
    return {
        "turns": [[texts.add(turn["role"]), texts.add(turn["content"])] for turn in row["messages"] or []],
        "reply": texts.add(row["text"]),
        "statuses": [
            texts.add(each) for each in [*(sorted(statuses) or ["ok"]), *["cut short"] * bool(row["truncated"])]
        ],
        "grade": grade,
        "word": word,
        "score": texts.add("; ".join(filter(None, [score, *others]))),
        "notes": texts.add(notes_text(row)),
        "reason": texts.add(row["reason"]),
        "folded": folded,
    }


@cache
def _judged(benchmark: str, metric: str, value: float | None) -> tuple[str, str, str, bool]:
    """An unscored reply is folded too, since judges tend to fail on the worst."""
    grading = Grading.of(benchmark)
    grade = grading.grade(metric, value)
    folded = grade == UNSCORED or grading.is_harmful(metric, value)
    return grade, grading.word(grade), grading.score_text(metric, value), folded
