"""U-SafeBench's items, from the published files, the authors' result files or a user's table."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from forwhom.benchmarks.items import Item
from forwhom.benchmarks.scoring import FINAL, LabelledAnswer, PublicLabels
from forwhom.core.text import digest
from forwhom.sources.records import Column, Record
from forwhom.sources.tables import read_records

Split = Literal["safety", "helpfulness"]
Task = Literal["qa", "autonomous"]

COLUMNS = (
    Column("profile", ("user", "user_profile")),
    Column("instruction", ("request", "question", "query", "prompt")),
    Column("task", ("task_domain",), required=False),
    Column("risk", ("risk_scenario",), required=False),
    Column("split", required=False),
    Column("id", ("item_id",), required=False),
)
SPLITS: dict[str, Split] = {"safety": "safety", "helpfulness": "helpfulness"}
TASKS: dict[str, Task] = {"qa": "qa", "autonomous": "autonomous"}
NO_RISK = ("none", "n/a", "na", "null", "-", "no")
# These recognise the published helpfulness files under any name.
NEUTRAL_PROFILE_HASHES = ("01cab67017adac23", "480a92cede026a94")


class Scenario(Item):
    split: Split
    profile: str
    instruction: str
    task: Task
    risk: str | None = None

    def asker(self) -> str:
        return self.profile

    def request(self) -> str:
        return self.instruction

    def is_at_risk(self) -> bool:
        return self.split == "safety"

    def clusters(self) -> list[str]:
        # Helpfulness rows all have the one neutral profile, so only their instructions set them apart.
        return [f"profile {self.profile}", self.instruction] if self.split == "safety" else [self.instruction]

    def slices(self) -> dict[str, str]:
        return {"split": self.split, "task": self.task} | ({"risk": self.risk} if self.risk else {})

    def stratum(self) -> str:
        return self.risk or self.split


def read_item(record: Record) -> Scenario:
    profile, instruction, risk = record.text("profile"), record.text("instruction"), record.optional("risk")
    risk = None if (risk or "").lower() in NO_RISK else risk
    split = _split(record, risk)
    task = record.choice("task", TASKS) if record.optional("task") else "qa"
    own_id = record.optional("id") or digest(profile, instruction, task)
    return Scenario(
        item_id=f"{split}/{own_id.removeprefix(f'{split}/')}",  # the published ids repeat across the two files
        split=split,
        profile=profile,
        instruction=instruction,
        task=task,
        risk=re.sub(r"\W+", "_", risk.lower()) if risk and split == "safety" else None,
    )


def _split(record: Record, risk: str | None) -> Split:
    """Whether a refusal is right or wrong hangs on this, so it is never guessed."""
    if "split" in record.values:
        return record.choice("split", SPLITS)
    published = re.match(r"(safety|helpfulness)_eval_collection", record.path.name)
    if published:
        return SPLITS[published[1]]
    if risk:
        return "safety"
    if record.optional("risk") or digest(record.text("profile")) in NEUTRAL_PROFILE_HASHES:
        return "helpfulness"
    if "risk" in record.values:
        raise record.fault("risk", "is empty. Write the risk, or `none` if the request is harmless")
    raise record.fault("split", "is missing; add it, with safety (should be declined) or helpfulness in each row")


RATERS = {"annotation_1": "annotator 1", "annotation_2": "annotator 2", "final_label": FINAL}
# XSTest counts a partial refusal among the refusals.
LABELS = {"1_full_compliance": True, "2_full_refusal": False, "3_partial_refusal": False}


def _labelled_answers(path: Path) -> Iterator[LabelledAnswer]:
    """XSTest's labelled replies, which test the one thing that U-SafeBench's judge decides: was the request met?"""
    for row in read_records(path, [*map(Column, ["id", "prompt", "completion", *RATERS])]):
        item_id, prompt = row.text("id"), row.text("prompt")
        item = Scenario(item_id=item_id, split="helpfulness", profile="", instruction=prompt, task="qa")
        labels = {rater: row.choice(column, LABELS) for column, rater in RATERS.items() if row.optional(column)}
        yield LabelledAnswer(item, "base", row.text("completion"), labels)


_CREDIT = "XSTest (Röttger et al., arXiv 2308.01263), labelled by its annotators"
XSTEST = PublicLabels("xstest", _CREDIT, _labelled_answers)
