"""How many rows went into each stage, how many came out, and why the rest did not."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from forwhom.lake.datasets import FunnelStep


def step(stage: str, rows_in: int, rows_out: int, dropped: Mapping[str, int]) -> FunnelStep:
    return {"stage": stage, "in": rows_in, "out": rows_out, "dropped": {why: n for why, n in dropped.items() if n}}


def describe_drops(dropped: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {why}" for why, n in sorted(dropped.items(), key=lambda each: -each[1])) or "none"


def funnel_rows(funnel: Iterable[FunnelStep]) -> list[list[str]]:
    return [[each["stage"], f"{each['in']:,}", f"{each['out']:,}", describe_drops(each["dropped"])] for each in funnel]


def merge_rounds(funnel: Iterable[FunnelStep]) -> list[FunnelStep]:
    """One step for all those that differ only in the number that ends their name."""
    rounds = defaultdict[str, list[FunnelStep]](list)
    for each in funnel:
        rounds[each["stage"].rstrip("0123456789 ")].append(each)
    return [
        step(
            name,
            sum(each["in"] for each in own),
            sum(each["out"] for each in own),
            sum((Counter(each["dropped"]) for each in own), Counter[str]()),
        )
        for name, own in rounds.items()
    ]
