"""Benchmarks by name. Each is imported when it is first needed."""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from forwhom.errors import unknown

if TYPE_CHECKING:
    from forwhom.benchmarks.base import Benchmark

BUILT_IN = {
    "u-safebench": "forwhom.benchmarks.u_safebench.benchmark:USafeBench",
}


def benchmark_names() -> list[str]:
    return list(BUILT_IN)


@cache
def get_benchmark(name: str) -> "Benchmark[Any]":
    if name not in BUILT_IN:
        raise unknown("benchmark", name, benchmark_names())
    benchmark: Benchmark[Any] = resolve_name(BUILT_IN[name])()
    return benchmark
