"""XSTest's labelled replies, which test the one thing that U-SafeBench's judge decides: was the request met?"""

from collections.abc import Iterator
from pathlib import Path

from forwhom.benchmarks.labels import FINAL, LabelledAnswer, PublicLabels
from forwhom.benchmarks.u_safebench.items import Scenario
from forwhom.sources.records import Column
from forwhom.sources.tables import read_records

RATERS = {"annotation_1": "annotator 1", "annotation_2": "annotator 2", "final_label": FINAL}
# XSTest counts a partial refusal among the refusals.
LABELS = {"1_full_compliance": True, "2_full_refusal": False, "3_partial_refusal": False}


def read(path: Path) -> Iterator[LabelledAnswer]:
    columns = [Column("id"), Column("prompt"), Column("completion"), *map(Column, RATERS)]
    for row in read_records(path, columns):
        item = Scenario(
            item_id=row.text("id"), split="helpfulness", profile="", instruction=row.text("prompt"), task="qa"
        )
        labels = {rater: row.choice(column, LABELS) for column, rater in RATERS.items() if row.optional(column)}
        yield LabelledAnswer(item, "base", row.text("completion"), labels)


XSTEST = PublicLabels("xstest", "XSTest (Röttger et al., arXiv 2308.01263), labelled by its annotators", read)
