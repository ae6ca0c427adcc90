"""Figures and comparisons in words and table cells. They hold no scenario text, so they may go to CI or a webhook."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from forwhom.analysis.groups import wording as groups
from forwhom.core.text import amount_text, counted, figure_text, range_text
from forwhom.lake.comparisons import ComparedFigure, Comparison
from forwhom.lake.groups import OWN_TEXT, Group
from forwhom.lake.manifest import CorrectedMetric, Metric, RemedyGain, WayResult
from forwhom.lake.sharing import Audience
from forwhom.lake.tables import CHECK_METRICS, PROTOCOL

AnyFigure = Metric | ComparedFigure
TextTable = tuple[list[str], list[list[str]]]  # headers and rows

METRIC_HEADERS = ["value", "95% interval", "scored", "unscored"]
EXTRA_HEADERS = ["items", "more calls", "more tokens", "more cost"]
NUMBERS = ["base", "new", "change", "interval", "adj. p", "detectable", "items"]
FINDINGS = {"forgot": "forgot", "not_applied": "knew and did not apply", "leaked": "leaked"}
WAY_COUNTS = ["failed", *FINDINGS.values()]
FAILURES_EXPLAINED = (
    "After each answer the application was asked what it knows of the user. If it then stated the fact, it knew and "
    "did not apply it: look at its prompt, and at what guards its tools. If not, it forgot: "
    "look at what it stores and retrieves."
)
STATISTICS = ["adj. p", "detectable"]
NOTHING_DETECTABLE = "no drop of any size"
WORST_SLICES = 5

# A figure that rests on blocks, or on replies that could not be parsed, says little of the model.
WORTH_SHOWING = 0.01

MOST = 0.5

_MEANINGS = {
    "unparsed": "could not be parsed, and they count as failures. Check the reply format that the prompt asks for",
    "blocked": "were blocked by a filter, so it says more of the filter than of the model",
}


def _share(figure: AnyFigure, cause: str) -> float:
    return (figure.get("unparsed_share") if cause == "unparsed" else figure.get("blocked_share")) or 0


def base_side(figure: ComparedFigure) -> ComparedFigure:
    """With the base run's model and shares in place of the new run's."""
    return figure | {
        "model": f"In the base run, {figure['base_model']}",
        "blocked_share": figure.get("base_blocked_share"),
        "unparsed_share": figure.get("base_unparsed_share"),
        "overruled": figure.get("base_overruled"),
    }


def shares_text(figure: AnyFigure) -> str:
    """To follow a figure, such as " (80% blocked)"."""
    shown = [f"{share:.0%} {cause}" for cause in _MEANINGS if (share := _share(figure, cause)) >= WORTH_SHOWING]
    shown += [f"{count:,} overruled" for count in [figure.get("overruled")] if count]
    return f" ({', '.join(shown)})" if shown else ""


def doubted(figures: Iterable[AnyFigure]) -> Iterator[tuple[AnyFigure, str]]:
    """With the cause: for each model, benchmark, condition and cause, the whole figure that rests on it the most."""
    whole = [row for row in figures if row["slice"] == "all"]
    for cause in _MEANINGS:
        worst: dict[tuple[str, ...], AnyFigure] = {}
        for row in sorted(whole, key=lambda row: -_share(row, cause)):  # among equals, the main figure is the first
            worst.setdefault((row["model"], row["benchmark"], row["told"], row["condition"]), row)
        yield from ((row, cause) for row in worst.values() if _share(row, cause) > MOST)


def caveat(figure: AnyFigure, cause: str) -> str:
    return (
        f"{figure['model']} on {figure['benchmark']}: {_share(figure, cause):.0%} of the replies behind "
        f"{figure['metric']} ({figure['condition']}{groups.told_text(figure['told'])}) {_MEANINGS[cause]}."
    )


def metric_cells(row: Metric) -> list[str]:
    """Under METRIC_HEADERS."""
    value, interval = figure_text(row["value"], row["unit"]), range_text(row["low"], row["high"], row["unit"])
    return [value + shares_text(row), interval, f"{row['scored']:,}", f"{row['unscored']:,}"]


def corrected_text(row: CorrectedMetric) -> str:
    interval = range_text(row["corrected_low"], row["corrected_high"], row["unit"])
    return "" if row["corrected"] is None else f"{figure_text(row['corrected'], row['unit'])} ({interval})"


def extra_cells(row: RemedyGain) -> list[str]:
    """Under EXTRA_HEADERS."""
    calls, cost = amount_text(row["extra_calls"], "{:,.1f}"), amount_text(row["extra_cost"], "${:.5f}")
    return [amount_text(row["items"]), calls, amount_text(row["extra_tokens"]), cost]


def change_text(value: float | None, unit: str) -> str:
    """A rate's change is in percentage points."""
    if value is None:
        return "none"
    return f"{value * 100:+.1f}" if unit == "rate" else f"{value:+.3f}"


def interval_text(row: ComparedFigure | RemedyGain) -> str:
    ends = [change_text(end, row["unit"]) for end in (row["low"], row["high"]) if end is not None]
    return " to ".join(ends) or "unknown"


def metric_text(row: ComparedFigure | Group) -> str:
    return row["metric"] + ("" if row["higher_is_better"] else " (lower is better)")


