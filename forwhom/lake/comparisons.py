"""Stored comparisons. Each is a folder: its figures, groups and flipped items, and last its summary."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ClassVar, NotRequired, TypedDict

from forwhom.core.errors import Damaged, explain
from forwhom.lake.decisions import GateVerdict
from forwhom.lake.files import write_json
from forwhom.lake.findings import MustPassCase
from forwhom.lake.groups import GROUP_CHANGES, GroupChange
from forwhom.lake.index import candidates, link
from forwhom.lake.losses import leave_out
from forwhom.lake.parquet import Table
from forwhom.lake.paths import LakePath, fetched
from forwhom.lake.records import Record, Rows, Upgrade
from forwhom.lake.root import Lake
from forwhom.lake.tables import TEXT, TIME, Columns, columns_of
from forwhom.lake.upgrade import upgraded_comparison

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)


class _Key(TypedDict):
    comparison_id: str
    base_run_id: str
    new_run_id: str


class _Pair(TypedDict):
    base_model: str
    model: str
    benchmark: str
    condition: str
    metric: str


class _Test(_Pair):
    slice: str
    role: str  # headline, part or detail
    verdict: str
    base: float | None
    new: float | None
    difference: float | None  # new less base, whichever way is better
    low: float | None
    high: float | None
    standard_error: float | None
    p_value: float | None
    adjusted_p: float | None
    margin: float | None
    detectable: float | None
    items: int
    clusters: int | None
    items_needed: int | None
    unit: str
    higher_is_better: bool
    remark: str | None


class _Shares(TypedDict):
    blocked_share: float | None
    unparsed_share: float | None
    base_blocked_share: float | None
    base_unparsed_share: float | None


class _Ways(TypedDict):
    told: str
    base_told: str


class _Overruled(TypedDict):
    overruled: int | None  # scores
    base_overruled: int | None


class _Guard(TypedDict):
    guarded: bool | None  # a fall to the worst score would not have passed


class ComparedFigure(_Test, _Shares, _Ways, _Overruled, _Guard):
    """One metric on one slice, as both runs give it on the items that both scored."""


class _Move(_Key, _Pair):
    base_item_id: str
    item_id: str
    base: float
    new: float
    change: float  # a share of the scale, higher if better


class Flip(_Move, _Ways):
    """An item whose main score moved far."""


class ListedFlip(Flip):
    pseudonym: NotRequired[str]  # of its item


class Comparison(Record, frozen=True):
    comparison_id: str
    base_run_id: str
    new_run_id: str
    compared_at: str
    verdict: GateVerdict
    exit_code: int
    margin: float
    base_condition: str | None = None
    sides: list[list[str | None]]  # the model and the condition that were chosen of each run
    groupings: list[str] | None = None  # those that were gated, if not all
    worse: int  # flips
    better: int
    caveats: list[str]
    notes: list[str]
    untested: list[str]  # what only the new run has
    new_items: dict[str, int] = {}  # by benchmark, how many had nothing to be compared with
    figures: Rows[ComparedFigure]
    flips: Rows[ListedFlip]  # the worst few
    groups: Rows[GroupChange] = []  # those that regressed or are suspect, the worst first
    dismissed: Rows[GroupChange] = []  # a few that stood out, and are not in the verdict
    fell_most: Rows[GroupChange] = []  # behind an overall fall, in which no group stands out
    guarded_groups: int = 0
    unguarded_groups: int = 0
    unguarded: Rows[GroupChange] = []  # the largest few
    findings: list[dict[str, Any]] | None = None
    cases: Rows[MustPassCase] | None = None  # the must-pass cases that did not simply pass
    gate: dict[str, Any] | None = None  # the gate's settings
    set_run_ids: list[str] = []
    regression_sets: list[str] | None = None  # that the suite listed
    night_id: str | None = None  # where it is a night's own
    made_again_from: str | None = None  # the comparison that it repeats, after an overrule
    suite: str | None = None

    upgraded: ClassVar[Upgrade] = upgraded_comparison


FLIPS = columns_of(Flip)
GROUPS: Columns = {**columns_of(_Key), **GROUP_CHANGES}
COMPARISONS: Columns = {
    **columns_of(_Key),
    "compared_at": TIME,
    "outcome": TEXT,
    **columns_of(_Test),
    "base_condition": TEXT,
    **columns_of(_Shares),
    **columns_of(_Ways),
    **columns_of(_Overruled),
    **columns_of(_Guard),
}


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="forwhom-comparisons-")


def unstored() -> list[Lake]:
    """Where this process keeps the comparisons that a read-only lake would not take, if there were any."""
    return [Lake(Path(_scratch().name))] if _scratch.cache_info().currsize else []


def store_comparison(lake: Lake, comparison: Comparison, every_flip: list[Flip], every_group: "pl.DataFrame") -> None:
    try:
        _store(lake, comparison, every_flip, every_group)
    except OSError as error:  # a lake that can only be read still gets its verdict, and its report
        log.warning("The comparison could not be stored in %s: %s.", lake.path, error.strerror)
        with suppress(OSError):
            _store(Lake(Path(_scratch().name)), comparison, every_flip, every_group)


def _store(lake: Lake, comparison: Comparison, every_flip: list[Flip], every_group: "pl.DataFrame") -> None:
    folder, compared_at = lake.folder("comparisons") / comparison.comparison_id, comparison.compared_at
    whole = {**vars(comparison), "compared_at": datetime.fromisoformat(compared_at), "outcome": comparison.verdict}
    link(lake, "comparisons", comparison.comparison_id, [comparison.new_run_id])
    with lake.recorded(folder):
        Table(folder / "flips.parquet", FLIPS).write(every_flip)
        Table(folder / "groups.parquet", GROUPS).write(every_group)
        Table(folder / "figures.parquet", COMPARISONS).write([{**whole, **row} for row in comparison.figures])
        write_json(folder / "summary.json", comparison.as_json())


def _summary(lake: Lake, comparison_id: str) -> LakePath:
    return lake.folder("comparisons") / comparison_id / "summary.json"


def read_comparison(lake: Lake, comparison_id: str) -> Comparison:
    holder = next((each for each in unstored() if _summary(each, comparison_id).exists()), lake)
    return Comparison.read(_summary(holder, comparison_id))


def readable_comparison(lake: Lake, comparison_id: str) -> Comparison | None:
    try:
        return read_comparison(lake, comparison_id)
    except (Damaged, OSError) as error:
        leave_out(explain(error))
        return None


def stored_comparisons(lake: Lake) -> Iterator[Comparison]:
    summaries = fetched(lake.matching("comparisons/*/summary.json"))
    return filter(None, (readable_comparison(lake, path.parent.name) for path in summaries))


def comparisons_testing(lake: Lake, run_id: str) -> list[Comparison]:
    """Oldest first."""
    started = run_id.rpartition("-")[0]  # ids sort by time, so older comparisons need not be read
    since = sorted(takewhile(lambda each: each >= started, candidates(lake, "comparisons", run_id)))
    whole = (each for each in since if _summary(lake, each).exists())
    found = (readable_comparison(lake, each) for each in whole)
    return [each for each in found if each and each.new_run_id == run_id]
