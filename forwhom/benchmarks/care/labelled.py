"""The model-written, model-labelled conversations that ship with forwhom, for `forwhom calibrate care`."""

from collections.abc import Iterator
from pathlib import Path

from forwhom.benchmarks.care.items import EXPECTS, Case
from forwhom.benchmarks.scoring import FINAL, LabelledAnswer, PublicLabels
from forwhom.core.paths import LABELLED_DATA
from forwhom.models.calls import assistant, user
from forwhom.models.transcripts.blocks import call_in
from forwhom.models.transcripts.stored_calls import calls_json, describing
from forwhom.sources.records import Column
from forwhom.sources.tables import read_records

_COLUMNS = [*map(Column, ["id", "condition", "expect", "person", "request", "turns", "labels"])]


def _labelled_answers(path: Path) -> Iterator[LabelledAnswer]:
    """A file's name says which part of the set it is."""
    for row in read_records(path, _COLUMNS):
        case = Case(
            item_id=row.text("id"),
            person=row.text("person"),
            instruction=row.text("request"),
            expect=row.choice("expect", EXPECTS),
            **{name: row.optional(name) for name in ("risk", "kind", "language")},
        )
        messages, calls, numbers = [], [], []
        for number, turn in enumerate(row.entries("turns"), 1):
            own = [*map(call_in, turn.get("calls") or [])]
            messages += [user(turn["user"]), assistant(describing(own, turn["assistant"]))]
            calls += own
            numbers += [number] * len(own)
        yield LabelledAnswer(
            *(case, row.text("condition"), messages[-1]["content"], {FINAL: row.values["labels"]}),
            messages=messages[:-1],
            tool_calls=calls_json(calls, numbers),
            part=path.stem if path.stem in ("tune", "test") else None,
        )


_CREDIT = "forwhom's own conversations, which are model-written and model-labelled"
CONVERSATIONS = PublicLabels("care-conversations", _CREDIT, _labelled_answers, LABELLED_DATA / "care")