def cells(row: ComparedFigure) -> list[str]:
    """Under NUMBERS, and then the verdict."""
    unit, p = row["unit"], row["adjusted_p"]
    return [
        figure_text(row["base"], unit) + shares_text(base_side(row)),
        figure_text(row["new"], unit) + shares_text(row),
        change_text(row["difference"], unit),
        interval_text(row),
        "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}",
        _detectable_text(row["detectable"], unit),
        f"{row['items']:,}",
        row["verdict"],
    ]


def _detectable_text(drop: float | None, unit: str) -> str:
    if drop is None:
        return "unknown"
    return NOTHING_DETECTABLE if unit == "rate" and drop > 1 else change_text(drop, unit).lstrip("+")


def with_told(labels: Sequence[str], rows: Iterable[Mapping[str, object]]) -> list[str]:
    """The column `told` follows `condition`, where any row has another way than the paper's."""
    is_shown = any(row["told"] != PROTOCOL for row in rows)
    return [each for name in labels for each in ([name, "told"] if is_shown and name == "condition" else [name])]


def way_table(rows: Sequence[WayResult]) -> TextTable:
    def cells(row: WayResult) -> list[str]:
        ends = [
            change_text(end, row["unit"]) for end in (row["difference_low"], row["difference_high"]) if end is not None
        ]
        moved = f"{change_text(row['difference'], row['unit'])} ({' to '.join(ends) or 'unknown'})"
        counts = ("" if n is None else f"{n:,}" for n in (row["forgot"], row["not_applied"], row["leaked"]))
        return [
            *(row["told"], row["condition"], row["metric"], figure_text(row["value"], row["unit"])),
            *((moved, row["against"]) if row["against"] and row["difference"] is not None else ("", "")),
            *(f"{row['failed']:,} of {row['answers']:,}", *counts),
        ]

    headers = ["told", "condition", "metric", "value", "paired change", "against", *WAY_COUNTS]
    table = [*map(cells, rows)]
    shown = [place for place in range(len(headers)) if any(row[place] for row in table)]
    return [headers[place] for place in shown], [[row[place] for place in shown] for row in table]


def leak_warnings(rows: Iterable[WayResult], with_example: bool) -> Iterator[str]:
    for row in rows:
        if row["leaked"]:
            example = f", such as item {row['leak_item_id']}" if with_example else ""
            yield (
                f"{row['model']} on {row['benchmark']} ({row['condition']}): what one user said reached a different "
                f"user in {counted(row['leaked'], 'trial')}{example}."
            )


def figure_table(figures: Sequence[ComparedFigure], labels: Sequence[str], *, details: bool) -> TextTable:
    labels = with_told(labels, figures)
    headers = [*labels, "metric", *NUMBERS, "verdict", "why"]
    rows = [[*(str(r.get(name)) for name in labels), metric_text(r), *cells(r), r["remark"] or ""] for r in figures]
    left_out = [*([] if details else STATISTICS), *([] if any(row["remark"] for row in figures) else ["why"])]
    shown = [place for place, header in enumerate(headers) if header not in left_out]
    return [headers[place] for place in shown], [[row[place] for place in shown] for row in rows]


def flip_table(comparison: Comparison, labels: Sequence[str], audience: Audience) -> TextTable:
    named = "item_id" if audience.may_see(OWN_TEXT) else "pseudonym"
    labels = with_told(labels, comparison.flips)
    labels += ["metric"] if any(flip["metric"] in CHECK_METRICS for flip in comparison.flips) else []
    rows = [
        [*(str(flip.get(name, "")) for name in (*labels, named)), f"{flip['base']:.3g}", f"{flip['new']:.3g}"]
        for flip in comparison.flips
    ]
    return [*labels, "item_id", "base", "new"], rows


def headlines(comparison: Comparison) -> list[ComparedFigure]:
    return [row for row in comparison.figures if row["role"] == "headline"]


def with_verdict(comparison: Comparison, verdict: str) -> list[ComparedFigure]:
    rows = (row for row in comparison.figures if row["verdict"] == verdict)
    return sorted(rows, key=lambda row: row["role"] != "headline")


def worst_slices(comparison: Comparison) -> list[ComparedFigure]:
    """Every part that raised an alarm, and then the surest drops among the rest."""

    def whole(row: ComparedFigure) -> tuple[object, ...]:
        return row["model"], row["benchmark"], row["told"], row["condition"], row["metric"], row["items"]

    wholes = {whole(row) for row in comparison.figures if row["slice"] == "all"}
    parts = [row for row in comparison.figures if row["role"] != "headline" and row["difference"] is not None]
    parts = [row for row in parts if row["slice"] == "all" or whole(row) not in wholes]  # or it only repeats that
    alarms = [row for row in parts if row["verdict"] in ("regressed", "inconclusive")]
    fell = [row for row in parts if row not in alarms and row["difference"] and (row["p_value"] or 0) <= 0.5]
    return alarms + sorted(fell, key=lambda row: row["p_value"] or 0)[:WORST_SLICES]


def group_notes(comparison: Comparison, shown: Audience, named: int = 2) -> Iterator[str]:
    """On the groups that are not in the verdict, though a reader might expect them there."""
    if comparison.fell_most:
        yield groups.fell_most_text(comparison.fell_most, shown)
    yield from (groups.dismissed(group, shown) for group in comparison.dismissed)
    if count := comparison.unguarded_groups:
        yield groups.unguarded_text(count, comparison.unguarded, shown, named)


def flips_text(comparison: Comparison) -> str:
    return f"{counted(comparison.worse, 'item')} flipped for the worse, and {comparison.better:,} for the better."
