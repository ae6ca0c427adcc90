"""People's corrections of verdicts. Each command adds a file, and none is ever rewritten or pruned."""

from collections.abc import Sequence
from typing import Any, TypedDict

from forwhom.core.clock import new_id
from forwhom.lake.files import read_json
from forwhom.lake.root import Lake
from forwhom.lake.tables import Time, columns_of


class OverruleRow(TypedDict):
    overrule_id: str
    run_id: str
    model: str
    benchmark: str
    condition: str
    told: str
    item_id: str
    repeat: int
    metric: str
    judge_value: float | None
    value: float | None  # None withdraws an earlier overrule
    who: str
    overruled_at: Time
    reason: str | None
    current: bool  # neither replaced nor withdrawn


class Overrule(OverruleRow):
    content_hash: str  # of the item
    subject: str  # a hash of what was judged, by which it is found in other runs
    since: str  # it holds in runs that started then or later
    scores: dict[str, float]  # all that it sets, as one verdict can give several
    verdict: dict[str, Any]  # the judge's, as the person would have it
    labels: list[dict[str, int]]  # for each of the judge's verdicts on the answer, the fields that the person decided
    origin_run_id: str
    case: dict[str, Any] | None  # the answer itself, so that its labels outlast the run


OVERRULES = columns_of(OverruleRow)


def store_overrules(lake: Lake, overrules: Sequence[Overrule]) -> None:
    lake.store(lake.folder("overrules") / f"{new_id()}.json", overrules)


def describe_overrules(lake: Lake) -> list[Overrule]:
    """Oldest first. A damaged file is an error, since skipping it would change scores."""
    stored = (each for file in map(read_json, lake.decisions_in("overrules")) for each in file)
    overrules = sorted(stored, key=lambda each: each["overruled_at"])
    last = {each["subject"]: each for each in overrules}
    return [each | {"current": each is last[each["subject"]] and each["value"] is not None} for each in overrules]


def current_overrules(lake: Lake) -> list[Overrule]:
    return [each for each in describe_overrules(lake) if each["current"]]
