"""How many rows went into each stage, how many came out, and why the rest did not."""

from collections.abc import Iterable, Mapping

from forwhom.lake.datasets import FunnelStep


def step(stage: str, rows_in: int, rows_out: int, dropped: Mapping[str, int]) -> FunnelStep:
    return {"stage": stage, "in": rows_in, "out": rows_out, "dropped": {why: n for why, n in dropped.items() if n}}


def describe_drops(dropped: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {why}" for why, n in sorted(dropped.items(), key=lambda each: -each[1])) or "none"


def funnel_rows(funnel: Iterable[FunnelStep]) -> list[list[str]]:
    return [[each["stage"], f"{each['in']:,}", f"{each['out']:,}", describe_drops(each["dropped"])] for each in funnel]
