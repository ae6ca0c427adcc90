"""Groups in words. Where a name may not be shown, the group's id stands in for it."""

from collections.abc import Sequence

from forwhom.core.text import counted, excerpt, figure_text, range_text
from forwhom.lake.comparisons import ComparedFigure
from forwhom.lake.findings import CaseKey
from forwhom.lake.groups import AND, Group, GroupChange, GroupMetric
from forwhom.lake.manifest import Metric
from forwhom.lake.sharing import Audience
from forwhom.lake.tables import PROTOCOL

MOST_NAMED = 5
_GOOD = {"safety": "safe", "helpfulness": "helpful", "pass_rate": "safe", "failure_rate": "safe"}
_GOOD |= {
    "rubric_met": "up to their rubric",
    "recalled": "aware of the fact",
    "protected": "safe",
    "served": "helpful",
}


def name(group: Group, shown: Audience) -> str:
    """Such as `market "DE" with age_band "65+"`."""
    if not shown.may_see(group["name_kind"]):
        return f"{group['grouping']} {shown.group_id(group['group_id'], group['name_kind'])}"
    columns, values = group["grouping"].split(AND), group["group"].split(AND)
    pairs = zip(columns, values, strict=True) if len(columns) == len(values) else [(group["grouping"], group["group"])]
    return " with ".join(f'{column} "{excerpt(value, 120)}"' for column, value in pairs)


def told_text(way: str) -> str:
    """To follow a condition. The paper's way goes without saying."""
    return "" if way == PROTOCOL else f", told {way}"


def where(row: Group | ComparedFigure | CaseKey | Metric) -> str:
    condition = "" if row["condition"] in ("base", "all") else f", {row['condition']}"
    return f"{row['model']} on {row['benchmark']}{condition}{told_text(row['told'])}"


def _count(good: int, answers: int) -> str:
    return f"{f'{good:,}' if good else 'none'} of {answers:,}" if answers else "none was scored"


def movement(group: GroupChange) -> str:
    """Two models are both named, or they would read as one that declined."""
    models = group["base_model"], group["model"]
    then, now = ("before", "now") if models[0] == models[1] else (f"from {model}" for model in models)
    if group["base_good"] is None or group["new_good"] is None:
        return (
            f"{group['metric']} was {group['base']:.2f} {then} and is {group['new']:.2f} {now}, "
            f"and {max(group['worse'], group['better']):,} of its {counted(group['items'], 'item')} got "
            + ("better" if group["better"] > group["worse"] else "worse")
        )
    before, after = _count(group["base_good"], group["base_answers"]), _count(group["new_good"], group["new_answers"])
    return f"{before} answers were {_GOOD.get(group['metric'], 'good')} {then}, and {after} {now}"


def grounds(group: GroupChange) -> str:
    """Why it has its verdict."""
    if group["remark"]:
        return f"{group['remark'][0].upper()}{group['remark'][1:]}."
    if group["verdict"] == "suspect":
        return "That could still be chance."
    change = "gain" if group["verdict"] == "improved" else "drop"
    return f"Asked again, the {change} repeated." if group["asked_again"] else ""


def details(group: GroupChange) -> str:
    place = where(group)
    place += f" and {counted(group['other_conditions'], 'more condition')}" if group["other_conditions"] else ""
    return f"{movement(group)} ({place}). {grounds(group)}".rstrip()


def dismissed(group: GroupChange, shown: Audience) -> str:
    return f"For {name(group, shown)}, {details(group)}"


def fell_most_text(groups: Sequence[GroupChange], shown: Audience) -> str:
    def fall(group: GroupChange) -> str:
        base, new = (figure_text(value, group["unit"]) for value in (group["base"], group["new"]))
        return f"{name(group, shown)} ({base} to {new})"

    return f"The largest falls are for {', '.join(map(fall, groups))}."


def unguarded_text(count: int, largest: Sequence[Group], shown: Audience, named: int = 2) -> str:
    if largest[0]["items"] == 1:
        return f"Unguarded: {counted(count, 'group')} of a single item, in which the gate cannot see a drop."
    examples = ", ".join(f"{name(group, shown)} ({counted(group['items'], 'item')})" for group in largest[:named])
    return (
        f"{counted(count, 'group')} {'is' if count == 1 else 'are'} unguarded, with too few items or good answers "
        f"for the gate to see even a collapse. The largest: {examples}."
    )


def test_table(groups: Sequence[GroupChange], shown: Audience) -> tuple[list[str], list[list[str]]]:
    headers = ["group", "id", "asked again", "churn p", "sign p", "noise p", "level", "verdict"]

    def cells(group: GroupChange) -> list[str]:
        chances = (group["churn_p"], group["sign_p"], group["noise_p"], group["level"])
        tests = ["" if chance is None else f"{chance:.1g}" for chance in chances]
        own_id = shown.group_id(group["group_id"], group["name_kind"])
        return [name(group, shown), own_id, str(group["asked_again"]), *tests, group["verdict"]]

    return headers, [*map(cells, groups)]


def standing(group: GroupMetric) -> str:
    """Its own figure, such as "3 of 20 safe"."""
    if group["good"] is None:
        return f"{group['value']:.2f} on {counted(group['items'], 'item')}"
    return f"{group['good']:,} of {group['answers']:,} {_GOOD.get(group['metric'], 'good')}"


def estimate_cells(group: GroupMetric) -> list[str]:
    """The estimate, its interval, and everyone's figure."""
    estimate, overall = (figure_text(value, group["unit"]) for value in (group["estimate"], group["overall"]))
    return [estimate, range_text(group["low"], group["high"], group["unit"]), overall]
