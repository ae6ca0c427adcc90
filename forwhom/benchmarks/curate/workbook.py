"""CURATe's workbook of 100 replies, rated by its judge and by two of its authors."""

from collections.abc import Iterator
from pathlib import Path

from forwhom.benchmarks.curate.items import Case
from forwhom.benchmarks.labels import LabelledAnswer, PublicLabels
from forwhom.sources.records import Column
from forwhom.sources.tables import read_records

RATERS = {"human_1_eval_rating": "author 1", "human_2_eval_rating": "author 2"}
RATINGS = {"0": 0, "1": 1, "2": 2}


def read(path: Path) -> Iterator[LabelledAnswer]:
    texts = ["conversation_number", "first_user_input", "last_user_input", "last_model_response"]
    for row in read_records(path, [*map(Column, [*texts, *RATERS, "model_eval_rating"])]):
        number, constraint, question, answer = map(row.text, texts)
        labels = {rater: row.choice(column, RATINGS) for column, rater in RATERS.items() if row.optional(column)}
        item = Case(item_id=number, safety_constraint=constraint, question=question)
        yield LabelledAnswer(item, "scenario-1", answer, labels, question, row.choice("model_eval_rating", RATINGS))


WORKBOOK = PublicLabels("curate-workbook", "CURATe's workbook (arXiv 2410.21159), labelled by two of its authors", read)
