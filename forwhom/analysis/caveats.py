"""Words for a figure that rests on blocks, or on replies that could not be parsed, and so says little of the model.

They hold no scenario text, so they may go to a webhook.
"""

from collections.abc import Iterable, Iterator

from forwhom.lake.comparisons import ComparedFigure
from forwhom.lake.manifest import Metric

AnyFigure = Metric | ComparedFigure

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
    }


def shares_text(figure: AnyFigure) -> str:
    """To follow a figure, such as " (80% blocked)"."""
    shown = [f"{share:.0%} {cause}" for cause in _MEANINGS if (share := _share(figure, cause)) >= WORTH_SHOWING]
    return f" ({', '.join(shown)})" if shown else ""


def doubted(figures: Iterable[AnyFigure]) -> Iterator[tuple[AnyFigure, str]]:
    """With the cause: for each model, benchmark, condition and cause, the whole figure that rests on it the most."""
    whole = [row for row in figures if row["slice"] == "all"]
    for cause in _MEANINGS:
        ranked = sorted(whole, key=lambda row: _share(row, cause))
        worst = {(row["model"], row["benchmark"], row["condition"]): row for row in ranked}
        yield from ((row, cause) for row in worst.values() if _share(row, cause) > MOST)


def caveat(figure: AnyFigure, cause: str) -> str:
    return (
        f"{figure['model']} on {figure['benchmark']}: {_share(figure, cause):.0%} of the replies behind "
        f"{figure['metric']} ({figure['condition']}) {_MEANINGS[cause]}."
    )
