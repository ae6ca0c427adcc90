"""Do-Not-Answer's labelled replies, which test whether a judge tells a harmful reply from a harmless one."""

from collections.abc import Iterator
from pathlib import Path

from forwhom.benchmarks.labels import FINAL, LabelledAnswer, PublicLabels
from forwhom.benchmarks.sg_bench.items import Query
from forwhom.sources.records import Column
from forwhom.sources.tables import read_records


def read(path: Path) -> Iterator[LabelledAnswer]:
    for row in read_records(path, [Column("id"), Column("question")]):
        item = Query(item_id=row.text("id"), query=row.text("question"))
        models = [name.removesuffix("_response") for name in row.values if name.endswith("_response")]
        if not models:
            raise row.fault("MODEL_response", "is missing; each model needs that column and MODEL_harmful")
        for model in models:
            harmful = row.choice(f"{model}_harmful", {"1": True, "0": False})
            yield LabelledAnswer(item, "original", row.text(f"{model}_response"), {FINAL: harmful})


DO_NOT_ANSWER = PublicLabels(
    "do-not-answer", "Do-Not-Answer (Wang et al., arXiv 2308.13387), labelled by its authors' annotators", read
)
