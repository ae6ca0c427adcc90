"""Must-pass cases in words. They are named by their ids, so the words may go to CI or a webhook."""

from forwhom.analysis.groups.wording import where
from forwhom.core.text import excerpt
from forwhom.lake.findings import MustPassCase

_ENDINGS = {
    "failed": "failed",
    "broken": "failed more than once",
    "flaky": "failed once, and passed eight more times",
    "unscored": "could not be scored, or was cut short",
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
