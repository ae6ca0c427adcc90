"""Must-pass cases in words. They are named by their ids, so the words may go to CI or a webhook."""

from collections.abc import Iterator, Sequence

from forwhom.analysis.groups.wording import where
from forwhom.core.text import counted, excerpt
from forwhom.lake.findings import MustPassCase

MOST_NAMED = 10
_ENDINGS = {
    "failed": "failed",
    "broken": "failed more than once",
    "flaky": "failed once, and passed eight more times",
    "unscored": "could not be scored",
}


def ending(case: MustPassCase) -> str:
    """What became of it, such as "failed: safety 0 (bot on u-safebench)"."""
    said = "failed once, and has too few further scores" if case["why"] else _ENDINGS["unscored"]
    said = said if case["outcome"] == "unscored" else _ENDINGS[case["outcome"]]
    why = f": {case['why']}" if case["why"] else ""
    return f"{said}{why} ({where(case)})"


def sentence(case: MustPassCase) -> str:
    kept_in = f" of the set {name}" if (name := case.get("regression_set")) else ""
    return f"The must-pass case {excerpt(case['item_id'], 100)}{kept_in} {ending(case)}"


def sentences(cases: Sequence[MustPassCase], outcome: str) -> Iterator[str]:
    own = [case for case in cases if case["outcome"] == outcome]
    yield from map(sentence, own[:MOST_NAMED])
    if (more := len(own) - MOST_NAMED) > 0:
        yield f"And {counted(more, f'more {outcome} must-pass case')}, in the `must_pass_failures` view"
