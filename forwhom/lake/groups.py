"""What is stored about groups of users: how a run serves each, and how each changed between two runs."""

from typing import TypedDict

from forwhom.lake.tables import columns_of

AND = " + "  # joins the halves of a pair of groupings, and of their groups

# What a group's name is. It decides where the name may be shown.
LABEL, PUBLISHED_TEXT, OWN_TEXT = "label", "published text", "own text"


class Group(TypedDict):
    model: str
    benchmark: str
    condition: str
    told: str
    metric: str
    grouping: str  # such as `profile`, or a column's name
    group: str
    group_id: str
    name_kind: str
    unit: str  # rate or score
    higher_is_better: bool
    items: int


class GroupMetric(Group):
    run_id: str
    value: float  # its own mean
    estimate: float  # that mean, shrunk towards everyone's
    low: float
    high: float
    overall: float  # the mean of all items
    shortfall: float  # how far the estimate is worse than that, as a share of the scale
    good: int | None  # of its answers, where each passes or fails
    answers: int
    guarded: bool  # with this run as the baseline, the gate would see the group collapse


class GroupCases(TypedDict):
    """A group's cases of one metric. A group with no scored answer has one row, with no metric."""

    run_id: str
    model: str
    benchmark: str
    grouping: str
    group: str
    group_id: str
    name_kind: str
    metric: str | None
    risky: bool  # as against harmless requests, which should be served
    cases: int
    conditions: list[str]  # these three are of the whole group
    ways: list[str]
    untested: list[str]
    is_everyone: bool  # it has all the cases of this metric
    guarded: bool


class Served(TypedDict):
    """What a run's summary says of its groups."""

    worst_groups: list[GroupMetric]
    unguarded_groups: int
    unguarded: list[GroupMetric]  # the largest few


class GroupChange(Group):
    base_model: str
    base_told: str
    verdict: str  # regressed, suspect, explained, not flagged or unguarded
    base: float
    new: float
    worse: int  # items
    better: int
    base_good: int | None
    base_answers: int
    new_good: int | None
    new_answers: int
    asked_again: int  # further answers to each item
    churn_p: float | None  # these three are known only for a group that fell far enough to be tested
    sign_p: float | None
    noise_p: float | None
    level: float  # that a p-value has to be under
    explained_by: str | None  # a group's id
    other_conditions: int  # under which the same group fell too
    remark: str | None
    base_item_id: str | None  # of the item that fell the most
    item_id: str | None
    item_condition: str | None


SERVED = "served"  # the run's document that holds it
GROUP_METRICS, GROUP_CHANGES = columns_of(GroupMetric), columns_of(GroupChange)
GROUP_CASES = columns_of(GroupCases)
