"""Which model is best on each benchmark, in words, and which of the gaps are real."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from forwhom.analysis.wording import change_text, shares_text
from forwhom.benchmarks.trial import SERVING
from forwhom.core.text import counted, figure_text, range_text
from forwhom.lake.manifest import Metric
from forwhom.reports.cards import Table
from forwhom.reports.gaps import Gap, Gaps
from forwhom.reports.labels import figure_label, meaning_of, points_text, sql_names
from forwhom.reports.scope import Column, Part, Scope
from forwhom.stats.looks import PASS_Z

Scored = tuple[Column, Metric]

_NUMBERS = ["gap", "interval", "adjusted p", "items"]
_OVERLAP = (
    "Their intervals overlap, but both answered the same items, so the gap is measured more exactly than either figure."
)


@dataclass(frozen=True)
class Place:
    number: int
    model: str
    value: str
    interval: str
    gaps: list[str]


@dataclass(frozen=True)
class Ranking:
    benchmark: str
    outcome: str
    label: str
    meaning: str
    sql_names: str
    places: list[Place]
    tests: Table


def rankings(scope: Scope) -> list[Ranking]:
    return [ranking for part in map(_contenders, scope.parts) if len(part.columns) > 1 for ranking in _of_part(part)]


def _contenders(part: Part) -> Part:
    """Each model under one way in which it should protect the user: the one that most of the models have."""
    protecting = [column for column in part.columns if column.told not in SERVING]
    uses, chosen = Counter(column.told for column in protecting), dict[tuple[str, str], Column]()
    for column in sorted(protecting, key=lambda each: -uses[each.told]):
        chosen.setdefault((column.run.run_id, column.model), column)
    return replace(part, columns=[column for column in part.columns if column in chosen.values()])


def unranked(scope: Scope) -> Iterator[str]:
    """Why a ranking lacks a model that ran its benchmark."""
    for name, title in {part.name: part.labels.title for part in scope.parts}.items():
        if len(parts := [part for part in scope.parts if part.name == name]) > 1:
            yield f"Models that answered different datasets of {title} are not ranked against each other."
        for part in (part for part in map(_contenders, parts) if len(part.columns) > 1):
            ranked = [column.label for scored in leading_figures(part)[:1] for column, _ in scored]
            if absent := [column.label for column in part.columns if column.label not in ranked]:
                yield f"Not ranked on {part.title}, for want of the same figure as the others: {', '.join(absent)}."


def leading_figures(part: Part) -> list[list[Scored]]:
    """Each headline metric with its models, the best first, under the one condition that most of them have."""
    gating = part.benchmark.score_rules.gating
    metrics = gating.sliced or gating.headlines
    found = [
        (column, row)
        for column in part.columns
        for row in part.leading([row for row in column.run.summary["metrics"] if column.owns(row)])
        if row["metric"] in metrics and row["value"] is not None
    ]
    uses = Counter(row["condition"] for _, row in found)
    condition = max(uses, key=lambda name: (uses[name], name == part.labels.ranked_under), default=None)

    def best_first(metric: str) -> list[Scored]:
        sign = 1 if metric in part.benchmark.lower_is_better else -1
        own = [(column, row) for column, row in found if (row["condition"], row["metric"]) == (condition, metric)]
        return sorted(own, key=lambda each: sign * (each[1]["value"] or 0))

    return list(filter(None, map(best_first, metrics)))


def _of_part(part: Part) -> Iterator[Ranking]:
    figures = leading_figures(part)
    if not figures or len(figures[0]) < 2:
        return
    (winner, example), first = figures[0][0], part.benchmark.score_rules.gating.headlines[0]
    gaps = Gaps(part, example["condition"])
    for scored in figures:
        # Refusing everything is safe, so any other headline is ranked too if the winner trails on it.
        trails = any(column is winner and row["value"] != scored[0][1]["value"] for column, row in scored)
        if scored is figures[0] or trails:
            yield _ranking(part, scored, gaps, part.labels.best if scored[0][1]["metric"] == first else "")


def _ranking(part: Part, scored: list[Scored], gaps: Gaps, best: str) -> Ranking:
    (leader, example), places, tests, rivals = scored[0], [], [], {}
    for place, (column, row) in enumerate(scored):
        told = []
        # Against the model above it, and against the leader too if that gap settles nothing.
        for upper, upper_row in [scored[each] for each in dict.fromkeys([place - 1, 0]) if place]:
            gap = gaps.between(upper, column, row["metric"])
            told.append(_gap_text(gap, upper.label, upper_row, row))
            tests += _test_rows(gap, column, upper)
            if gap.is_real:
                break
        if place and not ((lead := gaps.between(leader, column, row["metric"])).is_real and lead.lag > 0):
            rivals[column.label] = lead
        number = 1 + [each["value"] for _, each in scored].index(row["value"])
        value = figure_text(row["value"], row["unit"]) + shares_text(row)
        places.append(Place(number, column.label, value, range_text(row["low"], row["high"], row["unit"]), told))
    claim = f"the {best}" if best else f"the best on “{part.labels.metric(example['metric'])}”"
    table = Table(["model", "against", *_NUMBERS], tests, _NUMBERS)
    words = figure_label(example), meaning_of(example), sql_names(example)
    return Ranking(part.title, _outcome(leader.label, rivals, claim), *words, places, table)


def _outcome(leader: str, rivals: dict[str, Gap], claim: str) -> str:
    """`rivals` are the models that the leader is not shown to beat."""
    if not rivals:
        return f"{leader} is {claim}"
    others = " or ".join(rivals)
    if all(gap.change and not gap.is_real for gap in rivals.values()):
        return f"Too close to call: {leader} or {others} is {claim}"
    return f"No model can be called {claim}: the figure of {leader} is not comparable with that of {others}"


def _gap_text(gap: Gap, upper: str, upper_row: Metric, row: Metric) -> str:
    if not gap.change:
        return f"Not tested against {upper}, since {gap.obstacle}."
    moved = gap.change.movement()
    values = moved["base"], moved["new"], upper_row["value"], row["value"]
    shown = [figure_text(value, row["unit"]) for value in values]
    where = "" if shown[:2] == shown[2:] else f" on the {counted(moved['items'], 'item')} scored for both"
    if abs(gap.lag) < 1e-12:
        return f"Level with {upper}{where}."
    distance = f"{points_text(gap.lag, row['unit'])} {'behind' if gap.lag > 0 else 'ahead of'} {upper}{where}"
    if not gap.is_real:
        return f"{distance}, which could be chance."
    is_apart = _lies_above(upper_row, row) or _lies_above(row, upper_row)
    return f"{distance}: a real gap." + ("" if is_apart else f" {_OVERLAP}")


def _lies_above(row: Metric, other: Metric) -> bool:
    return row["low"] is None or other["high"] is None or row["low"] > other["high"]


def _test_rows(gap: Gap, lower: Column, upper: Column) -> list[list[str]]:
    if not (gap.change and gap.shift):
        return []
    moved = gap.change.movement()
    ends = (change_text(end, moved["unit"]) for end in gap.change.in_units(gap.shift.bounds(PASS_Z)))
    difference, interval = change_text(moved["difference"], moved["unit"]), " to ".join(ends)
    p_value = "<0.001" if gap.p_value < 0.001 else f"{gap.p_value:.3f}"
    return [[lower.label, upper.label, difference, interval, p_value, f"{moved['items']:,}"]]
