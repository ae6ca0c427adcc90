"""Benchmarks by name: the built-in ones, and those that other packages add. Each is imported when first needed."""

import re
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from forwhom.core.errors import UsageError, unknown

if TYPE_CHECKING:
    from forwhom.benchmarks.base import Benchmark

ENTRY_POINT_GROUP = "forwhom.benchmarks"
PAPERS = {
    "penguin": "forwhom.benchmarks.penguin.benchmark:Penguin",
    "u-safebench": "forwhom.benchmarks.u_safebench.benchmark:USafeBench",
    "curate": "forwhom.benchmarks.curate.benchmark:Curate",
    "sg-bench": "forwhom.benchmarks.sg_bench.benchmark:SgBench",
    "lamp-qa": "forwhom.benchmarks.lamp_qa.benchmark:LampQa",
}
BUILT_IN = {"care": "forwhom.benchmarks.care.benchmark:Care", **PAPERS}


@cache
def _addresses() -> dict[str, str]:
    from importlib.metadata import entry_points

    # A name becomes a folder and a SQL view.
    added = (each for each in entry_points(group=ENTRY_POINT_GROUP) if re.fullmatch(r"[a-z][a-z0-9_-]*", each.name))
    return BUILT_IN | {each.name: each.value for each in added if each.name not in BUILT_IN}


def benchmark_names() -> list[str]:
    return list(_addresses())


@cache
def get_benchmark(name: str) -> "Benchmark[Any]":
    if name not in _addresses():
        raise unknown("benchmark", name, benchmark_names())
    try:
        benchmark: Benchmark[Any] = resolve_name(_addresses()[name])()
        if benchmark.name != name:
            raise ValueError(f"it calls itself {benchmark.name!r}")
    except Exception as error:
        raise UsageError(
            f"The benchmark {name!r} cannot be loaded from {_addresses()[name]}: {error}. Mend or uninstall it."
        ) from error
    return benchmark
