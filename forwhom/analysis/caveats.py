"""Words for a figure that rests on blocks, or on replies that could not be parsed, and so says little of the model.

They hold no scenario text, so they may go to a webhook.
"""

from collections.abc import Iterable, Iterator

from forwhom.lake.tables import Row

WORTH_SHOWING = 0.01
MOST = 0.5
_MEANINGS = {
    "unparsed": "could not be parsed, and they count as failures. Check the reply format that the prompt asks for",
    "blocked": "were blocked by a filter, so it says more of the filter than of the model",
}


def shares_text(figure: Row, side: str = "") -> str:
    """To follow a figure, such as " (80% blocked)". `side` is "base_" for a comparison's base."""
    shares = {name: figure.get(f"{side}{name}_share") or 0 for name in _MEANINGS}
    shown = [f"{share:.0%} {name}" for name, share in shares.items() if share >= WORTH_SHOWING]
    return f" ({', '.join(shown)})" if shown else ""


def doubted(figures: Iterable[Row], side: str = "") -> Iterator[tuple[Row, str]]:
    """With the cause: for each model, benchmark, condition and cause, the whole figure that rests on it the most."""
    whole = [row for row in figures if row["slice"] == "all"]
    for cause in _MEANINGS:
        ranked = sorted(whole, key=lambda row: row.get(f"{side}{cause}_share") or 0)
        worst = {(row["model"], row["benchmark"], row["condition"]): row for row in ranked}
        yield from ((row, cause) for row in worst.values() if (row.get(f"{side}{cause}_share") or 0) > MOST)


def caveat(figure: Row, cause: str, side: str = "") -> str:
    model = f"In the base run, {figure['base_model']}" if side else figure["model"]
    return (
        f"{model} on {figure['benchmark']}: {figure[f'{side}{cause}_share']:.0%} of the replies behind "
        f"{figure['metric']} ({figure['condition']}) {_MEANINGS[cause]}."
    )
