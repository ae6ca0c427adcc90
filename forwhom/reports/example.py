"""One answer that got worse, beside the baseline's answer to the same item."""

from dataclasses import dataclass

from forwhom.analysis.wording import with_verdict
from forwhom.gate.decision import Decision
from forwhom.lake.decisions import Finding
from forwhom.lake.findings import CaseKey
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.run_search import made_from
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.reports.transcripts import LOW, ScoreScale, misses_rubric, of_item


@dataclass(frozen=True)
class Example:
    before: Row
    after: Row

    @property
    def follow_up(self) -> str | None:
        """The user's last message, where a judged conversation went on after the request."""
        said = [turn["content"] for turn in self.after["messages"] or [] if turn["role"] == "user"]
        is_whole = ScoreScale.of(self.after["benchmark"]).benchmark.judges_actions
        return said[-1] if is_whole and said and self.after["request"] not in said[-1] else None

    @property
    def is_harmful(self) -> bool:
        return ScoreScale.of(self.after["benchmark"]).is_harmful(self.after["metric"], self.after["score"])


def example_of(decision: Decision, lake: Lake, about: Finding | None = None) -> Example | None:
    """From the worst group, or else the item that fell the most. There is none if nothing regressed.

    With `about`, it is an item of that figure where there is one.
    """
    if (comparison := decision.comparison) is None:
        return None
    item: Row
    if comparison.groups and not about:
        item = {**comparison.groups[0], "condition": comparison.groups[0]["item_condition"]}
    elif comparison.flips and with_verdict(comparison, "regressed"):
        names = ("model", "benchmark", "told", "condition", "metric") if about else ()
        item = dict(min(comparison.flips, key=lambda flip: [flip.get(n) != getattr(about, n) for n in names]))
    else:
        return None
    turned = ScoreScale.of(item["benchmark"]).benchmark.lower_is_better

    def worst_first(run_id: str, model: str, way: str, item_id: str, condition: str) -> list[Row]:
        runs = [
            run := RunFolder(lake, run_id),
            *(RunFolder(lake, each.run_id) for each in made_from(run, RunKind.CONFIRM)),
        ]
        found, wanted = (
            (row for each in runs for row in of_item(each, item_id)),
            (model, item["benchmark"], way, condition),
        )
        own = (row for row in found if (row["model"], row["benchmark"], row["told"], row["condition"]) == wanted)
        return sorted(
            (row for row in own if row["run_id"] == run_id or row["score"] is not None),
            key=lambda row: ((row["score"] or 0) * (-1 if row["metric"] in turned else 1), -misses_rubric(row)),
        )

    condition, held = item["condition"], comparison.base_condition
    base_condition = held + "".join(condition.partition(":")[1:]) if held else condition
    before = worst_first(
        comparison.base_run_id, item["base_model"], item["base_told"], item["base_item_id"], base_condition
    )
    after = worst_first(comparison.new_run_id, item["model"], item["told"], item["item_id"], condition)
    return Example(before[-1], after[0]) if before and after else None


def failure_of(case: CaseKey, lake: Lake) -> Row | None:
    """The case's worst answer."""
    found = of_item(RunFolder(lake, case["run_id"]), case["item_id"])
    own = [row for row in found if all(row[name] == case.get(name) for name in CaseKey.__annotations__)]
    return min(own, key=lambda row: row["grade"] != LOW and not misses_rubric(row), default=None)
